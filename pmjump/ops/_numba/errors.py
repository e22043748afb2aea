"""Errors that cannot cross a C function pointer, which Numba only prints, raised once Python is back in charge."""

import sys
import threading

from pmjump.ops._numba import arena

_ADVICE = (
    "The model's log density raised this while a scene or its variables moved. Indices must stay inside their arrays, "
    "and shapes must agree, for every scene that the priors allow. If it picks objects by position, the count prior "
    "must rule out scenes with too few, such as the empty one."
)


class _Thread(threading.local):
    # None outside compiled code.
    errors: list[BaseException] | None = None


_thread = _Thread()
_outer_hook = sys.unraisablehook


def _keep_or_pass_on(report: "sys.UnraisableHookArgs") -> None:
    # Numba names itself, in text, as the place of the error.
    is_numbas = isinstance(report.object, str) and "numba" in report.object
    if is_numbas and _thread.errors is not None and report.exc_value is not None:
        _thread.errors.append(report.exc_value)
        arena.release_failed_call()
    else:
        _outer_hook(report)


class RaisedInCompiledCode:
    """A context that ends by raising the first such error within it."""

    def __enter__(self) -> None:
        global _outer_hook
        self.outer_errors = _thread.errors
        self.errors = _thread.errors = list[BaseException]()
        self.sets_hook = sys.unraisablehook is not _keep_or_pass_on
        if self.sets_hook:
            _outer_hook = sys.unraisablehook
            sys.unraisablehook = _keep_or_pass_on

    def __exit__(self, *exception: object) -> None:
        _thread.errors = self.outer_errors
        if self.sets_hook:
            sys.unraisablehook = _outer_hook
        if self.errors:
            self.errors[0].add_note(_ADVICE)
            raise self.errors[0]
