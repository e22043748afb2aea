"""The best peer on each brain set, after an affine stage by ANTs, on one thread.

uv run --no-project --with antspyx==0.6.3,dipy==1.12.1,simpleitk,imageio python -m benchmarks.anatomy_peers [SET...]
"""

import os
import sys
import time

os.environ |= {"ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS": "1", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

import ants
import numpy as np
import SimpleITK as itk
from dipy.align.imwarp import SymmetricDiffeomorphicRegistration
from dipy.align.metrics import CCMetric

from benchmarks.pairs import cases, score


def affine_stage(template, patient):
    found = ants.registration(ants.from_numpy(patient), ants.from_numpy(template), "Affine")
    transform = ants.read_transform(found["fwdtransforms"][0])
    origin, *others = (np.array(transform.apply_to_point(tuple(x))) for x in np.eye(patient.ndim + 1, patient.ndim, -1))
    return found["warpedmovout"].numpy(), np.transpose(others - origin), origin


def demons(moved, patient):
    fixed = itk.GetImageFromArray(patient)
    moving, field = itk.HistogramMatching(itk.GetImageFromArray(moved), fixed, 256, 7, True), None
    for shrink, iterations in ((4, 100), (2, 100), (1, 50)):
        pair = [
            itk.Shrink(itk.SmoothingRecursiveGaussian(x, shrink / 2), [shrink] * 2) if shrink > 1 else x
            for x in (fixed, moving)
        ]
        solver = itk.DiffeomorphicDemonsRegistrationFilter()
        solver.SetMaximumRMSError(0)
        solver.SetStandardDeviations(0.7)
        solver.SetNumberOfIterations(iterations)
        field = solver.Execute(*pair, *([] if field is None else [itk.Resample(field, pair[0])]))
    return itk.GetArrayFromImage(field)[..., ::-1]


def syn(moved, patient):
    solver = SymmetricDiffeomorphicRegistration(CCMetric(3, sigma_diff=2, radius=2), level_iters=[50, 25, 10])
    solver.verbosity = 0
    return solver.optimize(patient, moved).get_forward_field()


if __name__ == "__main__":
    for name in sys.argv[1:] or ("brain2d", "brain3d", "brain3d_128"):
        peer, rows = demons if name == "brain2d" else syn, []
        for case in cases(name):
            start = time.process_time()
            moved, matrix, origin = affine_stage(case.template[0], case.patient[0])
            field = peer(moved, case.patient[0])
            seconds = time.process_time() - start
            positions = (np.moveaxis(np.indices(moved.shape), 0, -1) + field) @ matrix.T + origin
            rows.append((score(case, np.moveaxis(positions, -1, 0)), seconds))
        print(name, peer.__name__, "Dice {:.3f}, {:.2f} CPU s".format(*np.mean(rows, axis=0)), flush=True)
