"""How it is sampled: step methods, model analysis and the compiled loop."""

from pmjump.steppers.backends import Backend, compile_kwargs, one_thread
from pmjump.steppers.resuming import Draw

__all__ = ["Backend", "Draw", "compile_kwargs", "one_thread"]
