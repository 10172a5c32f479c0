"""Small JAX networks with hand-derived gradients, a gradient check, and fast sweeps.

Names are imported on first use, so `import zoo` is quick and leaves JAX's settings alone.
`__init__.pyi` lists them.
"""

import lazy_loader

__version__ = "0.3.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
