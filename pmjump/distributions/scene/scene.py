"""`Scene`: a distribution over a variable number of objects."""

import types
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import Distribution, _support_point
from pymc.logprob.abstract import _logprob
from pymc.printing import str_for_dist
from pytensor.graph import Apply, Op
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.variable import TensorVariable

from pmjump.distributions.scene.capacity import choose_capacity
from pmjump.distributions.scene.layout import Layout
from pmjump.distributions.scene.marks import Marks, outside_variables, require_distribution
from pmjump.distributions.scene.prior import ScenePrior
from pmjump.distributions.scene.python_rv import PythonRV
from pmjump.distributions.scene.sums import Marked, count_objects, pair_formula, sum_objects, sum_pairs
from pmjump.ops.graphs import Formula, substitute
from pmjump.ops.objects import PaddedRows, SortingOrder


class SceneRV(PythonRV):
    name = "scene"
    _print_name = ("Scene", "\\operatorname{Scene}")
    law: ScenePrior


class SceneVariable(TensorVariable):
    """What `Scene` returns. Whatever it offers, empty slots never count."""

    @property
    def layout(self) -> Layout:
        return self.owner.op.law.layout

    @property
    def count(self) -> Variable:
        """The number of objects."""
        return count_objects(self.layout.objects(self))

    @property
    def marks(self) -> Marked:
        """Each mark as a tensor with one row an object, in an order that the model must not depend on."""
        return Marked(self.layout.split(self.layout.objects(self)))

    def law_of(self, mark: Any) -> tuple[Any, list[Variable]]:
        """The law of a mark whose distribution is pmjump's own, and its parameters, with earlier marks at zero."""
        prior = self.owner.op.law
        formula = prior.marks.formula
        outside = prior.divide(self.owner.op.dist_params(self.owner))[1]
        node = formula.outputs[prior.layout.names.index(mark)].owner
        zeros = [pt.zeros(earlier.type.shape, earlier.dtype) for earlier in formula.arguments]
        bound = dict(zip((*formula.arguments, *formula.captured), (*zeros, *outside), strict=True))
        return node.op.law, substitute(node.op.dist_params(node), bound)

    def marks_from(self, kind: type) -> list[str]:
        """The names of the marks whose distribution's Op is of this kind."""
        priors = zip(self.layout.names, self.owner.op.law.marks.formula.outputs, strict=True)
        return [name for name, prior in priors if isinstance(prior.owner.op, kind)]

    def pack(self, **marks: Any) -> np.ndarray:
        """The scene's value with these objects, for `initvals` or a logp. Each mark has one row an object."""
        return _packed(self.owner.op.law, marks)

    def unpack(self, value: Any) -> Marked:
        """The marks of the objects in one value of the scene, with one row an object."""
        return Marked(self.layout.split(self.layout.unpack(np.asarray(value))))

    def sorted(self, by: str) -> Marked:
        """Each mark as a tensor with one row an object, in increasing order of the scalar mark `by`."""
        objects = self.layout.objects(self)
        marks = Marked(self.layout.split(objects))
        key = getattr(marks, by)
        if key.ndim != 1:
            raise ValueError(f"Mark {by!r} is not a scalar, so objects cannot be sorted by it.")
        order = SortingOrder()(key)
        return Marked({name: mark[order] for name, mark in marks.items()})

    def sum(
        self,
        function: Callable[..., Any],
        *,
        over: Mapping[str, Any] | None = None,
        window: Callable[..., Any] | None = None,
    ) -> Variable:
        """Sum `function` over the objects.

        Parameters
        ----------
        function
            Receives, by name, the marks of one object and the coordinates in `over`.
        over
            One vector of coordinates for a signal, or two (rows, then columns) for an image.
        window
            Receives marks by name, and returns ``(low, high)``, or one such pair an axis. The object adds
            nothing outside, by definition, and a move then costs only what is inside. Coordinates must
            be in increasing order.
        """
        return sum_objects(self.layout, self.layout.objects(self), function, over, window)

    def sum_pairs(self, function: Callable[..., Any], *, window: Callable[..., Any] | None = None) -> Variable:
        """Sum the symmetric ``function(a, b)`` over unordered pairs of objects, whose marks are ``a.name``.

        With a `window`, as in `sum`, only pairs whose windows meet count.
        """
        return sum_pairs(self.layout, self.layout.objects(self), function, window)


