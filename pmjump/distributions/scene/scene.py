"""`Scene`: a distribution over a variable number of objects."""

import types
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike, NDArray
from pymc.distributions.distribution import Distribution, _support_point
from pymc.logprob.abstract import _logprob
from pymc.printing import str_for_dist
from pytensor.graph import Apply, Op
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorLike
from pytensor.tensor.variable import TensorVariable

from pmjump.distributions.scene.capacity import choose_capacity
from pmjump.distributions.scene.layout import Layout, Marked
from pmjump.distributions.scene.marks import GivenPrior, Marks, outside_variables, require_distribution
from pmjump.distributions.scene.normaliser import asking_model, refuse_free_pair_potentials, refuse_free_parameters
from pmjump.distributions.scene.prior import ScenePrior
from pmjump.distributions.scene.python_rv import PythonRV
from pmjump.distributions.scene.sums import Summand, Window, count_objects, pair_formula, sum_objects, sum_pairs
from pmjump.ops.graphs import Formula
from pmjump.ops.objects import PaddedRows, SortingOrder


class SceneRV(PythonRV):
    name = "scene"
    _print_name = ("Scene", "\\operatorname{Scene}")
    distribution: ScenePrior
    # Set by the step method. It is pickled with a model, so that a new process imports it before PyMC picks steps.
    step_method: type | None = None

    def make_node(self, *inputs: Variable) -> Apply:
        node = super().make_node(*inputs)
        generator, value = node.outputs
        # Results have fewer slots than a chain, and are read back as this variable.
        of_any_length = pt.tensor(dtype=value.dtype, shape=(*value.type.shape[:-1], None))
        return Apply(self, node.inputs, [generator.type(), of_any_length])

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"step_method": self.step_method}


class SceneVariable(TensorVariable):
    """What `Scene` returns. Whatever it offers, empty slots never count."""

    @property
    def prior(self) -> ScenePrior:
        return self.owner.op.distribution

    @property
    def parameters(self) -> list[Variable]:
        """Of the prior."""
        return list(self.owner.op.dist_params(self.owner))

    @property
    def layout(self) -> Layout:
        return self.prior.layout

    @property
    def count(self) -> Variable:
        """The number of objects."""
        return count_objects(self.layout.objects(self))

    @property
    def marks(self) -> Marked:
        """Each mark as a tensor with one row an object, in an order that the model must not depend on."""
        return self.layout.split(self.layout.objects(self))

    def pack(self, **marks: ArrayLike) -> NDArray:
        """The scene's value with these objects, for `initvals` or a logp. Each mark has one row an object."""
        return _packed(self.prior, marks)

    def unpack(self, value: ArrayLike) -> Marked:
        """The marks of the objects in one value of the scene, with one row an object."""
        return self.layout.split(self.layout.unpack(np.asarray(value)))

    def sorted(self, by: str) -> Marked:
        """Each mark as a tensor with one row an object, in increasing order of the scalar mark `by`."""
        objects = self.layout.objects(self)
        marks = self.layout.split(objects)
        key = getattr(marks, by)
        if key.ndim != 1:
            raise ValueError(f"Mark {by!r} is not a scalar, so objects cannot be sorted by it.")
        order = SortingOrder()(key)
        return Marked({name: mark[order] for name, mark in marks.items()})

    def nearest(self, points: TensorLike, by: str) -> Marked:
        """Each mark of the object nearest to each point, which makes Voronoi cells. The scene must not be empty.

        The mark `by` is a number and `points` a vector, or it is a vector and `points` has one such row each.
        """
        marks = self.marks
        places = getattr(marks, by)
        points = pt.as_tensor(points)
        if not 1 <= points.ndim == places.ndim <= 2:
            wanted = "a vector of points" if places.ndim == 1 else "a matrix with one row a point"
            raise ValueError(f"Mark {by!r} has shape {places.type.shape[1:]}, so nearest needs {wanted}.")
        gaps = points[:, None] - places
        index = pt.argmin(abs(gaps) if places.ndim == 1 else pt.sqr(gaps).sum(axis=-1), axis=1)
        return Marked({name: mark[index] for name, mark in marks.items()})

    def step_function(self, points: TensorLike, *, at: str, value: str, first: TensorLike) -> Variable:
        """At each point, the mark `value` of the last object whose mark `at` is below it, or `first` if none is."""
        marks = self.sorted(at)
        values = pt.concatenate([pt.as_tensor(first).astype("float64")[None], getattr(marks, value)])
        return values[pt.searchsorted(marks[at], points)]

    def sum(
        self,
        function: Summand,
        *,
        over: Mapping[str, TensorLike] | None = None,
        window: Window | None = None,
    ) -> Variable:
        """Sum `function` over the objects.

        Parameters
        ----------
        function
            Receives, by name, the marks of one object and the coordinates in `over`.
        over
            One vector of coordinates for a signal, two (rows, then columns) for an image, or three for a volume.
        window
            Receives marks by name, and returns ``(low, high)``, or one such pair an axis. The object adds
            nothing outside, by definition, and a move then costs only what is inside. Coordinates must
            be in increasing order.
        """
        return sum_objects(self.layout, self.layout.objects(self), function, over, window)

    def sum_pairs(self, function: Summand, *, window: Window | None = None) -> Variable:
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
        The number of slots. By default, what the count prior needs and ample room for data that overrule it. It is
        storage, not modelling: a chain that needs more after tuning stops with `SceneFullError`.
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
        marks: Mapping[str, GivenPrior],
        *,
        dims: Mapping[str, str | Sequence[str]] | None = None,
        observed: Mapping[str, ArrayLike] | None = None,
        **kwargs: Any,
    ) -> Variable:
        model = pm.modelcontext(None)
        scene = cls.dist(count, marks, **kwargs)
        prior = scene.prior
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
        marks: Mapping[str, GivenPrior],
        *,
        interaction: Summand | None = None,
        interaction_window: Window | None = None,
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
            if (model := pm.Model.get_context(error_if_none=False)) is not None:
                refuse_free_parameters([*of_count, *of_marks, *of_pairs], model)
        capacity = choose_capacity(count_formula, of_count, max_count, mark_priors.layout.width)
        prior = ScenePrior(count_formula, mark_priors, pairs, capacity)
        scene = SceneRV.create(prior, [pt.constant(prior.capacity), *of_count, *of_marks, *of_pairs])
        scene.__class__ = SceneVariable
        about = f"{getattr(count.owner.op, '_print_name', ['any'])[0]} count; marks {', '.join(marks)}"
        about += f"; {prior.capacity} slots"
        scene.owner.op._print_name = f"Scene[{about}]", f"\\operatorname{{Scene}}[\\text{{{about}}}]"
        return scene


