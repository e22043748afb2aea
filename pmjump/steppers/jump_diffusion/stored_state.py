"""All that one draw of a chain leaves to the next, under the names that files hold.

The names are the stored format, and do not follow the code's. Changing one, or the order of the moves that arrays are
indexed by, needs a new format and a step in `upgraded`. The rest of a block is rebuilt whenever it runs.
"""

import ast
import json
import re
from collections.abc import Mapping

from numpy.typing import NDArray

from pmjump.steppers.jump_diffusion.adapt.tuning import Tuner
from pmjump.steppers.jump_diffusion.loop.state import History, Partition
from pmjump.steppers.jump_diffusion.sampler import ChainSampler
from pmjump.steppers.jump_diffusion.settings import Settings
from pmjump.steppers.resuming import Carried


def carried_state(sampler: ChainSampler) -> Carried:
    state: dict[str, tuple[object, str]] = {
        "generator": (sampler, "rng"),
        "point": (sampler, "vector"),
        "before first draw": (sampler, "is_first"),
        "tuning": (sampler, "is_tuning"),
    }
    for number, tuner in enumerate(sampler.tuners):
        state |= _within(f"block {number}", _block_state(tuner))
    for number, tempering in enumerate(sampler.temperings):
        state |= _within(f"block {number}", {"rungs": (tempering, "rungs"), "trip chances": (tempering, "chances")})
    return state


def _within(prefix: str, state: Carried) -> Carried:
    return {f"{prefix}.{name}": place for name, place in state.items()}


def _block_state(tuner: Tuner) -> Carried:
    chain = tuner.block.chain
    moves = chain.moves
    adaptation = chain.adaptation
    state: dict[str, tuple[object, str]] = {
        "prior centre": (chain.space, "centre"),
        "prior spread": (chain.space, "spread"),
        "cumulative odds": (moves, "cumulative_odds"),
        "log step sizes": (moves, "log_steps"),
        "metric.feature": (moves.metric, "feature"),
        "metric.first knot": (moves.metric, "first_knot"),
        "metric.knot spacing": (moves.metric, "knot_spacing"),
        "metric.precision": (moves.metric, "precision"),
        "pooled draws": (chain.pools, "draws"),
        "pool table": (chain.pools, "table"),
        "tuning": (adaptation, "is_tuning"),
        "searching": (adaptation, "is_searching"),
        "stops when full": (adaptation, "stops_when_full"),
        "step updates": (adaptation, "step_updates"),
        "tuning draws done": (tuner, "done"),
        "headers": (tuner, "headers"),
        "typical count": (tuner, "typical_count"),
        "proposed": (tuner, "proposed"),
        "accepted": (tuner, "accepted"),
        "moves in a draw": (tuner, "moves"),
        **_within("diffused", _history_state(adaptation.diffused)),
    }
    if tuner.block.program.is_scene:
        state |= _within("births", _partition_state(moves.births))
        state |= _within("splits", _partition_state(moves.splits))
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


_CHAIN_IN_FORMAT_1 = {
    "0.rng": "generator",
    "0.point": "point",
    "sampler.is_first": "before first draw",
    "sampler.is_tuning": "tuning",
    "done": "done",
}
# Names that are not listed only had underscores for spaces.
_BLOCK_IN_FORMAT_1 = {
    "centre": "prior centre",
    "spread": "prior spread",
    "log_steps": "log step sizes",
    "pool": "pooled draws",
    "pools": "pool table",
    "stop_when_full": "stops when full",
    "standing.rows": "diffused.rows",
    "standing.written": "diffused.written",
    "tuner.done": "tuning draws done",
    "tuner.history": "headers",
    "tuner.typical_count": "typical count",
    "tuner.moves": "moves in a draw",
    "tempering.rungs": "rungs",
    "tempering.chances": "trip chances",
}


def upgraded(stored: Mapping[str, NDArray]) -> Mapping[str, NDArray]:
    """A chain's stored state, of any format, under today's names."""
    if "sampler.is_first" not in stored:
        return stored
    state = {new: stored[old] for old, new in _CHAIN_IN_FORMAT_1.items()}
    for key, value in stored.items():
        number, _, name = key.partition(".")
        if name == "tuner.tally":
            state[f"block {number}.proposed"], state[f"block {number}.accepted"] = value
        elif number.isdigit():
            state[f"block {number}.{_BLOCK_IN_FORMAT_1.get(name, name.replace('_', ' '))}"] = value
    return state


def upgraded_description(stored: str) -> str:
    """A step's stored description, of any format, as `describe_step` gives it. Format 1 held Python's repr."""
    if not stored.startswith("(Settings("):
        return stored
    call, guided_marks, jumps = ast.parse(re.sub(r"np\.\w+\((.*?)\)", r"\1", stored), mode="eval").body.elts  # type: ignore[attr-defined]
    settings = Settings(**{keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords})
    return describe_step(settings, ast.literal_eval(guided_marks), ast.literal_eval(jumps))
