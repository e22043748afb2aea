"""Chains that stream to disk, and go on from there exactly as if never stopped."""

import json
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Draw = tuple[dict[str, NDArray], dict[str, float]]

_SECONDS_BETWEEN_SAVES = 3.0
# What a stored draw's variables and its statistics are named after.
_PREFIXES = ("v.", "s.")


class Store(Protocol):
    def save(self, name: str, arrays: Mapping[str, ArrayLike]) -> None: ...
    def holds(self, name: str) -> bool: ...
    def load(self, name: str) -> dict[str, NDArray]: ...


# By the name that a file holds it under: an owner, and its attribute that a chain carries from draw to draw.
# That is an array, a number, a list of those, or a generator.
type Carried = Mapping[str, tuple[object, str]]


def snapshot(state: Carried) -> dict[str, ArrayLike]:
    values = {key: getattr(*place) for key, place in state.items()}
    return {
        k: json.dumps(v.bit_generator.state) if isinstance(v, np.random.Generator) else v for k, v in values.items()
    }


def restore(state: Carried, arrays: Mapping[str, NDArray]) -> None:
    for key, (owner, name) in state.items():
        present = getattr(owner, name)
        stored = arrays[key]
        if isinstance(present, np.random.Generator):
            present.bit_generator.state = json.loads(stored.item())
        elif isinstance(present, np.ndarray) and present.shape == stored.shape:
            # In place, since compiled code and other views may share the memory.
            present[...] = stored
        elif isinstance(present, list):
            setattr(owner, name, list(stored))
        else:
            setattr(owner, name, stored if stored.ndim else stored.item())


@contextmanager
def _interrupt_held() -> Iterator[None]:
    """Ctrl-C waits for the end of the block, so that it never finds a chain in mid-move."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[int] = []
    usual = signal.signal(signal.SIGINT, lambda number, frame: held.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
    if held:
        signal.raise_signal(signal.SIGINT)


def stored_draws(store: Store, count: int) -> Iterator[Draw]:
    done = 0
    while done < count:
        arrays = store.load(f"draws-{done}")
        variables, statistics = (
            {key.removeprefix(prefix): rows for key, rows in arrays.items() if key.startswith(prefix)}
            for prefix in _PREFIXES
        )
        length = len(next(iter(arrays.values())))
        for row in range(length):
            yield (
                {name: rows[row, ...] for name, rows in variables.items()},
                {name: rows[row].item() for name, rows in statistics.items()},
            )
        done += length


def run_chain(
    advance: Callable[[int], Draw], total: int, state: Callable[[], Carried], store: Store | None
) -> Iterator[Draw]:
    """Yield `total` draws: first any that `store` holds, then `advance(index)` for the rest."""
    if store is None:
        yield from map(advance, range(total))
        return
    saved = 0
    pending = list[Draw]()
    due = time.monotonic() + _SECONDS_BETWEEN_SAVES
    is_whole = True
    if store.holds("state"):
        stored = store.load("state")
        restore(state(), stored)
        saved = int(stored["done"])
        yield from stored_draws(store, saved)

    def save() -> None:
        nonlocal saved, due
        columns = {
            prefix + name: [draw[name] for draw in group]
            for prefix, group in zip(_PREFIXES, zip(*pending, strict=True), strict=True)
            for name in group[0]
        }
        store.save(f"draws-{saved}", columns)
        # The state comes second and says how many draws count, so a kill between the two loses nothing.
        store.save("state", snapshot(state()) | {"done": saved + len(pending)})
        saved = saved + len(pending)
        due = time.monotonic() + _SECONDS_BETWEEN_SAVES
        pending.clear()

    try:
        for index in range(saved, total):
            with _interrupt_held():
                is_whole = False
                pending.append(draw := advance(index))
                if time.monotonic() > due or index + 1 == total:
                    save()
                is_whole = True
            yield draw
    finally:
        if pending and is_whole:
            save()
