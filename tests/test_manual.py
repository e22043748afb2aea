"""The notebooks and the manual's examples run, with few draws, and the public names are documented."""

import json
import re
import runpy
from contextlib import nullcontext
from itertools import filterfalse
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pmjump as pj
from tests.manual_settings import settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture
def quick(monkeypatch, tmp_path):
    sample = pm.sample
    few = {"tune": 30, "chains": 2, "cores": 1, "progressbar": False, "compute_convergence_checks": False}

    def briefly(draws=0, **options):
        return sample(draws, **options) if "callback" in options else sample(30, **options | few)

    monkeypatch.setattr(pm, "sample", briefly)
    monkeypatch.setenv("PMJUMP_QUICK", "1")
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    yield
    plt.close("all")


def is_whole(example):
    return example.startswith("import")


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
@pytest.mark.slow
def test_a_pages_examples_run(page, quick, capsys, monkeypatch):
    """Those that start with their imports are whole programs. The others run in a setting, within any model of it."""
    for example in filter(is_whole, examples(page)):
        exec(example, {"__name__": "example"})
        assert capsys.readouterr().out
    for example, setting in zip(filterfalse(is_whole, examples(page)), settings(page.name, monkeypatch), strict=True):
        names = {"np": np, "pm": pm, "pt": pt, "pj": pj} | setting()
        is_within = isinstance(names.get("model"), pm.Model) and "pm.Model()" not in example
        with names["model"] if is_within else nullcontext():
            exec(example, names)


@pytest.mark.exhaustive
@pytest.mark.parametrize("notebook", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_draws(notebook, quick):
    cells = [cell for cell in json.loads(notebook.read_text())["cells"] if cell["cell_type"] == "code"]
    exec("\n".join("".join(cell["source"]) for cell in cells), {"__name__": "notebook"})
    assert plt.get_fignums()


@pytest.mark.slow
@pytest.mark.parametrize("entry", sorted(ROOT.glob("gallery/[!_]*.py")), ids=lambda path: path.stem)
def test_a_gallery_entry_runs_and_draws(entry, quick, capsys):
    runpy.run_path(entry)
    assert plt.get_fignums() and capsys.readouterr().out
    assert f"{entry.stem}.png" in (ROOT / "docs/gallery.md").read_text()


def test_every_public_name_has_a_docstring_and_a_line_in_the_reference():
    reference = (ROOT / "docs/api.md").read_text()
    for name in set(pj.__all__) - {"__version__", "AIRCRAFT"}:
        assert vars(getattr(pj, name)).get("__doc__") or getattr(pj, name).__doc__, name
        assert f"`{name}`" in reference


def test_a_scene_prints_and_draws_as_one_variable():
    with pm.Model() as model:
        scene = pj.Scene("peaks", pm.Poisson.dist(pm.Exponential("rate", 1)), {"x": pm.Normal.dist()}, max_count=28)
        pm.Normal("y", scene.sum(lambda x: x), observed=0.0)
    assert "peaks ~ Scene[Poisson count; marks x; 28 slots]" in model.str_repr()
    edges = re.findall(r"(\w+) -> (\w+)", pm.model_to_graphviz(model).source)
    assert {("rate", "peaks"), ("peaks", "y"), ("peaks", "peaks_count")} <= set(edges)
