"""Drawing from, and evaluating, a birth density that tuning learned."""

import math

from numpy.typing import NDArray

from pmjump.ops._numba.jit import compiled
from pmjump.steppers.jump_diffusion.loop.state import Chain, Partition
from pmjump.steppers.jump_diffusion.loop.vectors import Floats

# In place of the axis that a node is cut on.
LEAF = -1


@compiled
def base_cdf[T: (float, NDArray)](standardised: T) -> T:
    """The base distribution: tails as heavy as Cauchy's, and no transcendental function."""
    return 0.5 + 0.5 * standardised / (1 + abs(standardised))


@compiled
def base_quantile[T: (float, NDArray)](probability: T) -> T:
    return (2 * probability - 1) / (1 - abs(2 * probability - 1))


@compiled
def base_density(standardised: float) -> float:
    return 0.5 / (1 + abs(standardised)) ** 2


@compiled
def _leaf_of(partition: Partition, coordinates: Floats) -> int:
    node = 0
    while partition.axis[node] != LEAF:
        left = partition.left[node]
        node = left + 1 if coordinates[partition.axis[node]] > partition.threshold[node] else left
    return node


@compiled
def log_partition_density(chain: Chain, partition: Partition, coordinates: Floats) -> float:
    density = 1.0
    for axis in range(chain.space.dimension):
        scale = partition.scale[axis]
        standardised = (coordinates[axis] - partition.centre[axis]) / scale
        if axis < chain.space.continuous:
            density *= base_density(standardised) / scale
        else:
            density *= base_cdf(standardised + 0.5 / scale) - base_cdf(standardised - 0.5 / scale)
    return partition.log_height[_leaf_of(partition, coordinates)] + math.log(density)


@compiled
def draw_from_partition(chain: Chain, partition: Partition, coordinates: Floats) -> None:
    target = chain.rng.random()
    leaf = 0
    last = len(partition.cumulative) - 1
    while leaf < last:
        middle = (leaf + last) // 2
        if partition.cumulative[middle] > target:
            last = middle
        else:
            leaf = middle + 1
    for axis in range(chain.space.dimension):
        low = partition.low[leaf, axis]
        high = partition.high[leaf, axis]
        value = partition.centre[axis] + partition.scale[axis] * base_quantile(low + (high - low) * chain.rng.random())
        coordinates[axis] = value if axis < chain.space.continuous else (value + 0.5) // 1
