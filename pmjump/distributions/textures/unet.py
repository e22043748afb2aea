"""A small residual U-Net in JAX. It works on 2 x 2 blocks of pixels, where a CPU's convolutions are efficient."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import product
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from numpy.typing import ArrayLike, NDArray

from pmjump.distributions.textures.tiles import tiles_between
from pmjump.ops.jax_cache import disk_cache

type Weights = Mapping[str, NDArray]

WIDTHS = (32, 48, 64, 80)
STRIDE = 2 ** len(WIDTHS)
_TILE = 512
_HALO = 48
# JAX compiles for each shape, so a tile of any size is laid on a canvas with sides from this short list.
_CANVAS_SIDES = (160, 288, 416, 544, 608, 640)
# Training, chosen by hand. A block's last layer starts small, so that the block starts near the identity.
_LAST_LAYER_GAIN = 0.2
_STEPS_PER_WARM_UP_STEP = 30
_MUON_RATE = 0.012
_ADAM_RATE = 3e-3
_FINAL_SHARE_OF_RATE = 0.02
_MOMENTUM = 0.9
_WEIGHT_DECAY = 0.05
# The running mean spans one in this many of the steps so far, up to this many.
_STEPS_PER_AVERAGED_STEP = 10
_AVERAGED_STEPS = 100


def initial_weights(rng: np.random.Generator, channels: int, outputs: int) -> dict[str, NDArray]:
    """Each layer is a matrix from a patch's values to its outputs, and a bias."""
    sizes = {"stem": (36 * channels, WIDTHS[0]), "head": (WIDTHS[0], 4 * outputs)}
    for level, width in enumerate(WIDTHS):
        blocks = ("down", "up") if level + 1 < len(WIDTHS) else ("down",)
        sizes |= {f"{block}{level}{part}": (9 * width, width) for block in blocks for part in "ab"}
        if level:
            sizes[f"pool{level}"] = (4 * WIDTHS[level - 1], width)
            sizes[f"lift{level}"] = (width, 4 * WIDTHS[level - 1])
    weights = {}
    for name, (inputs, width) in sizes.items():
        gain = _LAST_LAYER_GAIN if name.endswith("b") or name == "head" else 1.0
        weights[name] = (gain * rng.normal(size=(inputs, width)) / np.sqrt(inputs)).astype(np.float32)
        weights[f"{name}_bias"] = np.zeros(width, np.float32)
    return weights


