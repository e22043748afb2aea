"""How targets move: priors on the knots of a path, from the first that a track uses to the last.

Each has `channels` numbers at a knot, and its methods take `dt`, the time between knots.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike, NDArray
from pytensor.tensor import TensorLike, TensorVariable

# The same formula serves arrays and graphs.
type Values = NDArray | TensorVariable

# A rigid body's channels: its place or its move along three axes, then its three angles.
_LINEAR = slice(0, 3)
_ANGULAR = slice(3, 6)
_FORWARD = 0
_YAW = 3


def log_normal(value: TensorVariable, sigma: TensorLike) -> TensorVariable:
    return -0.5 * (value / sigma) ** 2 - pt.log(sigma * np.sqrt(2 * np.pi))


def _at(rows: TensorVariable, index: TensorVariable) -> TensorVariable:
    """A row by an index that a proposal may have put out of range."""
    return rows[pt.clip(index, 0, rows.type.shape[0] - 1)]


def _log_uniform(point: TensorVariable, low: TensorVariable, high: TensorVariable) -> TensorVariable:
    return pt.switch(pt.all((low <= point) & (point <= high)), -pt.log(high - low).sum(), -np.inf)


def _centred(rng: np.random.Generator, moves: NDArray, middle: NDArray, low: ArrayLike, high: ArrayLike) -> NDArray:
    """Knots with these differences, of which the `middle` one is uniform in a box."""
    knots = np.concatenate([np.zeros_like(moves[:, :1]), moves], axis=1).cumsum(axis=1)
    places = rng.uniform(np.asarray(low), np.asarray(high), moves[:, 0].shape)
    return knots + (places - knots[np.arange(len(knots)), middle])[:, None]


def _require_box(low: tuple[float, ...], high: tuple[float, ...], *deviations: float) -> None:
    is_finite = np.isfinite([*low, *high, *deviations]).all()
    if len(low) != len(high) or not (is_finite and np.all(np.less(low, high)) and min(deviations) > 0):
        raise ValueError("A motion needs `low` below `high` on each axis, and positive spreads, all finite.")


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

    def numbers(self, dt: float) -> list[ArrayLike]:
        return [self.low, self.high, self.speed * dt, self.bends(dt)]

    def log_density(
        self,
        knots: TensorVariable,
        first: TensorVariable,
        last: TensorVariable,
        low: TensorVariable,
        high: TensorVariable,
        speed: TensorVariable,
        bend: TensorVariable,
    ) -> TensorVariable:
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

    def directions(self, states: Values) -> Values:
        return states


def body_axes(angles: Values) -> list[list[Values]]:
    """The nose, the left wing and the top of a body at (yaw, pitch, roll), each as its east, north and up.

    Yaw is from east towards north, pitch lifts the nose, and roll lifts the left wing.
    """
    library = np if isinstance(angles, np.ndarray) else pt
    cos_yaw, cos_pitch, cos_roll = (library.cos(angles[..., axis]) for axis in range(3))
    sin_yaw, sin_pitch, sin_roll = (library.sin(angles[..., axis]) for axis in range(3))
    nose = [cos_yaw * cos_pitch, sin_yaw * cos_pitch, sin_pitch]
    level_left = [-sin_yaw, cos_yaw, 0]
    level_top = [-cos_yaw * sin_pitch, -sin_yaw * sin_pitch, cos_pitch]
    left = [cos_roll * x + sin_roll * z for x, z in zip(level_left, level_top, strict=True)]
    top = [-sin_roll * x + cos_roll * z for x, z in zip(level_left, level_top, strict=True)]
    return [nose, left, top]


def _in_body(axes: list[list[TensorVariable]], vectors: TensorVariable) -> TensorVariable:
    return pt.stack([sum(axis[k] * vectors[..., k] for k in range(3)) for axis in axes], axis=-1)


class _Autoregression(NamedTuple):
    """Of a body's move between knots, and of its angles: the first one's `mean` and standard `deviations`, the share
    that is `kept` from knot to knot, and the standard deviations of the `forcing`."""

    mean: NDArray
    deviations: NDArray
    kept: NDArray
    forcing: NDArray


@dataclass(frozen=True)
class RigidBodyMotion:
    """Equation 38: a rigid body, at (east, north, up) in metres from the sensor, with (yaw, pitch, roll) in radians.

    The velocity v in the body's frame obeys v' + q x v = f. The forcing f is the lift q x v that turns the velocity
    with the body, a drag on slipping sideways, and white noise whose spread differs along the body's axes. So a
    target flies where it points. The angles diffuse on the torus: yaw freely, pitch and roll about level.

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
        deviations = (self.speed_spread, self.thrust, self.slip, self.turning, self.pitch, self.roll)
        _require_box(self.low, self.high, *deviations, self.memory, self.knot_seconds)

    def _autoregression(self, dt: float) -> _Autoregression:
        mean = np.zeros(self.channels)
        mean[_FORWARD] = self.speed * dt
        kept = np.full(self.channels, np.exp(-dt / self.memory))
        kept[[_FORWARD, _YAW]] = 1
        # A normal this wide is uniform on the circle.
        any_yaw = 2 * np.pi
        deviations = np.array([self.speed_spread * dt, self.slip * dt, self.slip * dt, any_yaw, self.pitch, self.roll])
        forcing = deviations * np.sqrt(1 - kept**2)
        forcing[_FORWARD] = self.thrust * dt**1.5
        forcing[_YAW] = self.turning * dt**0.5
        return _Autoregression(mean, deviations, kept, forcing)

    def bends(self, dt: float) -> NDArray:
        forcing = self._autoregression(dt).forcing
        of_place = self.speed * dt * forcing[_YAW] + forcing[_FORWARD]
        return np.concatenate([np.full(3, of_place), 1.5 * forcing[_ANGULAR]])

    def numbers(self, dt: float) -> list[ArrayLike]:
        """What `log_density` takes after the knots and their range."""
        return [self.low, self.high, *self._autoregression(dt)]

    def log_density(
        self,
        knots: TensorVariable,
        first: TensorVariable,
        last: TensorVariable,
        low: TensorVariable,
        high: TensorVariable,
        *autoregression: TensorVariable,
    ) -> TensorVariable:
        mean, deviations, kept, forcing = autoregression
        moves = knots[1:, _LINEAR] - knots[:-1, _LINEAR]
        angles = knots[:, _ANGULAR]
        index = np.arange(knots.type.shape[0])[:, None]
        body = _in_body(body_axes((angles[1:] + angles[:-1]) / 2), moves)
        total = _log_uniform(_at(knots, (first + last) // 2)[_LINEAR], low, high)
        for states, part, end in ((body, _LINEAR, last - 1), (angles, _ANGULAR, last)):
            forced = log_normal(states[1:] - kept[part] * states[:-1], forcing[part])
            position = index[1 : states.type.shape[0]]
            total += pt.where((first < position) & (position <= end), forced, 0).sum()
            total += log_normal(_at(states, first) - mean[part], deviations[part]).sum()
        return total

    def draw(self, rng: np.random.Generator, knots: int, first: NDArray, last: NDArray, dt: float) -> NDArray:
        mean, deviations, kept, forcing = self._autoregression(dt)
        states = rng.normal(size=(len(first), knots, self.channels))
        for knot in range(knots):
            noise = states[:, knot]
            states[:, knot] = np.where(
                (knot <= first)[:, None], mean + deviations * noise, kept * states[:, knot - 1] + forcing * noise
            )
        angles = states[..., _ANGULAR]
        axes = np.array(body_axes((angles[:, 1:] + angles[:, :-1]) / 2))
        moves = np.einsum("awnk,nka->nkw", axes, states[:, :-1, _LINEAR])
        return np.concatenate([_centred(rng, moves, (first + last) // 2, self.low, self.high), angles], axis=2)

    def directions(self, states: Values) -> Values:
        place = states[..., _LINEAR]
        return place[..., :2] / ((place**2).sum(axis=-1, keepdims=True)) ** 0.5


type Motion = SmoothMotion | RigidBodyMotion
