import numpy as np

import pmjump as pj
from pmjump.distributions.textures import log_ratios


def test_the_latest_image_is_never_forgotten_so_that_no_forked_chain_calls_a_network(monkeypatch):
    calls = []

    class Counted(pj.GivenTexture):
        def log_densities(self, image):
            calls.append(image.mean())
            return super().log_densities(image)

    monkeypatch.setattr(log_ratios, "_REMEMBERED_VALUES", 10)
    texture = log_ratios.CachedTexture(log_ratios.ClassTextures([Counted(), Counted()]))
    for image in np.random.default_rng(0).random((2, 8, 8)):
        calls.clear()
        texture.log_densities(image)
        made = len(calls)
        texture.class_evidence(image)
        texture.log_densities(image)
        assert len(calls) == made > 0
