"""Scenes from a prior with an interaction, at proposed values of its free variables."""

from collections.abc import Sequence

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pytensor.graph.basic import Variable

from pmjump.distributions.scene.scene import SceneRV, SceneVariable, as_scene
from pmjump.ops.graphs import substitute
from pmjump.steppers.jump_diffusion.adapt.tuning import Tuner
from pmjump.steppers.jump_diffusion.block import Block
from pmjump.steppers.jump_diffusion.compile.model import SceneModel
from pmjump.steppers.jump_diffusion.compile.point import Point, PointLayout
from pmjump.steppers.jump_diffusion.compile.program import Program
from pmjump.steppers.jump_diffusion.compile.proposals import Proposals
from pmjump.steppers.jump_diffusion.loop.codes import BIRTH, DEATH, OUTSIDE_PRIOR
from pmjump.steppers.jump_diffusion.settings import Settings

_SETTINGS = Settings(diffusion="random_walk", births="prior", split_merge=False)
# A birth and a death renew an object at once, and a walk only slowly, so they are favoured by this much.
_JUMPS_OVER_USUAL = 6


def prior_program(model: pm.Model, scene: SceneVariable, values: Sequence[Variable], point: Point) -> Program:
    """Of the scene's prior alone. Its point holds `values`, and then the scene."""
    with pm.Model(model=None) as alone:
        stand_ins = {value: pm.Flat(f"value {n}", shape=np.shape(point[value.name])) for n, value in enumerate(values)}
        parameters = substitute(model.replace_rvs_by_values(scene.parameters), stand_ins)
        auxiliary = as_scene(alone.register_rv(SceneRV.create(scene.prior, parameters), scene.name))
    assert auxiliary is not None
    start = {one.name: point[value.name] for value, one in stand_ins.items()} | {
        scene.name: np.zeros(scene.prior.shape)
    }
    layout = PointLayout(alone.value_vars, start)
    return SceneModel(alone, auxiliary, start, Proposals(), False, []).program(layout, differentiate=False)


class AuxiliaryChain:
    def __init__(self, program: Program, variables: NDArray, scene: NDArray, rng: np.random.Generator) -> None:
        self.block = Block(program, _SETTINGS, np.concatenate([variables, scene]), rng)
        self.variables = self.block.point[: len(variables)]
        self.block.evaluate()
        # Its own generator, so that a restored chain has the same proposals.
        self.block.rng = np.random.default_rng(0)
        tuner = Tuner(self.block, _SETTINGS)
        self.block.rng = rng
        odds = tuner.odds.copy()
        odds[[BIRTH, DEATH]] *= _JUMPS_OVER_USUAL * (np.count_nonzero(self.block.count_probabilities()) > 1)
        tuner.keep_odds(odds)

    def log_normaliser_ratio(self, scene: NDArray, old: NDArray, new: NDArray, sweeps: int) -> float:
        """An estimate of log Z(old) / Z(new), from a scene that has run from this one under the new values."""
        block = self.block
        state = block.chain.scene
        block.value[:] = scene
        self.variables[:] = new
        block.evaluate()
        block.run(sweeps * (state.count + 4))
        at_new = state.log_density
        self.variables[:] = old
        try:
            block.evaluate()
        except ValueError:
            if block.chain.status != OUTSIDE_PRIOR:
                raise
            return -np.inf
        return -np.inf if state.is_impossible else state.log_density - at_new