def as_scene(rv: Variable) -> SceneVariable | None:
    """The random variable, if it is a scene. PyMC's model transformations, such as `pm.do`, return plain tensors."""
    if not isinstance(rv.owner_op, SceneRV):
        return None
    rv.__class__ = SceneVariable
    return rv


def free_scenes(model: pm.Model) -> list[SceneVariable]:
    return [scene for scene in map(as_scene, model.free_RVs) if scene is not None]


def _require_proper(marks: Marks) -> None:
    for name, distribution in zip(marks.layout.names, marks.formula.outputs, strict=True):
        ops = (variable.owner_op for variable in ancestors([distribution]))
        if any(isinstance(op, pm.Flat | pm.HalfFlat) for op in ops):
            raise ValueError(
                f"Mark {name!r} has an improper prior, under which the odds between counts are undefined. "
                "Give it a proper one, such as a wide pm.Normal.dist or pm.Uniform.dist."
            )


def _packed(prior: ScenePrior, observed: Mapping[str, ArrayLike]) -> np.ndarray:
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


def _record(model: pm.Model, name: str, scene: SceneVariable, dims: Mapping[str, str | Sequence[str]]) -> None:
    """Add the count and the marks to what the posterior stores."""
    prior = scene.prior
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
def _log_density(
    op: SceneRV, values: Sequence[Variable], rng: object, size: object, *parameters: Variable, **_: Any
) -> Variable:
    if (model := asking_model()) is not None:
        for scene in (rv for rv in model.basic_RVs if rv.owner.op == op):
            refuse_free_pair_potentials(model, scene)
    return op.distribution.log_density(values[0], parameters)


class TypicalScene(Op):
    __props__ = ("prior",)

    def __init__(self, prior: ScenePrior) -> None:
        self.prior = prior

    def make_node(self, *parameters: Variable) -> Apply:
        return Apply(self, list(parameters), [pt.tensor(dtype="float64", shape=self.prior.shape)])

    def perform(self, node: Apply, inputs: list[NDArray], outputs: list[list[NDArray]]) -> None:
        outputs[0][0] = self.prior.typical(*inputs)


@_support_point.register(SceneRV)
def _typical_scene(op: SceneRV, rv: Variable, rng: object, size: object, *parameters: Variable) -> Variable:
    return TypicalScene(op.distribution)(*parameters)
