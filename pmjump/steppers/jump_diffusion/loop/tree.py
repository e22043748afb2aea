"""Drawing from, and evaluating, a birth density that tuning learned."""

import math
from typing import Any

from pmjump.steppers._numba.jit import compiled
from pmjump.steppers.jump_diffusion.loop.calls import Pointer
from pmjump.steppers.jump_diffusion.loop.state import Chain, Tree


@compiled
def base_cdf(standardised: Any) -> Any:
    """The base distribution: tails as heavy as Cauchy's, and no transcendental function."""
    return 0.5 + 0.5 * standardised / (1 + abs(standardised))


@compiled
def base_quantile(probability: Any) -> Any:
    return (2 * probability - 1) / (1 - abs(2 * probability - 1))


@compiled
def base_density(standardised: float) -> float:
    return 0.5 / (1 + abs(standardised)) ** 2


@compiled
def leaf_of(tree: Tree, coordinates: Pointer) -> int:
    node = 0
    while tree.axis[node] >= 0:
        node = tree.left[node] + (coordinates[tree.axis[node]] > tree.threshold[node])
    return node


@compiled
def log_tree_density(chain: Chain, tree: Tree, coordinates: Pointer) -> float:
    density = 1.0
    for axis in range(chain.dimension):
        scale = tree.scale[axis]
        standardised = (coordinates[axis] - tree.centre[axis]) / scale
        if axis < chain.free:
            density *= base_density(standardised) / scale
        else:
            density *= base_cdf(standardised + 0.5 / scale) - base_cdf(standardised - 0.5 / scale)
    return tree.log_height[leaf_of(tree, coordinates)] + math.log(density)


@compiled
def draw_from_tree(chain: Chain, tree: Tree, coordinates: Pointer) -> None:
    target = chain.rng.random()
    leaf = 0
    last = len(tree.cumulative) - 1
    while leaf < last:
        middle = (leaf + last) // 2
        if tree.cumulative[middle] > target:
            last = middle
        else:
            leaf = middle + 1
    for axis in range(chain.dimension):
        low = tree.low[leaf, axis]
        high = tree.high[leaf, axis]
        value = tree.centre[axis] + tree.scale[axis] * base_quantile(low + (high - low) * chain.rng.random())
        coordinates[axis] = value if axis < chain.free else (value + 0.5) // 1
