"""Which shortcuts through Numba's internals are taken. Each has a plain way, which is slower and as right."""

import os
import warnings
from collections.abc import Callable
from functools import cache
from typing import Literal, get_args

import numba

type Shortcut = Literal["arena", "exponential", "fingerprint", "single_unit", "struct"]

SHORTCUTS: tuple[Shortcut, ...] = get_args(Shortcut.__value__)
VARIABLE = "PMJUMP_PLAIN_NUMBA"


@cache
def _switched_off() -> set[str]:
    names = set(os.environ.get(VARIABLE, "").replace(",", " ").split())
    if unknown := names - {"all", *SHORTCUTS}:
        raise ValueError(f"{VARIABLE} holds {sorted(unknown)}. Set it to 'all', or to some of {', '.join(SHORTCUTS)}.")
    return set(SHORTCUTS) if "all" in names else names


def is_wanted(shortcut: Shortcut) -> bool:
    return shortcut not in _switched_off()


def warn_of_fallback(shortcut: Shortcut) -> None:
    warnings.warn(
        f"Numba {numba.__version__} is not built as pmjump's {shortcut!r} shortcut assumes, so a slower way is taken.",
        stacklevel=2,
    )


@cache
def is_taken(shortcut: Shortcut, assumptions_hold: Callable[[], bool]) -> bool:
    """The check runs once. If it raises, what it looked for is gone."""
    if not is_wanted(shortcut):
        return False
    try:
        holds = assumptions_hold()
    except Exception:
        holds = False
    if not holds:
        warn_of_fallback(shortcut)
    return holds
