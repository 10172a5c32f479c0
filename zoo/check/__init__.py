"""Gradient checks for programs, functions, layers and the zoo's own models.

A `subject` is some parameters, their gradients and a cost, recorded on a `tape`. `judge` compares
the gradients with the cost, and `repair` finds the line and the fix. For `files`, the subjects are
found by `discover`. `function` and `dense` get their verdicts by calling the code, and have their
subjects `declared`. All share `numeric` and `results`.

Names are imported on first use, because checking a file does not need JAX. `__init__.pyi` lists
them.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
