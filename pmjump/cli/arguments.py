"""The command line's options."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path

from pmjump import __version__

_TEXTURES = ("network", "independent", "pseudolikelihood", "gaussian", "given")


def _at_least[T: (int, float)](kind: type[T], least: float, wanted: str) -> Callable[[str], T]:
    def number(text: str) -> T:
        if not least <= kind(text) < math.inf:
            raise argparse.ArgumentTypeError(f"must be {wanted}, not {text}")
        return kind(text)

    return number


_natural = _at_least(int, 0, "0 or more")
_several = _at_least(int, 2, "2 or more")
_positive = _at_least(float, math.ulp(0), "a positive number")


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="pmjump", description="Counts, shapes, maps and tracks, with error bars.")
    top.add_argument("--version", action="version", version=f"pmjump {__version__}")
    commands = top.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> Callable[..., object]:
        add = commands.add_parser(name, help=summary, description=summary).add_argument
        add("--seed", type=_natural, default=0, help="the same seed gives the same results (default 0)")
        if name in ("train", "segment", "trace"):
            add("--channel", type=_natural, help="use only this channel, counted from 0")
            add("--plane", type=_natural, help="the plane of a stack to use, counted from 0")
        if name in ("train", "segment", "trace", "register"):
            add(
                "--device",
                choices=("cpu", "gpu", "jax"),
                help="where networks, outlines and registration run; jax is any device that JAX finds",
            )
        if name in ("segment", "trace", "register"):
            add(
                "--workers",
                type=_at_least(int, 1, "1 or more"),
                metavar="N",
                help="processes, of one core each; by default as many as there are cores",
            )
            add("--scheduler", metavar="ADDRESS", help="use the workers of this Dask scheduler instead")
        if name != "demo":
            add("--overwrite", action="store_true", help="replace files that would otherwise be kept")
        if name in ("train", "segment"):
            add("--pixel-size", type=_positive, metavar="UM", help="in micrometres; by default, what the file states")
        return add

    add = command("demo", "segment a simulated micrograph and a photograph of coins")
    add("--out", type=Path, default=Path("pmjump-demo"), metavar="DIR", help="default: pmjump-demo")

    add = command("train", "fit a model to labelled images")
    add("folder", type=Path, metavar="FOLDER", help="images NAME.*, each with its labels NAME_labels.*")
    add("--out", type=Path, required=True, metavar="MODEL", help="the model file to write")
    add("--texture", choices=_TEXTURES, default="network", help="default: network; 'given' reads maps NAME_prob.*")
    add("--membranes", action="store_true", help="learn membranes from masks NAME_membranes.*, for pmjump trace")
    add("--steps", type=_several, help="gradient steps of the network")

    add = command("segment", "find the objects in images")
    add("images", type=Path, nargs="+", metavar="IMAGE", help="image files, or folders of them")
    add("--out", type=Path, required=True, metavar="DIR", help="the folder for the results")
    add("--model", type=Path, help="from pmjump train; without one, objects must stand out by brightness")
    add("--diameter", type=_positive, metavar="PIXELS", help="of a typical object")
    add("--draws", type=_several, help="draws in each of the four chains")
    add("--tile", type=_at_least(int, 64, "64 or more"), metavar="PIXELS", help="the side of a tile; chosen by default")
    add("--animate", action="store_true", help="also write NAME_chain.gif")

    add = command("trace", "find the centre lines of membranes")
    add("images", type=Path, nargs="+", metavar="IMAGE", help="image files, or folders of them")
    add("--out", type=Path, required=True, metavar="DIR", help="the folder for the results")
    add("--model", type=Path, required=True, help="from pmjump train --membranes")

    add = command("register", "carry a template and its labels onto patients, in 2-D or 3-D")
    add("template", type=Path, metavar="TEMPLATE", help="a NIfTI scan or a picture")
    add("patients", type=Path, nargs="+", metavar="PATIENT", help="with several, each gets a folder of its own")
    add("--out", type=Path, required=True, metavar="DIR", help="the folder for the results")
    add("--labels", type=Path, metavar="FILE", help="the template's label image")
    add("--draws", type=_natural, metavar="N", help="in each of four chains; 0 gives the best estimate alone")
    add("--landmarks", type=Path, metavar="CSV", help="the template's points: columns row, column or i, j, k")
    add("--patient-landmarks", type=Path, metavar="CSV", help="the patient's points that match those, as data")
    add("--mask", type=Path, metavar="FILE", help="nonzero on the patient's pixels that are to be matched")
    several = {"type": Path, "action": "append", "default": []}
    add("--with-channel", **several, nargs=2, metavar=("TEMPLATE", "PATIENT"), help="one more channel, such as T2")
    add("--stratum", **several, nargs="+", metavar="FILE", help="another template to choose from, and its labels")
    add("--ignore-origin", action="store_true", help="accept images that lie apart in space")

    add = command("track", "detect and follow targets in an array's snapshots")
    add("file", type=Path, metavar="FILE.npz", help="with y (steps, snapshots, elements), element_xy and dt_s")
    add("--out", type=Path, required=True, metavar="DIR", help="the folder for the results")
    add("--draws", type=_several, help="draws in each of the four chains")
    add("--speed", type=_positive, default=0.01, help="typical change of u or v in a second (default 0.01)")
    add(
        "--dynamic-range",
        type=_positive,
        metavar="DB",
        help="sources this far below the total are calibration errors (default 27)",
    )
    add("--mesh", **several, metavar="FILE", help="a type of target to recognise in the file's images")
    return top
