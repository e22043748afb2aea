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
from pytensor.tensor import TensorLike
from pytensor.tensor.variable import TensorVariable

from pmjump.distributions.scene.batch import BatchPrior, sum_in_rows, sum_within
from pmjump.distributions.scene.building import batch_prior, single_prior
from pmjump.distributions.scene.interpreted import InterpretedFunction
from pmjump.distributions.scene.layout import Layout, Marked
from pmjump.distributions.scene.marks import GivenPrior
from pmjump.distributions.scene.normaliser import asking_model, refuse_free_pair_potentials, unnormalised_guard
from pmjump.distributions.scene.prior import ScenePrior
from pmjump.distributions.scene.python_rv import PythonRV
from pmjump.distributions.scene.recording import MarkAxes, record
from pmjump.distributions.scene.sorted_marks import SceneOrder
from pmjump.distributions.scene.sums import Summand, Window, count_objects, sum_objects, sum_pairs
from pmjump.distributions.scene.weights import sum_with_weights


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
        """The number of objects, in each scene of a batch."""
        objects = self.layout.objects(self)
        return self.prior.counts(objects) if isinstance(self.prior, BatchPrior) else count_objects(objects)

    @property
    def marks(self) -> Marked:
        """Each mark as a tensor with one row an object, in an order that the model must not depend on."""
        return self.layout.split(self.prior.as_seen(self.layout.objects(self)))

    def pack(self, **marks: ArrayLike) -> NDArray:
        """The scene's value with these objects, for `initvals` or a logp. Each mark has one row an object."""
        return _packed(self.prior, marks)

    def unpack(self, value: ArrayLike) -> Marked:
        """The marks of the objects in one value of the scene, with one row an object."""
        return self.layout.split(self.layout.unpack(np.asarray(value)))

    def sorted(self, by: str) -> Marked:
        """Each mark as a tensor with one row an object, in increasing order of the scalar mark `by`.

        A `pm.Deterministic` of one of them records it in that order, padded with NaN, or -1 if it is whole-numbered.
        """
        self._require_single("sorted")
        marks = self.marks
        key = getattr(marks, by)
        if key.ndim != 1:
            raise ValueError(f"Mark {by!r} is not a scalar, so objects cannot be sorted by it.")
        order = SceneOrder(self.prior.capacity)(key)
        return Marked({name: mark[order] for name, mark in marks.items()})

    def nearest(self, points: TensorLike, by: str) -> Marked:
        """Each mark of the object nearest to each point, which makes Voronoi cells. The scene must not be empty.

        The mark `by` is a number and `points` a vector, or it is a vector and `points` has one such row each.
        """
        self._require_single("nearest")
        marks = self.marks
        places = getattr(marks, by)
        points = pt.as_tensor(points)
        if not 1 <= points.ndim == places.ndim <= 2:
            wanted = "a vector of points" if places.ndim == 1 else "a matrix with one row a point"
            raise ValueError(f"Mark {by!r} has shape {places.type.shape[1:]}, so nearest needs {wanted}.")
        if places.ndim == 1:
            distances = abs(points[:, None] - places)
        else:
            # Axis by axis, which compiles to one pass over the points.
            points = pt.specify_shape(points, (None, places.type.shape[1]))
            axes = range(places.type.shape[1])
            distances = pt.add(*(pt.sqr(points[:, axis][:, None] - places[:, axis]) for axis in axes))
        index = pt.argmin(distances, axis=1)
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
        within: TensorLike | None = None,
    ) -> Variable:
        """Sum `function` over the objects. A batch gives a first axis of scenes.

        Parameters
        ----------
        function
            Receives, by name, the marks of one object and the coordinates in `over`.
        over
            One vector of coordinates for a signal, two (rows, then columns) for an image, or three for a volume.
        window
            Receives marks by name, and returns ``(low, high)``, or one such pair an axis. The object adds
            nothing outside, by definition, and a move then costs only what is inside. A likelihood's
            coordinates must be in increasing order.
        within
            For a batch whose data differ in length: the number of each point's scene, in increasing order. The result,
            and each coordinate in `over`, is then as long as this.
        """
        prior = self.prior
        objects = self.layout.objects(self)
        if isinstance(prior, BatchPrior):
            if within is not None:
                return sum_within(prior, objects, function, over or {}, window, within)
            return sum_in_rows(prior, objects, function, over or {}, window, self._example)
        if within is not None:
            raise ValueError("within= is for a batch of scenes. Give pj.Scene dims= or shape=.")
        add_up = partial(sum_objects, self.layout, objects, over=over, window=window, example=self._example)
        if prior.weights is None:
            return add_up(function)
        return sum_with_weights(self.layout, objects, prior.weights, function, add_up)

    def _example(self) -> NDArray:
        rng = np.random.default_rng(0)
        of_marks = self.prior.divide(self.parameters).of_marks
        return self.prior.marks.draw_rows(rng, 1, InterpretedFunction([], of_marks)(rng) if of_marks else [])[0]

    def _require_single(self, method: str) -> None:
        if isinstance(self.prior, BatchPrior):
            raise ValueError(
                f"A batch of scenes has no .{method}. Use .sum, .count or .marks, or one pj.Scene for each."
            )

    def sum_pairs(self, function: Summand, *, window: Window | None = None) -> Variable:
        """Sum the symmetric ``function(a, b)`` over unordered pairs of objects, whose marks are ``a.name``.

        With a `window`, as in `sum`, only pairs whose windows meet count.
        """
        self._require_single("sum_pairs")
        return sum_pairs(self.layout, self.prior.as_seen(self.layout.objects(self)), function, window)


