"""`Jump` and `SplitMerge`: reversible jumps that a user, or a template, brings."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorLike

from pmjump.distributions.scene.births import IndependentDraws
from pmjump.distributions.scene.layout import Layout, Marked
from pmjump.distributions.scene.marks import static_shape, total_log_density
from pmjump.ops.graphs import substitute

LARGEST_GROUP = 4

type Values = Mapping[str, TensorLike]
# The new objects, the auxiliary values that undo the jump, and perhaps the log Jacobian.
type Jumped = tuple[Sequence[Values], Values] | tuple[Sequence[Values], Values, TensorLike]
type Mapped = Callable[..., Jumped]


def object_arguments(function: Mapped, draws: Mapping[str, Variable]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.name not in draws and p.kind is not p.VAR_KEYWORD]


@dataclass(eq=False)
class Direction:
    """One half of a jump: the map, the draws that it starts from, and how many objects it takes."""

    function: Mapped
    auxiliary: IndependentDraws
    takes: int
    layout: Layout

    @classmethod
    def trace(cls, function: Mapped, auxiliary: Mapping[str, Variable]) -> "Direction":
        draws = IndependentDraws(auxiliary, "Auxiliary draw")
        layout = Layout(())
        for name, rv in auxiliary.items():
            layout = layout.with_column(name, static_shape(rv, name), rv.dtype)
        takes = len(object_arguments(function, auxiliary))
        if takes > LARGEST_GROUP:
            raise ValueError(f"A jump may take at most {LARGEST_GROUP} objects, but this one takes {takes}.")
        return cls(function, draws, takes, layout)

    def log_density(self, values: Mapping[str, Variable]) -> Variable:
        draws = self.auxiliary
        densities = [
            total_log_density(rv, values[name]) for name, rv in zip(draws.names, draws.formula.outputs, strict=True)
        ]
        total = pt.add(pt.zeros(()), *densities)
        return substitute([total], dict(zip(draws.formula.captured, draws.outside, strict=True)))[0]


class Jump:
    r"""A reversible jump, given as auxiliary draws and a map that its reverse undoes (Green, 1995).

    The jump from :math:`(x, u)` to :math:`(x', u')`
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
    choose
        How the objects to replace are chosen. The first is always ``"uniformly"`` chosen. With ``"neighbours"`` the
        others are among those whose windows meet its window or, in a model without windows, likelier the nearer their
        marks are to its marks. The ratio accounts for the choice.
    name
        By which `MoveCheck` knows the jump.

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
        auxiliary: Mapping[str, Variable] | None = None,
        backward: Mapped | None = None,
        backward_auxiliary: Mapping[str, Variable] | None = None,
        choose: Literal["uniformly", "neighbours"] = "uniformly",
        name: str = "jump",
    ) -> None:
        if choose not in ("uniformly", "neighbours"):
            raise ValueError(f"choose must be 'uniformly' or 'neighbours', not {choose!r}.")
        self.choose = choose
        self.name = name
        there = Direction.trace(forward, auxiliary or {})
        back = there if backward is None else Direction.trace(backward, backward_auxiliary or {})
        self.directions = ((there, back), (back, there))


@dataclass(frozen=True, eq=False)
class SplitMerge:
    """A split and a merge, from good guesses of what each leads to. It takes the place of the built-in pair.

    A split draws a standard normal cut, and each child from a Gaussian around its side of `divide`. A merge takes two
    neighbours, draws the parent around what `unite` gives, and the cut around what `cut_between` gives. The
    Gaussians are learned in tuning. So the three functions need not undo each other, and no Jacobian is needed: a crude
    guess costs acceptance, and never changes the posterior.

    Objects are passed with marks ``a.name``, and returned as dicts. A mark that is left out is copied in a split; in a
    merge it is averaged or, if discrete, must be the same in both.

    Parameters
    ----------
    divide
        ``divide(parent, cut)`` gives the two children.
    unite
        ``unite(one, other)`` gives the parent.
    cut_between
        ``cut_between(parent, one, other)`` gives the cut at which `divide` comes closest to these children.
    cut_size
        The length of the vector `cut`.
    cut_deviation
        How far a cut may be from what `cut_between` gives, and still lead to much the same children.

    Examples
    --------
    >>> halves = pj.SplitMerge(
    ...     divide=lambda parent, cut: ({"x": parent.x - cut[0]}, {"x": parent.x + cut[0]}),
    ...     unite=lambda one, other: {"x": (one.x + other.x) / 2},
    ...     cut_between=lambda parent, one, other: [(other.x - one.x) / 2],
    ...     cut_size=1,
    ... )
    """

    divide: Callable[[Marked, Variable], Sequence[Values]]
    unite: Callable[[Marked, Marked], Values]
    cut_between: Callable[[Marked, Marked, Marked], TensorLike]
    cut_size: int
    cut_deviation: float = 0.3

    def __post_init__(self) -> None:
        if self.cut_size < 1 or not 0 < self.cut_deviation < float("inf"):
            raise ValueError("cut_size must be at least 1, and cut_deviation positive.")