def _fold(x: jax.Array) -> jax.Array:
    batch, rows, columns, channels = x.shape
    blocks = x.reshape(batch, rows // 2, 2, columns // 2, 2, channels).swapaxes(2, 3)
    return blocks.reshape(batch, rows // 2, columns // 2, 4 * channels)


def _unfold(x: jax.Array) -> jax.Array:
    batch, rows, columns, channels = x.shape
    return x.reshape(batch, rows, columns, 2, 2, channels // 4).swapaxes(2, 3).reshape(batch, 2 * rows, 2 * columns, -1)


def logits(weights: Weights, images: jax.Array, used: jax.Array | None = None) -> jax.Array:
    """From (batch, rows, columns, channels), with rows and columns multiples of STRIDE.

    If only the first rows and columns are `used`, every layer reads zeros beyond them, as it does at the frame.
    """

    def layer(name: str, x: jax.Array) -> jax.Array:
        side = 1 if len(weights[name]) == x.shape[-1] else 3
        if used is not None and side > 1:
            rows, columns = (jnp.arange(0, images.shape[1 + axis], images.shape[1] // x.shape[1]) for axis in range(2))
            x = jnp.where(((rows[:, None] < used[0]) & (columns < used[1]))[..., None], x, 0)
        patch = jnp.reshape(weights[name], (side, side, x.shape[-1], -1))
        layout = ("NHWC", "HWIO", "NHWC")
        convolved = jax.lax.conv_general_dilated(x, patch, (1, 1), "SAME", dimension_numbers=layout)
        return convolved + weights[f"{name}_bias"]

    def block(name: str, x: jax.Array) -> jax.Array:
        return x + layer(f"{name}b", jax.nn.relu(layer(f"{name}a", jax.nn.relu(x))))

    levels = [block("down0", layer("stem", _fold(images)))]
    for level in range(1, len(WIDTHS)):
        levels.append(block(f"down{level}", layer(f"pool{level}", _fold(levels[-1]))))
    x = levels.pop()
    for level in range(len(WIDTHS) - 1, 0, -1):
        x = block(f"up{level - 1}", levels.pop() + _unfold(layer(f"lift{level}", x)))
    return _unfold(layer("head", jax.nn.relu(x)))


_compiled_logits = jax.jit(logits)


@disk_cache
def _tile_logits(weights: Weights, tile: NDArray) -> NDArray:
    rows, columns = tile.shape[:2]
    spare = [(0, min(side for side in _CANVAS_SIDES if side >= length) - length) for length in (rows, columns)]
    canvas = np.pad(tile, [*spare, (0, 0)])[None]
    return np.asarray(_compiled_logits(weights, canvas, np.array([rows, columns], np.int32)))[0, :rows, :columns]


def predict(weights: Weights, image: NDArray, squash: Callable[[NDArray], NDArray]) -> NDArray:
    """The mean of `squash(logits)` over the eight turns and mirror images of a (rows, columns, channels) image."""
    shape = image.shape[:2]
    # Cores start at multiples of STRIDE, so that all tiles pool the same pixels.
    tiles = tiles_between([np.append(np.arange(0, length, _TILE), length) for length in shape], _HALO)
    result = np.empty((*shape, len(weights["head_bias"]) // 4), np.float32)
    for tile in tiles:
        pixels = image[tile.window].astype(np.float32)
        padding = [(STRIDE, STRIDE + -length % (2 * STRIDE)) for length in pixels.shape[:2]]
        padded = np.pad(pixels, [*padding, (0, 0)], mode="symmetric")
        views = []
        for turns, step in product(range(4), (1, -1)):
            view = np.rot90(padded[::step], turns)
            views.append(squash(np.rot90(_tile_logits(weights, view), -turns)[::step]))
        result[tile.window][tile.core] = np.mean(views, axis=0)[STRIDE:, STRIDE:][tile.core]
    return result


class _State(NamedTuple):
    weights: Weights
    moments: optax.OptState
    mean_weights: Weights


class Learner:
    """Minimises `loss(logits, targets)` over a fixed number of steps, and keeps a running mean of the weights."""

    def __init__(self, weights: Weights, loss: Callable[[jax.Array, jax.Array], jax.Array | int], steps: int) -> None:
        warm = max(1, steps // _STEPS_PER_WARM_UP_STEP)
        rate = optax.join_schedules(
            [optax.linear_schedule(0, 1, warm), optax.linear_schedule(1, _FINAL_SHARE_OF_RATE, max(1, steps - warm))],
            [warm],
        )
        optimiser = optax.chain(
            optax.clip_by_global_norm(1.0),
            optax.contrib.muon(
                lambda step: _MUON_RATE * rate(step),
                beta=_MOMENTUM,
                weight_decay=_WEIGHT_DECAY,
                adam_learning_rate=_ADAM_RATE,
            ),
        )

        @partial(jax.jit, donate_argnums=0)
        def step(state: _State, images: jax.Array, targets: jax.Array, share: float) -> _State:
            present, moments, mean = state
            gradient = jax.grad(lambda w: loss(logits(w, images), targets))(present)
            updates, moments = optimiser.update(gradient, moments, present)
            present = optax.apply_updates(present, updates)
            return _State(present, moments, optax.incremental_update(present, mean, share))

        self._step = step
        self.done = 0
        self._state = jax.tree.map(jnp.array, _State(weights, optimiser.init(weights), weights))

    @disk_cache
    def learn(self, images: NDArray, targets: NDArray) -> None:
        self.done += 1
        # Waiting here, not after the step, lets the next batch be made meanwhile.
        jax.block_until_ready(self._state)
        self._state = self._step(
            self._state, images, targets, max(1 / _AVERAGED_STEPS, min(1.0, _STEPS_PER_AVERAGED_STEP / self.done))
        )

    def snapshot(self) -> dict[str, ArrayLike]:
        return {str(n): np.array(leaf) for n, leaf in enumerate(jax.tree.leaves(self._state))} | {"done": self.done}

    def restore(self, arrays: Mapping[str, NDArray]) -> None:
        leaves, structure = jax.tree.flatten(self._state)
        self._state = jax.tree.unflatten(structure, [jnp.array(arrays[str(n)]) for n in range(len(leaves))])
        self.done = int(arrays["done"])

    @property
    def weights(self) -> dict[str, NDArray]:
        return {name: np.array(value) for name, value in self._state.mean_weights.items()}


def cross_entropy(logits: jax.Array, targets: jax.Array) -> jax.Array:
    """For soft targets on the last axis, which are all zero at an unlabelled pixel."""
    return -(targets * jax.nn.log_softmax(logits)).sum(axis=-1).mean()