class Scene(Distribution):
    r"""A variable number of objects, each with marks.

    The density of a list of :math:`k` objects is :math:`p(k) \prod_i f(x_i)`, with respect to the marks'
    own measures, and is normalised. An `interaction` multiplies it by :math:`\prod_{i<j} e^{g(x_i, x_j)}`,
    which leaves it unnormalised, so that only `Exchange` can move a free variable in that prior.

    The posterior holds ``NAME_count`` and, for each mark, ``NAME_MARK`` with NaN where there is no object.

    Parameters
    ----------
    name
        Name of the variable.
    count
        A distribution on the integers from 0, made with ``.dist()``.
    marks
        For each name, a proper distribution made with ``.dist()``, or a function that receives earlier
        marks by name and returns one. It may also ask for ``count``, or in a batch for its scene's number, by the
        name in `dims` or else as ``scene``.
    interaction
        ``g(a, b)``, the symmetric log interaction of two objects; ``-inf`` forbids the pair.
    interaction_window
        As `window` in `sum_pairs`: only objects whose windows meet interact.
    distinct
        A `pm.DiscreteUniform` mark that no two objects share. The prior stays normalised.
    weights
        A positive mark that the model and the results see divided by its sum. ``pm.Gamma.dist(a, 1)`` gives
        Dirichlet weights of concentration ``a``.
    max_count
        The number of slots. By default, what the count prior needs and ample room for data that overrule it. It is
        storage, not modelling: a chain that needs more after tuning stops with `SceneFullError`.
    dims
        The name of one of the model's coordinates, for a batch with a scene for each entry. Or, for each mark with axes
        of its own, their names; a batch's axis then goes under ``"count"``.
    shape
        The number of scenes in a batch.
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
        dims: str | Sequence[str] | MarkAxes | None = None,
        shape: int | Sequence[int] | None = None,
        observed: Mapping[str, ArrayLike] | None = None,
        **kwargs: Any,
    ) -> Variable:
        model = pm.modelcontext(None)
        axes = dict(dims or {}) if dims is None or isinstance(dims, Mapping) else {"count": dims}
        if "count" in axes or shape is not None:
            axis, kwargs["shape"] = _batch_axis(model, name, axes.get("count"), shape)
            kwargs["scene_mark"] = axis if "count" in axes and axis.isidentifier() else "scene"
            axes["count"] = axis
        scene = cls.dist(count, marks, **kwargs)
        prior = scene.prior
        if observed is not None:
            model.register_rv(scene, name, observed=pt.as_tensor(_packed(prior, observed)))
        else:
            model.register_rv(scene, name)
        scene.str_repr = types.MethodType(str_for_dist, scene)
        scene._repr_latex_ = types.MethodType(partial(str_for_dist, formatting="latex"), scene)
        record(model, name, scene, prior, axes)
        return scene

    @classmethod
    def dist(
        cls,
        count: Variable,
        marks: Mapping[str, GivenPrior],
        *,
        interaction: Summand | None = None,
        interaction_window: Window | None = None,
        distinct: str | None = None,
        weights: str | None = None,
        max_count: int | None = None,
        shape: int | None = None,
        scene_mark: str = "scene",
    ) -> SceneVariable:
        prior: ScenePrior
        if shape is None:
            prior, outside = single_prior(count, marks, interaction, interaction_window, distinct, weights, max_count)
        elif interaction or distinct or weights:
            raise ValueError("A batch of scenes takes none of interaction=, distinct= and weights=.")
        else:
            prior, outside = batch_prior(count, marks, shape, scene_mark, max_count)
        scene = SceneRV.create(prior, [pt.constant(prior.capacity), *outside])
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


def _batch_axis(
    model: pm.Model, name: str, dims: str | Sequence[str] | None, shape: int | Sequence[int] | None
) -> tuple[str, int]:
    """Its name and length."""
    axes = [f"{name}_scene"] if dims is None else [dims] if isinstance(dims, str) else list(dims)
    known = [len(model.coords.get(axis) or ()) for axis in axes if model.coords.get(axis) is not None]
    lengths = {*known, *([] if shape is None else np.ravel(shape).tolist())}
    if len(axes) != 1 or len(lengths) != 1 or np.size(shape or 0) != 1:
        raise ValueError(
            "A batch of scenes has one axis. Give dims= a name among the model's coords, or shape= a number."
        )
    [length] = lengths
    if not known:
        model.add_coord(axes[0], range(length))
    return axes[0], length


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


@_logprob.register(SceneRV)
def _log_density(
    op: SceneRV, values: Sequence[Variable], rng: object, size: object, *parameters: Variable, **_: Any
) -> Variable:
    density = op.distribution.log_density(values[0], parameters)
    if (model := asking_model()) is not None:
        for scene in (rv for rv in model.basic_RVs if rv.owner.op == op):
            refuse_free_pair_potentials(model, scene)
            if op.distribution.interaction:
                density += unnormalised_guard(model, scene, parameters)
    return density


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
