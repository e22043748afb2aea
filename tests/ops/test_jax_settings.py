"""JAX's settings stay the user's."""

import subprocess
import sys

import jax
import numpy as np
import pytest

from pmjump.ops import jax_cache

PROGRAM = """
import jax, numpy as np, pymc as pm, pytensor.tensor as pt, pmjump as pj
before = dict(jax.config.values)
with pm.Model() as model:
    scene = pj.Scene("s", pm.Poisson.dist(3), {"x": pm.Normal.dist(pm.Normal("middle"), 2)}, max_count=20)
    pm.Deterministic("squares", scene.sum(lambda x: x**2))
    draws = pm.sample(5, tune=5, chains=1, backend="jax", random_seed=0, quiet=True).posterior
assert dict(jax.config.values) == before
np.testing.assert_allclose(draws["squares"], (draws["s_x"] ** 2).sum("slot"), rtol=1e-12)

x = pt.dscalar()
assert (x + 1e-12).eval({x: 1.0}, mode="JAX") > 1
assert dict(jax.config.values) == before

# Samplers that lower a graph themselves count on PyTensor's switch.
from pymc.sampling.jax import get_jaxified_graph
assert get_jaxified_graph([x], [pt.exp(x)])(1.0)[0].dtype == "float64"
"""


def test_sampling_has_double_precision_and_leaves_the_process_as_it_was():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)


@pytest.mark.filterwarnings("error")
def test_a_damaged_entry_is_compiled_again_and_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(jax_cache, "_SHORTEST_CACHED_SECONDS", 0.0)
    monkeypatch.setattr(jax_cache, "_FOLDER", tmp_path)

    def run():
        with jax_cache.disk_cache:
            return jax.jit(lambda x: 2 * x)(np.float32(3))

    run()
    [entry] = tmp_path.glob("*-cache")
    entry.write_bytes(entry.read_bytes()[:50])
    assert run() == 6
    assert entry.stat().st_size > 50
    assert jax.config.jax_compilation_cache_dir is None
