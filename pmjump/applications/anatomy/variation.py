"""`Variation`: how much patients differ from the template."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Variation:
    """The prior standard deviations of `register`'s groups. Lengths are in the patient's voxels.

    Attributes
    ----------
    translation
        As a share of the image's size, about the shift that brings the centroids together.
    rotation, scaling, shear
        In radians, log factors and slopes.
    local, reach, smoothing
        The `sigma`, `reach` and `smoothing` of the `LaplacianField`. Without `local`, the default for 2-D or 3-D.
    """

    translation: float = 0.125
    rotation: float = 0.4
    scaling: float = 0.3
    shear: float = 0.1
    local: float | None = None
    reach: float = 19.0
    smoothing: float = 0.55

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not 0 < value < float("inf"):
                raise ValueError(f"The variation's {name} must be a positive number, not {value}.")

    def resolved(self, ndim: int) -> "Variation":
        """With the default `local` for this many axes filled in."""
        return replace(self, local=self.local or {2: 2.4, 3: 0.9}[ndim])
