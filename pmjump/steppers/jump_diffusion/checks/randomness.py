"""Refusing a log density that is itself random."""

import pymc as pm
from pymc.pytensorf import find_rng_nodes


def require_exact_density(model: pm.Model) -> None:
    if find_rng_nodes([model.logp()]):
        raise ValueError(
            "The model's log density is random, as with pm.Minibatch, pm.Simulator, or a .dist() used as a parameter, "
            "and jumps need its exact value. Observe all of the data, and give every random variable a name."
        )
