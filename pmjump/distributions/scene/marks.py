"""The joint distribution of one object's marks."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike, NDArray
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.abstract import MeasurableOp
from pymc.pytensorf import find_rng_nodes
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors
from pytensor.graph.utils import MissingInputError
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.type import TensorType
from scipy.special import softmax

from pmjump.distributions.scene.interpreted import InterpretedFunction
from pmjump.distributions.scene.layout import Layout
from pmjump.distributions.scene.mark_prior import MarkPrior, MarkPriors
from pmjump.ops.graphs import Formula, dependents, substitute

type GivenPrior = Variable | Callable[..., Variable]
# From a generator, a number of draws, those of the earlier marks, and the values of outside variables.
type _DrawMark = Callable[[np.random.Generator, int, Sequence[NDArray], Sequence[NDArray]], ArrayLike]


def named_arguments(function: Callable[..., object], available: Sequence[str], role: str) -> list[str]:
    """The names in `available` that `function` asks for."""
    parameters = inspect.signature(function).parameters.values()
    for parameter in parameters:
        if parameter.kind is parameter.VAR_KEYWORD:
            return list(available)
        if parameter.name not in available and parameter.default is parameter.empty:
            raise ValueError(
                f"{role} asks for {parameter.name!r}, which is not among {list(available)}. "
                "Name its arguments after the marks and coordinates that it uses."
            )
    return [parameter.name for parameter in parameters if parameter.name in available]


def call_by_name[T](function: Callable[..., T], values: Mapping[str, Variable], role: str) -> T:
    return function(**{name: values[name] for name in named_arguments(function, list(values), role)})


def model_variables() -> set[Variable]:
    model = pm.Model.get_context(error_if_none=False)
    return set() if model is None else set(model.basic_RVs)


def require_distribution(candidate: object, role: str) -> None:
    if not (isinstance(candidate, Variable) and isinstance(candidate.owner_op, MeasurableOp)):
        raise TypeError(f"{role} must be a PyMC distribution such as pm.Poisson.dist(3), not {candidate!r}.")
    if candidate in model_variables():
        raise ValueError(f"{role} is the model variable {candidate.name!r}. Create it with .dist() and no name.")


def total_log_density(distribution: Variable, value: Variable) -> Variable:
    """`pm.logp`, summed. PyMC's own for `Interpolated` calls SciPy, which compiled code cannot."""
    node = distribution.owner
    if not isinstance(node.op, pm.Interpolated):
        return pm.logp(distribution, value).sum()
    points, heights = (parameter.ravel() for parameter in node.op.dist_params(node)[:2])
    right = pt.clip(pt.searchsorted(points, value), 1, points.shape[0] - 1)
    share = (value - points[right - 1]) / (points[right] - points[right - 1])
    height = heights[right - 1] + share * (heights[right] - heights[right - 1])
    return pt.switch((share >= 0) & (share <= 1), pt.log(height), -np.inf).sum()


def outside_variables(outputs: Sequence[Variable]) -> list[Variable]:
    """The model's random variables and data that `outputs` depend on."""
    registered = model_variables()
    return [
        variable
        for variable in ancestors(outputs, blockers=registered)
        if variable in registered or (isinstance(variable, SharedVariable) and isinstance(variable.type, TensorType))
    ]


def static_shape(distribution: Variable, name: str) -> tuple[int, ...]:
    shape = distribution.type.shape
    if None in shape:
        try:
            [shape] = pm.pytensorf.constant_fold([distribution.shape])
        except pm.exceptions.NotConstantValueError:
            raise ValueError(f"The shape of mark {name!r} is not fixed. Give its distribution shape=.") from None
    return tuple(int(length) for length in shape)


