"""Writing a Matplotlib figure."""

import warnings
from pathlib import Path

from matplotlib.figure import Figure


def write_figure(path: Path, figure: Figure) -> None:
    with warnings.catch_warnings():
        # A file's name in the title may have letters that the font lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(path, format="png", dpi=100)