class Scene(Distribution):
    r"""A variable number of objects, each with marks.

    The density of a list of :math:`k` objects is :math:`p(k) \prod_i f(x_i)`, with respect to the marks'
    own measures, and is normalised. An `interaction` multiplies it by :math:`\prod_{i<j} e^{g(x_i, x_j)}`,
    which leaves it unnormalised, so that nothing in that prior may then be a free variable.

    The posterior holds ``NAME_count`` and, for each mark, ``NAME_MARK`` with NaN where there is no object.

    Parameters
    ----------
    name
        Name of the variable.
    count
        A distribution on the integers from 0, made with ``.dist()``.
    marks
        For each name, a proper distribution made with ``.dist()``, or a function that receives earlier
        marks by name and returns one.
    interaction
        ``g(a, b)``, the symmetric log interaction of two objects; ``-inf`` forbids the pair.
    interaction_window
        As `window` in `sum_pairs`: only objects whose windows meet interact.
    max_count
        The number of slots. By default, what the count prior needs. It is storage, not modelling: a chain
        that needs more stops with `SceneFullError`.
    dims
        For a mark with axes of its own, their names among the model's coordinates.
    observed
        For each mark, an array with one row an object.

    Examples
    --------
    >>> with pm.Model():
    ...     peaks = pj.Scene("peaks", count=pm.Poisson.dist(3), marks={"centre": pm.Uniform.dist(0, 10)})
    ...     pm.Normal("y", peaks.sum(lambda centre: pt.exp(-((t - centre) ** 2))), 0.1, observed=y)
    ...     idata = pm.sample()
    """

    rv_type = SceneRV

    def __new__(
        cls,
        name: str,
        count: Variable,
        marks: Mapping[str, Any],
        *,
        dims: Mapping[str, str | Sequence[str]] | None = None,
        observed: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> Any:
        model = pm.modelcontext(None)
        scene = cls.dist(count, marks, **kwargs)
        prior = scene.owner.op.law
        if observed is not None:
            model.register_rv(scene, name, observed=pt.as_tensor(_packed(prior, observed)))
        else:
            model.register_rv(scene, name)
        scene.str_repr = types.MethodType(str_for_dist, scene)
        scene._repr_latex_ = types.MethodType(partial(str_for_dist, formatting="latex"), scene)
        _record(model, name, scene, dims or {})
        return scene

    @classmethod
    def dist(
        cls,
        count: Variable,
        marks: Mapping[str, Any],
        *,
        interaction: Callable[..., Any] | None = None,
        interaction_window: Callable[..., Any] | None = None,
        max_count: int | None = None,
    ) -> SceneVariable:
        require_distribution(count, "count")
        if count.ndim or count.dtype.startswith("float"):
            raise ValueError("count must be a scalar distribution on the integers, such as pm.Poisson.dist(3).")
        if not marks or {"count", "slot"} & marks.keys():
            raise ValueError("A scene needs at least one mark, and none may be called 'count' or 'slot'.")
        count_formula, of_count = Formula.enclose([], [count], outside_variables([count]))
        mark_priors, of_marks = Marks.trace(marks)
        _require_proper(mark_priors)
        if not of_marks:
            # Invalid parameters are met here, and not deep inside PyMC's search for a starting point.
            mark_priors.draw(np.random.default_rng(0), 1, [])
        pairs = None
        of_pairs = list[Variable]()
        if interaction is not None:
            pairs, of_pairs = pair_formula(mark_priors.layout, interaction, interaction_window)
            refuse_free_parameters([*of_count, *of_marks, *of_pairs])
        prior = ScenePrior(count_formula, mark_priors, pairs, choose_capacity(count_formula, of_count, max_count))
        scene = SceneRV.create(prior, [pt.constant(prior.capacity), *of_count, *of_marks, *of_pairs])
        scene.__class__ = SceneVariable
        about = f"{getattr(count.owner.op, '_print_name', ['any'])[0]} count; marks {', '.join(marks)}"
        about += f"; {prior.capacity} slots"
        scene.owner.op._print_name = f"Scene[{about}]", f"\\operatorname{{Scene}}[\\text{{{about}}}]"
        return scene


def refuse_free_parameters(parameters: Sequence[Variable], model: Any = None) -> None:
    """Refuse free variables among the parameters of a prior whose normaliser is unknown."""
    model = model or pm.Model.get_context(error_if_none=False)
    if model is None:
        return
    upstream = set(ancestors(parameters))
    if free := [rv.name for rv in model.free_RVs if {rv, model.rvs_to_values[rv]} & upstream]:
        raise ValueError(
            f"The objects interact, so their prior has an unknown normaliser that depends on {free}, and "
            "ignoring it gives wrong answers. Fix those parameters at known values."
        )


def _require_proper(marks: Marks) -> None:
    for name, distribution in zip(marks.layout.names, marks.formula.outputs, strict=True):
        ops = (variable.owner_op for variable in ancestors([distribution]))
        if any(isinstance(op, pm.Flat | pm.HalfFlat) for op in ops):
            raise ValueError(
                f"Mark {name!r} has an improper prior, under which the odds between counts are undefined. "
                "Give it a proper one, such as a wide pm.Normal.dist or pm.Uniform.dist."
            )


def _packed(prior: ScenePrior, observed: Mapping[str, Any]) -> np.ndarray:
    layout = prior.layout
    if set(observed) != set(layout.names):
        raise ValueError(f"The marks {list(observed)} were given, but the scene has {layout.names}.")
    arrays = {name: np.asarray(observed[name], dtype=float) for name in layout.names}
    count = len(arrays[layout.names[0]])
    for column in layout.columns:
        if arrays[column.name].shape != (count, *column.shape) or not np.isfinite(arrays[column.name]).all():
            raise ValueError(f"Mark {column.name!r} must be finite, with shape {(count, *column.shape)}.")
    if count > prior.capacity:
        raise ValueError(f"{count} objects were given, but the scene has {prior.capacity} slots. Raise max_count.")
    return layout.pack(layout.join(arrays), prior.capacity)


def _record(model: Any, name: str, scene: SceneVariable, dims: Mapping[str, str | Sequence[str]]) -> None:
    """Add the count and the marks to what the posterior stores."""
    prior = scene.owner.op.law
    if not isinstance(dims, Mapping) or dims.keys() - set(prior.layout.names):
        raise ValueError(f"dims must map marks among {prior.layout.names} to the names of their own axes.")
    objects = prior.layout.objects(scene)
    pm.Deterministic(f"{name}_count", count_objects(objects))
    # Scenes of one capacity share the axis; another capacity needs an axis of its own.
    taken = "slot" in model.dim_lengths and len(model.coords["slot"] or ()) != prior.capacity
    slot = f"{model.name_for(name)}_slot" if taken else "slot"
    model.add_coord(slot, range(prior.capacity))
    slots = PaddedRows()(objects, prior.capacity)
    for column in prior.layout.columns:
        axes = dims.get(column.name, [f"{name}_{column.name}_dim_{axis}" for axis in range(len(column.shape))])
        axes = [axes] if isinstance(axes, str) else list(axes)
        if len(axes) != len(column.shape):
            raise ValueError(f"Mark {column.name!r} has shape {column.shape}, which does not fit dims {axes}.")
        for axis, length in zip(axes, column.shape, strict=True):
            if axis not in model.coords:
                model.add_coord(axis, range(length))
        pm.Deterministic(f"{name}_{column.name}", column.entries(slots), dims=(slot, *axes))


@_logprob.register(SceneRV)
def _log_density(op: SceneRV, values: Sequence[Variable], rng: Any, size: Any, *parameters: Any, **_: Any) -> Any:
    return op.law.log_density(values[0], parameters)


class TypicalScene(Op):
    __props__ = ("prior",)

    def __init__(self, prior: ScenePrior) -> None:
        self.prior = prior

    def make_node(self, *parameters: Variable) -> Apply:
        return Apply(self, list(parameters), [pt.tensor(dtype="float64", shape=self.prior.shape)])

    def perform(self, node: Apply, inputs: list[Any], outputs: list[list[Any]]) -> None:
        outputs[0][0] = self.prior.typical(*inputs)


@_support_point.register(SceneRV)
def _typical_scene(op: SceneRV, rv: Variable, rng: Any, size: Any, *parameters: Any) -> Variable:
    return TypicalScene(op.law)(*parameters)
