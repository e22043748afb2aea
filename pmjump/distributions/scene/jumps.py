"""`Jump`: a reversible jump that a user, or a template, brings."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pmjump.distributions.scene.births import IndependentDraws
from pmjump.distributions.scene.layout import Column, Layout
from pmjump.distributions.scene.marks import static_shape, total_log_density
from pmjump.ops.graphs import substitute

LARGEST_GROUP = 4

type Mapped = Callable[..., tuple[Any, ...]]


def object_arguments(function: Mapped, draws: Mapping[str, Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.name not in draws and p.kind is not p.VAR_KEYWORD]


@dataclass
class Direction:
    """One half of a jump: the map, the draws that it starts from, and how many objects it takes."""

    function: Mapped
    auxiliary: IndependentDraws
    takes: int
    layout: Layout

    @classmethod
    def trace(cls, function: Mapped, auxiliary: Mapping[str, Any]) -> "Direction":
        draws = IndependentDraws(auxiliary, "Auxiliary draw")
        columns: list[Column] = []
        for name, rv in auxiliary.items():
            columns.append(Column(name, columns[-1].stop if columns else 0, static_shape(rv, name), rv.dtype))
        takes = len(object_arguments(function, auxiliary))
        if takes > LARGEST_GROUP:
            raise ValueError(f"A jump may take at most {LARGEST_GROUP} objects, but this one takes {takes}.")
        return cls(function, draws, takes, Layout(tuple(columns)))

    def log_density(self, values: Mapping[str, Variable]) -> Variable:
        draws = self.auxiliary
        densities = [
            total_log_density(rv, values[name]) for name, rv in zip(draws.names, draws.formula.outputs, strict=True)
        ]
        total = pt.add(pt.zeros(()), *densities)
        return substitute([total], dict(zip(draws.formula.captured, draws.outside, strict=True)))[0]


class Jump:
    r"""A reversible jump, given as auxiliary draws and a map that its reverse undoes (Green, 1995).

    The objects to replace are chosen uniformly, in order. The jump from :math:`(x, u)` to :math:`(x', u')`
    is accepted with :math:`\min(1, \pi(x') q'(u') |J| / (\pi(x) q(u)))`, and the Jacobian :math:`J` is
    derived by PyTensor. `check_jump` tests that the two maps undo each other, and so does the step method.

    Parameters
    ----------
    forward
        Takes one argument for each object that it replaces, with marks ``a.name``, and the auxiliary draws
        by name. Returns the list of new objects, each a dict of all marks, and the dict of auxiliary
        values with which `backward` would undo the jump. A map of many dimensions may return its log
        Jacobian as a third item, which then is not derived; ``-inf`` declines the jump.
    auxiliary
        The distributions of the draws of `forward`, made with ``.dist()``.
    backward, backward_auxiliary
        The same for the reverse. Leave them out if `forward` is an involution, its own reverse.

    Examples
    --------
    >>> split = pj.Jump(
    ...     lambda parent, u: ([{"x": parent.x - u}, {"x": parent.x + u}], {}),
    ...     auxiliary={"u": pm.Uniform.dist(-0.5, 0.5)},
    ...     backward=lambda a, b: ([{"x": (a.x + b.x) / 2}], {"u": (b.x - a.x) / 2}),
    ... )
    """

    def __init__(
        self,
        forward: Mapped,
        *,
        auxiliary: Mapping[str, Any] | None = None,
        backward: Mapped | None = None,
        backward_auxiliary: Mapping[str, Any] | None = None,
    ) -> None:
        there = Direction.trace(forward, auxiliary or {})
        back = there if backward is None else Direction.trace(backward, backward_auxiliary or {})
        self.directions = ((there, back), (back, there))
