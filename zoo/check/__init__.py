"""Gradient checks for programs, functions, layers and the zoo's own models.

The general method has three stages: `tape` records a program, `judge` compares its gradients with
its cost, and `repair` finds the line and the fix. `program` applies the method to files, with
`drivers` for code that has no training loop and `survey` to find what was missed. `function` and
`dense` check code by calling it, and use the general method to find lines. All share `numeric`.

Names are imported on first use, because checking a file does not need JAX. `__init__.pyi` lists
them.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
