"""`sample_to_disk`: sampling that survives a crash."""

import json
from collections.abc import Collection, Mapping
from contextlib import ExitStack, closing, suppress
from numbers import Integral
from pathlib import Path

import arviz_base
import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import NDArray
from pymc.backends.arviz import coords_and_dims_for_inferencedata, find_constants, find_observations
from pymc.util import get_default_varnames

from pmjump.distributions.deformations.groups import action_of
from pmjump.distributions.scene.interpreted import InterpretedFunction
from pmjump.distributions.scene.results import without_empty_slots
from pmjump.distributions.scene.scene import as_scene, free_scenes
from pmjump.io.checkpoint import Checkpoint
from pmjump.steppers.cascade.step import Cascade
from pmjump.steppers.jump_diffusion.step import CompiledStep, JumpDiffusion
from pmjump.steppers.jump_diffusion.stored_state import upgraded_description
from pmjump.steppers.resuming import Draw

_PROBES = 3


def _scene_names(model: pm.Model) -> list[str]:
    return [scene.name for scene in free_scenes(model)]


def _claim(checkpoint: Checkpoint, about: Mapping[str, object], scenes: Collection[str]) -> None:
    """Refuse a folder that holds anything but this same run."""
    folder = checkpoint.folder
    if not checkpoint.holds("run"):
        if folder.exists() and any(not entry.name.startswith(".") for entry in folder.iterdir()):
            raise FileExistsError(f"{folder} holds other files. Name a new folder for the run.")
        checkpoint.save("run", {"about": json.dumps(about)})
    stored = json.loads(checkpoint.load("run")["about"].item())
    stored["step"] = upgraded_description(stored["step"])
    # Format 1 recorded the slots of scenes, which are storage.
    for name in scenes:
        stored["model or data"][0].pop(name, None)
    # The first folders of format 1 do not say all that later ones do.
    if changed := [name for name, value in about.items() if stored.get(name, value) != value]:
        raise FileExistsError(f"{folder} holds a run that differs in its {changed[0]}. Name a new folder.")


def _identity(model: pm.Model, start: Mapping[str, NDArray]) -> dict[str, object]:
    """The terms of the log density at a few points, which tell one model, and one data set, from another."""
    terms = InterpretedFunction(model.value_vars, [term.sum() for term in model.logp(sum=False)])

    def at(point: Mapping[str, NDArray]) -> list[str]:
        with np.errstate(all="ignore"):
            return [f"{term:.12g}" for term in terms(None, *(point[value.name] for value in model.value_vars))]

    # The start alone will not do: an empty scene shows neither its marks' priors nor what objects add.
    rng = np.random.default_rng(0)
    points = [dict(start) for _ in range(_PROBES)]
    for rv in model.free_RVs:
        name = model.rvs_to_values[rv].name
        if as_scene(rv) is not None:
            read = InterpretedFunction(model.value_vars, model.replace_rvs_by_values(rv.parameters))
            parameters = read(None, *(start[value.name] for value in model.value_vars))
        for point in points:
            if as_scene(rv) is not None:
                point[name] = rv.prior.occupied(rng, *parameters)
            else:
                point[name] = (start[name] + rng.normal(0, 0.1, start[name].shape)).astype(start[name].dtype)
    shapes = {name: list(np.shape(value)) for name, value in start.items() if name not in _scene_names(model)}
    return {"model or data": [shapes, at(start)], "priors, likelihood or data": list(map(at, points))}


def sample_to_disk(
    folder: str | Path,
    draws: int = 1000,
    *,
    tune: int = 1000,
    chains: int = 4,
    step: CompiledStep | Cascade | None = None,
    random_seed: int = 0,
    model: pm.Model | None = None,
) -> xr.DataTree:
    """Sample like `pm.sample`, saving every few seconds. The same call goes on from what `folder` holds.

    The draws are the same however often the run was stopped. Ctrl-C returns the draws so far, and a later call may ask
    for more. Chains take turns in this process.

    Parameters
    ----------
    step
        One `JumpDiffusion`, `Langevin` or `Cascade` for all of the model's variables; by default, the one that suits.

    Examples
    --------
    >>> with model:
    ...     idata = pj.sample_to_disk("run/", draws=100_000)
    """
    model = pm.modelcontext(model)
    if model.discrete_value_vars:
        names = [value.name for value in model.discrete_value_vars]
        raise ValueError(f"{names} are discrete, or missing counts. sample_to_disk cannot move them; pm.sample can.")
    if not isinstance(random_seed, Integral):
        raise TypeError(f"random_seed must be a whole number, so that a later call can repeat it, not {random_seed!r}.")
    step = step or (Cascade if any(map(action_of, model.free_RVs)) else JumpDiffusion)(model=model)
    if not isinstance(step, CompiledStep | Cascade) or set(step.vars) != set(model.value_vars):
        raise ValueError("sample_to_disk needs one of pmjump's step methods that takes all of the model's variables.")
    start = model.initial_point(random_seed=random_seed)
    checkpoint = Checkpoint(Path(folder))
    settings = {"step": step.description, "tune": int(tune), "chains": int(chains), "random_seed": int(random_seed)}
    _claim(checkpoint, settings | _identity(model, start), _scene_names(model))
    start = step.best if isinstance(step, Cascade) and step.searches and tune else start
    rows: list[tuple[Draw, ...]] = []
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        running = [
            stack.enter_context(
                closing(step.iterate(start, tune=tune, draws=draws, seed=seed, store=checkpoint.part(f"chain-{n}")))
            )
            for n, seed in enumerate(np.random.SeedSequence(random_seed).spawn(chains))
        ]
        rows.extend(row for index, row in enumerate(zip(*running, strict=True)) if index >= tune)
    if not rows:
        raise KeyboardInterrupt("Stopped in tuning, which is saved. The same call goes on from there.")
    # The folder may hold more draws than are asked for now.
    return _tree(model, list(zip(*rows[:draws], strict=True)))


def _tree(model: pm.Model, chains: list[tuple[Draw, ...]]) -> xr.DataTree:
    recorded = get_default_varnames(model.unobserved_value_vars, include_transformed=False)
    read = model.compile_fn(recorded, inputs=model.value_vars, on_unused_input="ignore")
    values = [[read(point) for point, _ in chain] for chain in chains]
    posterior = {v.name: np.array([[draw[n] for draw in chain] for chain in values]) for n, v in enumerate(recorded)}
    statistics = {name: np.array([[row[name] for _, row in chain] for chain in chains]) for name in chains[0][0][1]}
    coords, dims = coords_and_dims_for_inferencedata(model)
    groups = {"posterior": posterior, "sample_stats": statistics}
    groups |= {"observed_data": find_observations(model), "constant_data": find_constants(model)}
    tree = arviz_base.from_dict({name: group for name, group in groups.items() if group}, coords=coords, dims=dims)
    return without_empty_slots(tree, model)
