"""How strongly the points of an observed pattern repel each other: a Strauss process."""

import matplotlib.pyplot as plt
import pymc as pm
import pytensor.tensor as pt

import pmjump as pj


def strauss(rate, repulsion, observed=None):
    def interaction(a, b):
        return pt.switch((a.x - b.x) ** 2 + (a.y - b.y) ** 2 < 0.08**2, pt.log(repulsion), 0.0)

    marks = {"x": pm.Uniform.dist(0, 1), "y": pm.Uniform.dist(0, 1)}
    return pj.Scene("trees", pm.Poisson.dist(rate), marks, interaction=interaction, observed=observed)


with pm.Model():
    simulated = strauss(120, 0.3)
    pattern = simulated.unpack(pm.draw(simulated, random_seed=0))

with pm.Model():
    strauss(pm.Gamma("rate", 4, 0.03), pm.Uniform("repulsion", 0, 1), observed=pattern)
    idata = pm.sample(random_seed=0)

left, right = plt.subplots(1, 2, figsize=(8, 4), layout="constrained")[1]
left.scatter(pattern.x, pattern.y)
right.scatter(idata.posterior["rate"], idata.posterior["repulsion"], s=3)
right.set(xlabel="rate", ylabel="repulsion")
print(idata.posterior["repulsion"].quantile([0.05, 0.5, 0.95]).values)
