"""All that one draw of a chain leaves to the next, under the names that files hold.

The names are the stored format, and do not follow the code's. Changing one, or the order of the moves that arrays are
indexed by, needs a new `_VERSION`. A chain of another version keeps its draws and is tuned again. The rest of a block
is rebuilt whenever it runs.
"""

import ast
import json
import re
from collections.abc import Mapping
from types import SimpleNamespace

import numpy as np
from numpy.typing import NDArray

from pmjump.steppers.jump_diffusion.adapt.cell_tuning import CellTuner
from pmjump.steppers.jump_diffusion.adapt.tuning import Tuner
from pmjump.steppers.jump_diffusion.compile.point import Point
from pmjump.steppers.jump_diffusion.loop.state import History, Partition
from pmjump.steppers.jump_diffusion.sampler import ChainSampler
from pmjump.steppers.jump_diffusion.settings import Settings
from pmjump.steppers.resuming import Carried, Store

_VERSION = 2


def carried_state(sampler: ChainSampler) -> Carried:
    warm_up = sampler.warm_up
    replicas = sampler.replicas
    pace = warm_up.pace
    state: dict[str, tuple[object, str]] = {
        "version": (SimpleNamespace(version=_VERSION), "version"),
        "generator": (sampler, "rng"),
        "point": (sampler, "vector"),
        "before first draw": (sampler, "is_first"),
        "tuning": (sampler, "is_tuning"),
        "tuning steps": (warm_up, "steps"),
        "tuning steps in a draw": (warm_up, "steps_in_a_draw"),
        "tuning steps done": (warm_up, "done"),
        "summaries": (warm_up, "summaries"),
        "annealing": (warm_up, "anneals"),
        "first power": (warm_up, "first_power"),
        "replicas.points": (replicas, "points"),
        "replicas.powers": (replicas, "powers"),
        "replicas.log likelihoods": (replicas, "log_likelihoods"),
        "replicas.exchanging": (replicas, "is_ladder"),
        "replicas.scans": (replicas, "scans"),
        "replicas.rejections": (replicas, "rejections"),
        "replicas.cooling": (replicas, "is_cooling"),
        "pace.typical counts": (pace, "typical_counts"),
        "pace.work of a move": (pace, "work_of_a_move"),
        "pace.work of a turn": (pace, "work_of_a_turn"),
        "pace.relaxations": (pace, "relaxations"),
        "pace.work": (pace, "work"),
        "pace.turns": (pace, "turns"),
        "pace.moves": (pace, "moves"),
    }
    for number, tuner in enumerate(warm_up.tuners):
        state |= _within(f"block {number}", _block_state(tuner))
    for number, tempering in enumerate(sampler.temperings):
        state |= _within(f"block {number}", {"rungs": (tempering, "rungs"), "trip chances": (tempering, "chances")})
    return state


def is_current(store: Store, sampler: ChainSampler) -> bool:
    """Whether the state that it holds, if any, is of this version and has as many slots."""
    if not store.holds("state"):
        return True
    stored = store.load("state")
    return stored.get("version") == _VERSION and stored["point"].shape == sampler.vector.shape


def widened(variables: Mapping[str, NDArray], like: Point) -> dict[str, NDArray]:
    """With empty slots added to any scene that was stored with fewer."""
    return {
        name: value
        if value.size == np.size(like[name])
        else np.pad(value, (0, np.size(like[name]) - value.size), constant_values=np.nan)
        for name, value in variables.items()
    }


def _within(prefix: str, state: Carried) -> Carried:
    return {f"{prefix}.{name}": place for name, place in state.items()}


def _block_state(tuner: Tuner | CellTuner) -> Carried:
    chain = tuner.block.chain
    adaptation = chain.adaptation
    state: dict[str, tuple[object, str]] = {
        "cumulative odds": (chain.moves, "cumulative_odds"),
        "tuning": (adaptation, "is_tuning"),
        "searching": (adaptation, "is_searching"),
        "stops when full": (adaptation, "stops_when_full"),
        "work": (chain.effort, "work"),
        "moves": (chain.effort, "moves"),
        "overhead": (chain.effort, "overhead"),
        "runs": (chain.effort, "runs"),
    }
    if isinstance(tuner, CellTuner):
        return state | {
            "likely gaps": (chain.cells, "likely_gaps"),
            "birth density": (chain.cells, "birth_density"),
            "changes": (chain.cells, "changes"),
            "intensity": (chain.cells, "intensity"),
        }
    return {**state, **_proposal_state(tuner)}


def _proposal_state(tuner: Tuner) -> Carried:
    chain = tuner.block.chain
    moves = chain.moves
    adaptation = chain.adaptation
    state: dict[str, tuple[object, str]] = {
        "prior centre": (chain.space, "centre"),
        "prior spread": (chain.space, "spread"),
        "log step sizes": (moves, "log_steps"),
        "metric.feature": (moves.metric, "feature"),
        "metric.first knot": (moves.metric, "first_knot"),
        "metric.knot spacing": (moves.metric, "knot_spacing"),
        "metric.precision": (moves.metric, "precision"),
        "metric.dense": (moves.metric, "dense"),
        "pooled draws": (chain.pools, "draws"),
        "pool table": (chain.pools, "table"),
        "step updates": (adaptation, "step_updates"),
        "chosen": (adaptation, "chosen"),
        "accepted": (adaptation, "accepted"),
        "work by move": (adaptation, "work"),
        **_within("diffused", _history_state(adaptation.diffused)),
    }
    if tuner.block.program.is_scene:
        state |= {
            "peaks": (tuner.surveyor, "peaks"),
            "draws of newcomers": (tuner.surveyor, "newcomers"),
            "draws of rivals": (tuner.surveyor, "rivals"),
        }
        state |= _within("births", _partition_state(moves.births))
        state |= _within("splits", _partition_state(moves.splits))
        state |= _within("relocations", _partition_state(moves.relocations))
        state |= _within("born", _history_state(adaptation.born))
        state |= _within("split off", _history_state(adaptation.split_off))
    return state


def _history_state(history: History) -> Carried:
    return {"rows": (history, "rows"), "written": (history, "written")}


def _partition_state(partition: Partition) -> Carried:
    return {
        "centre": (partition, "centre"),
        "scale": (partition, "scale"),
        "axis": (partition, "axis"),
        "threshold": (partition, "threshold"),
        "left": (partition, "left"),
        "low": (partition, "low"),
        "high": (partition, "high"),
        "cumulative": (partition, "cumulative"),
        "log height": (partition, "log_height"),
    }


def describe_step(settings: Settings, guided_marks: list[str] | None, jumps: int) -> str:
    """What tells one run's step method from another's. An option that is added later leaves it as it is."""
    options = {name: value if isinstance(value, str) else float(value) for name, value in settings.chosen().items()}
    return json.dumps({"options": options, "births": guided_marks, "jumps": jumps})


def upgraded_description(stored: str) -> str:
    """A step's stored description, of any format, as `describe_step` gives it. Format 1 held Python's repr."""
    if not stored.startswith("(Settings("):
        return stored
    call, guided_marks, jumps = ast.parse(re.sub(r"np\.\w+\((.*?)\)", r"\1", stored), mode="eval").body.elts  # type: ignore[attr-defined]
    settings = Settings(**{keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords})
    return describe_step(settings, ast.literal_eval(guided_marks), ast.literal_eval(jumps))
