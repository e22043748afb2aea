"""PyMC models with an unknown number of things, sampled by jump-diffusion.

Names load on first use, so that the command line answers without waiting for PyMC.
"""

import lazy_loader

__version__ = "0.4.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
