"""Run the entries and save their pictures for the manual: python -m gallery [NAME ...]"""

import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt

HERE = Path(__file__).parent

if __name__ == "__main__":
    plt.switch_backend("agg")
    for name in sys.argv[1:] or [path.stem for path in sorted(HERE.glob("[!_]*.py"))]:
        runpy.run_path(str(HERE / f"{name}.py"))
        (HERE.parent / "docs/gallery").mkdir(exist_ok=True)
        plt.savefig(HERE.parent / "docs/gallery" / f"{name}.png", dpi=60)
        plt.close("all")
