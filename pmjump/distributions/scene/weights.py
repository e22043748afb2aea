"""A positive mark that the model and the results see divided by its sum over the objects."""

from collections.abc import Callable

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorLike

from pmjump.distributions.scene.layout import Layout
from pmjump.distributions.scene.marks import call_by_name, named_arguments
from pmjump.distributions.scene.sums import Summand, sum_objects
from pmjump.ops.linearity import is_linear

_ROLE = "The summed function"


def total_weight(layout: Layout, objects: Variable, weights: str) -> Variable:
    """Never 0, so that an empty scene's sums are."""
    return pt.maximum(sum_objects(layout, objects, lambda **marks: marks[weights]), np.finfo(float).tiny)


def normalised(layout: Layout, objects: Variable, weights: str) -> Variable:
    column = layout.columns[layout.names.index(weights)].start
    return objects[:, column].set(objects[:, column] / objects[:, column].sum())


def sum_with_weights(
    layout: Layout, objects: Variable, weights: str, function: Summand, add_up: Callable[[Summand], Variable]
) -> Variable:
    """A function that is proportional to the weight is divided after it is summed, which keeps moves local."""
    total = total_weight(layout, objects, weights)
    is_proportional = False

    def term(**values: Variable) -> TensorLike:
        nonlocal is_proportional
        if weights in named_arguments(function, list(values), _ROLE):
            result = pt.as_tensor(call_by_name(function, values, _ROLE))
            is_proportional = is_linear([result], [values[weights]], allow_offset=False)
        return call_by_name(function, values if is_proportional else values | {weights: values[weights] / total}, _ROLE)

    summed = add_up(term)
    return summed / total if is_proportional else summed