@dataclass(frozen=True, eq=False)
class Marks:
    """Each mark's distribution, given the marks before it and outside variables."""

    layout: Layout
    formula: Formula

    @classmethod
    def trace(cls, marks: Mapping[str, GivenPrior], count: Variable | None = None) -> tuple["Marks", list[Variable]]:
        """Return the marks, and the outside variables that they depend on, of which `count` may be one."""
        offered = {} if count is None else {"count": count}
        layout = Layout(())
        values: dict[str, Variable] = {}
        earlier: dict[Variable, Variable] = {}
        distributions = []
        for name, given in marks.items():
            role = f"The distribution of mark {name!r}"
            if not (isinstance(name, str) and name.isidentifier()):
                raise ValueError(f"A mark's name must be a Python identifier, and {name!r} is not.")
            original = call_by_name(given, values | offered, role) if callable(given) else given
            require_distribution(original, role)
            # One distribution object may serve two marks; each then needs a generator of its own.
            distribution = _with_own_generators(original, earlier)
            shape = static_shape(distribution, name)
            layout = layout.with_column(name, shape, original.dtype)
            values[name] = pt.tensor(name, dtype=original.dtype, shape=shape)
            earlier[original] = values[name]
            distributions.append(distribution)
        outside = [*outside_variables(distributions), *({count} & set(ancestors(distributions)))]
        formula, outside = Formula.enclose(list(values.values()), distributions, outside)
        return cls(layout, formula), outside

    def priors(self, outside: Sequence[Variable]) -> MarkPriors:
        """Each mark's prior, given what stands for the outside variables."""
        formula = self.formula
        zeros = [pt.zeros(earlier.type.shape, earlier.dtype) for earlier in formula.arguments]
        dependent = dependents(formula.outputs, formula.arguments)
        named = zip(self.layout.names, formula(zeros, outside), formula.outputs, strict=True)
        return {name: MarkPrior(bound, prior in dependent) for name, bound, prior in named}

    def log_density(self, values: Mapping[str, Variable], outside: Sequence[Variable]) -> Variable:
        """The joint log density at one object's `values`."""
        # Derived on the stand-ins, where no random variable of the model can be mistaken for a mark's own.
        density = sum(
            total_log_density(distribution, value)
            for distribution, value in zip(self.formula.outputs, self.formula.arguments, strict=True)
        )
        formula = Formula(self.formula.arguments, self.formula.captured, (density,))
        return formula([values[name] for name in self.layout.names], outside)[0]

    def draw(
        self,
        rng: np.random.Generator,
        size: int,
        outside: Sequence[NDArray],
        given: Mapping[str, NDArray] | None = None,
    ) -> dict[str, NDArray]:
        """`size` draws of every mark, where those in `given` are drawn already."""
        drawn: dict[str, NDArray] = {}
        for position, column in enumerate(self.layout.columns):
            if given and column.name in given:
                values: ArrayLike = given[column.name]
            else:
                try:
                    values = self._samplers[position](rng, size, list(drawn.values()), outside) if size else np.empty(0)
                except ValueError as error:
                    reason = str(error).splitlines()[0]
                    raise ValueError(f"The prior of mark {column.name!r} has invalid parameters: {reason}") from error
                except NotImplementedError as error:
                    raise ValueError(
                        f"Mark {column.name!r} has a prior that births cannot be drawn from. Give it a proper one."
                    ) from error
            drawn[column.name] = np.reshape(values, (size, *column.shape)).astype(column.dtype)
        return drawn

    def draw_rows(self, rng: np.random.Generator, size: int, outside: Sequence[NDArray]) -> NDArray:
        return self.layout.join(self.draw(rng, size, outside))

    @cached_property
    def _samplers(self) -> list[_DrawMark]:
        arguments = self.formula.arguments
        captured = self.formula.captured
        return [_mark_sampler(rv, arguments[:position], captured) for position, rv in enumerate(self.formula.outputs)]

    def __getstate__(self) -> dict[str, object]:
        return {"layout": self.layout, "formula": self.formula}


def _with_own_generators(distribution: Variable, earlier: dict[Variable, Variable]) -> Variable:
    blockers = model_variables() | (earlier.keys() - {distribution})
    upstream = set(ancestors([distribution], blockers=blockers))
    replacements = {parent: value for parent, value in earlier.items() if parent in upstream - {distribution}}
    replacements |= {rng: pt.random.shared_rng(seed=None) for rng in find_rng_nodes([distribution]) if rng in upstream}
    return substitute([distribution], replacements)[0]


def _mark_sampler(distribution: Variable, earlier: Sequence[Variable], captured: Sequence[Variable]) -> _DrawMark:
    """Draws in batches where the distribution allows it."""
    size = pt.lscalar("size")
    batches = [pt.tensor(dtype=value.dtype, shape=(None, *value.type.shape)) for value in earlier]
    batched = None
    if isinstance(distribution.owner.op, pm.Dirichlet):
        return _dirichlet_sampler(distribution, earlier, batches, captured)
    if distribution not in dependents([distribution], earlier):
        # Some, such as LKJCorr, cannot take a symbolic size.
        with suppress(MissingInputError):
            batched = change_dist_size(distribution, size, expand=True)
    elif isinstance(distribution.owner.op, RandomVariable):
        # Symbolic distributions do not vectorise reliably.
        batched = vectorize_graph(distribution, dict(zip(earlier, batches, strict=True)))
    if batched is None:
        one = InterpretedFunction([*earlier, *captured], [distribution])
        return lambda rng, count, drawn, outside: [one(rng, *(x[n] for x in drawn), *outside)[0] for n in range(count)]
    many = InterpretedFunction([size, *batches, *captured], [batched])
    return lambda rng, count, drawn, outside: many(rng, count, *drawn, *outside)[0]


def _dirichlet_sampler(
    distribution: Variable, earlier: Sequence[Variable], batches: Sequence[Variable], captured: Sequence[Variable]
) -> _DrawMark:
    """By logarithms. With small concentrations, NumPy rounds shares below 1e-16 to 0, where no birth can start."""
    [concentrations] = distribution.owner.op.dist_params(distribution.owner)
    batched = vectorize_graph(concentrations, dict(zip(earlier, batches, strict=True))) if earlier else concentrations
    read = InterpretedFunction([*batches, *captured], [batched])
    shape = static_shape(distribution, "Dirichlet")

    def draw(rng: np.random.Generator, count: int, drawn: Sequence[NDArray], outside: Sequence[NDArray]) -> NDArray:
        alphas = np.broadcast_to(read(None, *drawn, *outside)[0], (count, *shape))
        if not (alphas > 0).all():
            raise ValueError("concentrations must be positive")
        return softmax(np.log(rng.gamma(alphas + 1)) - rng.standard_exponential(alphas.shape) / alphas, axis=-1)

    return draw
