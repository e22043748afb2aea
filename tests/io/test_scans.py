"""NIfTI files lie where ITK lays them, and so do the files that are written beside them."""

import nibabel
import numpy as np
import pytest
import SimpleITK as itk
from nibabel.affines import from_matvec
from scipy.spatial.transform import Rotation

from pmjump.io.scans import read_scan

SIDES = np.diag([1.0, 1.5, 2])
QFORM = from_matvec(SIDES, [5, 6, 7])
SFORMS = {
    "shifted": from_matvec(SIDES, [30, -20, 10]),
    "turned": from_matvec(Rotation.from_euler("xz", [0.3, 0.5]).as_matrix() @ SIDES),
    "scaled": from_matvec(1.2 * SIDES),
    "sheared": from_matvec(SIDES + 0.2 * np.eye(3, k=1)),
}
itk.ProcessObject_SetGlobalWarningDisplay(False)


def saved(path, sform, codes=(1, 2), unit="mm", shape=(4, 5, 6)):
    qform_code, sform_code = codes
    image = nibabel.Nifti1Image(np.random.default_rng(0).random(shape, np.float32), None)
    image.header.set_qform(QFORM, qform_code)
    image.header.set_sform(sform, sform_code)
    image.header.set_xyzt_units(unit)
    nibabel.save(image, path)
    return path


def world_in_itk(path):
    image = itk.ReadImage(path)
    lps = from_matvec(np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing(), image.GetOrigin())
    return np.diag([-1, -1, 1, 1]) @ lps


@pytest.mark.parametrize("sform", SFORMS)
@pytest.mark.parametrize("unit", ["mm", "micron", "meter", "unknown"])
def test_the_world_is_itks(sform, unit, tmp_path):
    for codes in [(0, 0), (1, 0), (1, 1), (1, 2), (1, 4), (2, 1), (2, 2), (0, 1), (0, 2)]:
        if sform == "sheared" and codes in [(0, 1), (0, 2)]:
            continue
        scan = read_scan(path := saved(tmp_path / "in.nii", SFORMS[sform], codes, unit))
        np.testing.assert_allclose(scan.world, world_in_itk(path), atol=1e-5 * scan.spacing.max(), err_msg=str(codes))
        scan.write_like(copy := tmp_path / "out.nii", scan.pixels)
        scan.write_displacement(field := tmp_path / "field.nii", np.zeros((3, 4, 5, 6)), scan)
        for written in (copy, field):
            np.testing.assert_array_equal(world_in_itk(written), world_in_itk(path))
        np.testing.assert_array_equal(nibabel.load(copy).affine, nibabel.load(path).affine)


@pytest.mark.parametrize("signs", [(-1, 1, 1), (1, -1, 1), (-1, -1, 1)])
@pytest.mark.parametrize("shape", [(4, 5, 6), (4, 5, 1)])
def test_forms_that_disagree_about_left_and_right_are_refused(signs, shape, tmp_path):
    with pytest.raises(ValueError, match="disagree about left and right"):
        read_scan(saved(tmp_path / "in.nii", from_matvec(SIDES * signs), shape=shape))


def test_a_slice_may_be_reversed_across_itself(tmp_path):
    scan = read_scan(saved(tmp_path / "in.nii", from_matvec(SIDES * (1, 1, -1)), shape=(4, 5, 1)))
    np.testing.assert_allclose(scan.affine, [[1, 0, 5], [0, 1.5, 6], [0, 0, 1]])


def test_labels_that_kept_only_the_sform_share_their_images_grid(tmp_path):
    image = nibabel.load(saved(tmp_path / "in.nii", SFORMS["shifted"]))
    for affine, is_shared in ((image.affine, True), (SFORMS["turned"], False)):
        nibabel.save(nibabel.Nifti1Image(image.get_fdata(), affine), tmp_path / "labels.nii")
        assert read_scan(tmp_path / "labels.nii").shares_grid(read_scan(tmp_path / "in.nii")) == is_shared
