"""Training a network so that a killed run goes on to the same weights."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from numpy.typing import NDArray

import pmjump as pj
from pmjump.applications.running.progress import Progress
from pmjump.distributions.textures import NetworkTraining
from pmjump.io.checkpoint import Checkpoint

_SECONDS_BETWEEN_SAVES = 5.0


@dataclass(frozen=True)
class ResumableTraining:
    training: NetworkTraining
    store: Checkpoint | None
    progress: Progress

    def until(
        self, step: int, images: Sequence[NDArray], labels: Sequence[NDArray], classes: Sequence[NDArray] | None = None
    ) -> pj.NetworkTexture:
        """The network once it has taken this many steps in all, the latest of them on these images."""
        training = self.training
        store = self.store
        name = f"until-{step}"
        due = 0.0
        if store and store.holds(name):
            training.restore(store.load(name))

        def note() -> None:
            nonlocal due
            if store and (time.monotonic() > due or training.done == step):
                store.save(name, training.snapshot())
                due = time.monotonic() + _SECONDS_BETWEEN_SAVES
            self.progress("training", training.done / training.steps)

        return training.advance(images, labels, step - training.done, note, classes)
