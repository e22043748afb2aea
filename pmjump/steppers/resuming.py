"""Chains that stream to disk, and go on from there exactly as if never stopped."""

import json
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

type Draw = tuple[dict[str, NDArray], dict[str, float]]

_SECONDS_BETWEEN_SAVES = 3.0


class Store(Protocol):
    def save(self, name: str, arrays: Mapping[str, Any]) -> None: ...
    def holds(self, name: str) -> bool: ...
    def load(self, name: str) -> dict[str, NDArray]: ...


type Carried = Mapping[str, tuple[Any, str]]


def carried(prefix: str, owner: Any, names: str) -> dict[str, tuple[Any, str]]:
    """Attributes that a chain carries from draw to draw: arrays, numbers, lists of those, or a generator."""
    return {f"{prefix}.{name}": (owner, name) for name in names.split()}


def snapshot(state: Carried) -> dict[str, Any]:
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
        else:
            setattr(
                owner, name, list(stored) if isinstance(present, list) else stored if stored.ndim else stored.item()
            )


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


def _stored_draws(store: Store, count: int) -> Iterator[Draw]:
    done = 0
    while done < count:
        arrays = store.load(f"draws-{done}")
        groups = [{key[2:]: rows for key, rows in arrays.items() if key[0] == kind} for kind in "vs"]
        for row in range(length := len(next(iter(arrays.values())))):
            yield (
                {n: rows[row, ...] for n, rows in groups[0].items()},
                {n: rows[row].item() for n, rows in groups[1].items()},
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
        restore(state(), arrays := store.load("state"))
        yield from _stored_draws(store, saved := int(arrays["done"]))

    def save() -> None:
        nonlocal saved, due
        columns = {
            f"{kind}.{name}": [draw[side][name] for draw in pending]
            for side, kind in enumerate("vs")
            for name in pending[0][side]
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
