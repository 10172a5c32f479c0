"""Plots of runs and models, drawn without pyplot's global state.

Names are imported on first use, because matplotlib is slow to import.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
