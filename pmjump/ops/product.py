"""A small matrix times a vector, without BLAS, which would wake its threads for every outline."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray

from pmjump.ops.kernel import GeneralisedOp, kernel


@kernel
def _product(matrix: NDArray, vector: NDArray) -> NDArray:
    rows, columns = matrix.shape
    result = np.empty(rows)
    for row in range(0, rows - 3, 4):
        first = second = third = fourth = 0.0
        one, two, three, four = matrix[row], matrix[row + 1], matrix[row + 2], matrix[row + 3]
        for column in range(columns):
            first += one[column] * vector[column]
            second += two[column] * vector[column]
            third += three[column] * vector[column]
            fourth += four[column] * vector[column]
        result[row], result[row + 1], result[row + 2], result[row + 3] = first, second, third, fourth
    for row in range(rows - rows % 4, rows):
        result[row] = 0.0
        for column in range(columns):
            result[row] += matrix[row, column] * vector[column]
    return result


class Product(GeneralisedOp):
    run = _product
    gufunc_signature = "(r,c),(c)->(r)"

    def pullback(self, inputs: list[Any], outputs: list[Any], cotangents: list[Any]) -> list[Any]:
        return [pt.outer(cotangents[0], inputs[1]), self(inputs[0].T, cotangents[0])]
