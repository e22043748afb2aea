"""How targets move: priors on the knots of a path, from the first that a track uses to the last.

Each has `channels` numbers at a knot, and its methods take `dt`, the time between knots.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray


def log_normal(value: Any, sigma: Any) -> Any:
    return -0.5 * (value / sigma) ** 2 - pt.log(sigma * np.sqrt(2 * np.pi))


def _at(rows: Any, index: Any) -> Any:
    """A row by an index that a proposal may have put out of range."""
    return rows[pt.clip(index, 0, rows.type.shape[0] - 1)]


def _log_uniform(point: Any, low: Any, high: Any) -> Any:
    return pt.switch(pt.all((low <= point) & (point <= high)), -pt.log(high - low).sum(), -np.inf)


def _centred(rng: np.random.Generator, moves: NDArray, middle: NDArray, low: Any, high: Any) -> NDArray:
    """Knots with these differences, of which the `middle` one is uniform in a box."""
    knots = np.concatenate([np.zeros_like(moves[:, :1]), moves], axis=1).cumsum(axis=1)
    return knots + (rng.uniform(low, high, moves[:, 0].shape) - knots[np.arange(len(knots)), middle])[:, None]


def _require_box(low: Any, high: Any, *spreads: float) -> None:
    if len(low) != len(high) or not np.all(np.less(low, high)) or not min(spreads) > 0:
        raise ValueError("A motion needs `low` below `high` on each axis, and positive spreads.")


@dataclass(frozen=True)
class SmoothMotion:
    """For sensors that give direction alone: a path whose accelerations are independent normals.

    Halfway through its life it is uniform in the box from `low` to `high`, by default all direction cosines. The
    defaults suit aircraft some 10 km away.

    Attributes
    ----------
    speed, acceleration
        Standard deviations on each axis, for a second and a second squared.
    """

    low: tuple[float, ...] = (-1.0, -1.0)
    high: tuple[float, ...] = (1.0, 1.0)
    speed: float = 0.01
    acceleration: float = 3.5e-4
    knot_seconds: float = 8.0

    def __post_init__(self) -> None:
        _require_box(self.low, self.high, self.speed, self.acceleration, self.knot_seconds)

    @property
    def channels(self) -> int:
        return len(self.low)

    def at_speed(self, speed: float) -> "SmoothMotion":
        """The same paths, run through faster or slower."""
        factor = speed / self.speed
        return replace(
            self, speed=speed, acceleration=self.acceleration * factor**2, knot_seconds=self.knot_seconds / factor
        )

    def bends(self, dt: float) -> NDArray:
        return np.full(self.channels, self.acceleration * dt**2)

    def numbers(self, dt: float) -> list[Any]:
        return [self.low, self.high, self.speed * dt, self.bends(dt)]

    def log_density(self, knots: Any, first: Any, last: Any, low: Any, high: Any, speed: Any, bend: Any) -> Any:
        middle = (first + last) // 2
        index = np.arange(1, knots.type.shape[0] - 1)[:, None]
        bends = log_normal(knots[2:] - 2 * knots[1:-1] + knots[:-2], bend)
        centre = _at(knots, middle)
        onwards = log_normal(_at(knots, middle + 1) - centre, speed).sum()
        return _log_uniform(centre, low, high) + onwards + pt.where((first < index) & (index < last), bends, 0).sum()

    def draw(self, rng: np.random.Generator, knots: int, first: NDArray, last: NDArray, dt: float) -> NDArray:
        middle = (first + last) // 2
        moves = (self.bends(dt) * rng.normal(size=(len(first), knots - 1, self.channels))).cumsum(axis=1)
        moves += (self.speed * dt * rng.normal(size=moves[:, 0].shape) - moves[np.arange(len(first)), middle])[:, None]
        return _centred(rng, moves, middle, self.low, self.high)

    def directions(self, states: Any) -> Any:
        return states


def body_axes(angles: Any) -> list[list[Any]]:
    """The nose, the left wing and the top of a body at (yaw, pitch, roll), each as its east, north and up.

    Yaw is from east towards north, pitch lifts the nose, and roll lifts the left wing.
    """
    library: Any = np if isinstance(angles, np.ndarray) else pt
    (cy, cp, cr), (sy, sp, sr) = ([f(angles[..., k]) for k in range(3)] for f in (library.cos, library.sin))
    nose = [cy * cp, sy * cp, sp]
    left = [-sy, cy, 0]
    top = [-cy * sp, -sy * sp, cp]
    return [nose, *([a * x + b * z for x, z in zip(left, top, strict=True)] for a, b in ((cr, sr), (-sr, cr)))]


def _in_body(axes: list[list[Any]], vectors: Any) -> Any:
    stack = np.stack if isinstance(vectors, np.ndarray) else pt.stack
    return stack([sum(axis[k] * vectors[..., k] for k in range(3)) for axis in axes], axis=-1)


@dataclass(frozen=True)
class RigidBodyMotion:
    """Equation 38: a rigid body, at (east, north, up) in metres from the sensor, with (yaw, pitch, roll) in radians.

    The velocity v in the body's frame obeys v' + q x v = f. The forcing f is the lift q x v that turns the velocity
    with the body, a drag on slipping sideways, and white noise whose spread differs along the body's axes. So a
    target flies where it points. The angles diffuse on the
    torus: yaw freely, pitch and roll about level.

    Attributes
    ----------
    low, high
        The box in which the target is, uniformly, halfway through its life.
    speed, speed_spread
        The mean and standard deviation of its first speed, in metres a second.
    thrust, slip
        Standard deviations of the speed's change in a second, and of the sideways speed.
    turning
        The standard deviation of the yaw's change in a second.
    pitch, roll
        Their standard deviations. They and the sideways speed are forgotten in `memory` seconds.
    """

    low: tuple[float, ...] = (-12e3, -12e3, 3e3)
    high: tuple[float, ...] = (12e3, 12e3, 10e3)
    speed: float = 130.0
    speed_spread: float = 40.0
    thrust: float = 2.0
    slip: float = 8.0
    turning: float = 0.06
    pitch: float = 0.08
    roll: float = 0.3
    memory: float = 12.0
    knot_seconds: float = 8.0
    channels: ClassVar[int] = 6

    def __post_init__(self) -> None:
        spreads = self.speed_spread, self.thrust, self.slip, self.turning, self.pitch, self.roll, self.memory
        _require_box(self.low, self.high, *spreads, self.knot_seconds)

    def bends(self, dt: float) -> NDArray:
        forcing = self.numbers(dt)[-1]
        return np.concatenate([np.full(3, self.speed * dt * forcing[3] + forcing[0]), 1.5 * forcing[3:]])

    def numbers(self, dt: float) -> list[Any]:
        """After the box, for the body's move between knots and its angles: the first mean and spreads, the share
        kept from knot to knot, and the spreads of the forcing."""
        kept = np.where([True, False, False, True, False, False], 1, np.exp(-dt / self.memory))
        # A normal this wide is uniform on the circle.
        spreads = np.array([self.speed_spread * dt, self.slip * dt, self.slip * dt, 2 * np.pi, self.pitch, self.roll])
        forcing = spreads * np.sqrt(1 - kept**2)
        forcing[[0, 3]] = self.thrust * dt**1.5, self.turning * dt**0.5
        return [self.low, self.high, np.eye(6)[0] * self.speed * dt, spreads, kept, forcing]

    def log_density(self, knots: Any, first: Any, last: Any, low: Any, high: Any, *numbers: Any) -> Any:
        mean, spreads, kept, forcing = numbers
        moves = knots[1:, :3] - knots[:-1, :3]
        angles = knots[:, 3:]
        index = np.arange(knots.type.shape[0])[:, None]
        body = _in_body(body_axes((angles[1:] + angles[:-1]) / 2), moves)
        total = _log_uniform(_at(knots, (first + last) // 2)[:3], low, high)
        for states, part, end in ((body, slice(3), last - 1), (angles, slice(3, 6), last)):
            forced = log_normal(states[1:] - kept[part] * states[:-1], forcing[part])
            position = index[1 : states.type.shape[0]]
            total += pt.where((first < position) & (position <= end), forced, 0).sum()
            total += log_normal(_at(states, first) - mean[part], spreads[part]).sum()
        return total

    def draw(self, rng: np.random.Generator, knots: int, first: NDArray, last: NDArray, dt: float) -> NDArray:
        *_, mean, spreads, kept, forcing = self.numbers(dt)
        states = rng.normal(size=(len(first), knots, 6))
        for knot in range(knots):
            noise = states[:, knot]
            states[:, knot] = np.where(
                (knot <= first)[:, None], mean + spreads * noise, kept * states[:, knot - 1] + forcing * noise
            )
        axes = np.array(body_axes((states[:, 1:, 3:] + states[:, :-1, 3:]) / 2))
        moves = np.einsum("awnk,nka->nkw", axes, states[:, :-1, :3])
        return np.concatenate([_centred(rng, moves, (first + last) // 2, self.low, self.high), states[..., 3:]], axis=2)

    def directions(self, states: Any) -> Any:
        return states[..., :2] / ((states[..., :3] ** 2).sum(axis=-1, keepdims=True)) ** 0.5


type Motion = SmoothMotion | RigidBodyMotion
