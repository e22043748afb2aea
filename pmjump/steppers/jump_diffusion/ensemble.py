"""Chains that draw in step, so that one call of the object array serves them all."""

from collections.abc import Sequence

from pmjump.steppers.jump_diffusion.compile.point import Point
from pmjump.steppers.jump_diffusion.sampler import ChainSampler, Outcome

_SWEEPS_ON_DEVICE = 10


class Ensemble:
    def __init__(self, chains: Sequence[ChainSampler]) -> None:
        self.chains = chains
        self.arrays = []
        if chains[0].on_device:
            from pmjump.steppers.jump_diffusion.object_array import ObjectArray  # JAX takes a second to import.

            scenes = zip(*(chain.blocks for chain in chains), strict=True)
            self.arrays = [ObjectArray(blocks) for blocks in scenes if blocks[0].program.suits_object_array]

    def draw(self, points: Sequence[Point], tune: bool) -> list[Outcome]:
        for chain, point in zip(self.chains, points, strict=True):
            chain.move(point, tune)
        for array in self.arrays:
            array.advance(_SWEEPS_ON_DEVICE)
        return [chain.conclude() for chain in self.chains]
