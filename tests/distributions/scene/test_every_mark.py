"""With no data, each of PyMC's distributions as a mark keeps its prior, or is refused by name."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pmjump as pj
from tests.exactness import LIMIT, worst_error

COVARIANCE = np.array([[1.0, 0.5], [0.5, 2.0]])
PATH = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])
START = {"init_dist": pm.Normal.dist(), "steps": 2}
REAL = {
    "AsymmetricLaplace": {"kappa": 2, "mu": 0, "b": 1},
    "Cauchy": {"alpha": 0, "beta": 1},
    "ExGaussian": {"mu": 0, "sigma": 1, "nu": 2},
    "Gumbel": {"mu": 0, "beta": 1},
    "Laplace": {"mu": 0, "b": 1},
    "Logistic": {},
    "Moyal": {},
    "Normal": {},
    "NormalMixture": {"w": [0.3, 0.7], "mu": [-1, 2]},
    "SkewNormal": {"alpha": 3},
    "SkewStudentT": {"a": 2, "b": 4},
    "StudentT": {"nu": 4},
    "VonMises": {"mu": 2, "kappa": 1},
}
BOUNDED = {
    "Beta": {"alpha": 0.3, "beta": 2},
    "ChiSquared": {"nu": 3},
    "Exponential": {"lam": 2},
    "Gamma": {"alpha": 0.5, "beta": 1},
    "HalfCauchy": {"beta": 1},
    "HalfNormal": {},
    "HalfStudentT": {"nu": 3},
    "Interpolated": {"x_points": np.arange(3.0), "pdf_points": np.array([1.0, 2, 1])},
    "InverseGamma": {"alpha": 3, "beta": 1},
    "Kumaraswamy": {"a": 2, "b": 3},
    "LogNormal": {},
    "LogitNormal": {},
    "Pareto": {"alpha": 3, "m": 1},
    "Rice": {"nu": 1, "sigma": 1},
    "Triangular": {"lower": 0, "upper": 2, "c": 0.5},
    "Truncated": {"dist": pm.Gamma.dist(2, 1), "lower": 1, "upper": 3},
    "TruncatedNormal": {"lower": 0.5},
    "Uniform": {},
    "Wald": {"mu": 1, "lam": 2},
    "Weibull": {"alpha": 2, "beta": 1},
}
WITH_ATOMS = {
    "Censored": {"dist": pm.Normal.dist(), "lower": -0.5, "upper": 1},
    "HurdleGamma": {"psi": 0.6, "alpha": 2, "beta": 1},
    "HurdleLogNormal": {"psi": 0.3},
}
DISCRETE = {
    "Bernoulli": {"p": 0.3},
    "BetaBinomial": {"alpha": 1, "beta": 2, "n": 5},
    "Binomial": {"n": 5, "p": 0.3},
    "Categorical": {"p": [0.2, 0.5, 0.3]},
    "DiracDelta": {"c": 3},
    "DirichletMultinomial": {"n": 4, "a": [1, 2, 3]},
    "DiscreteUniform": {"lower": -2, "upper": 3},
    "DiscreteWeibull": {"q": 0.6, "beta": 1},
    "Geometric": {"p": 0.4},
    "HurdleNegativeBinomial": {"psi": 0.6, "mu": 2, "alpha": 2},
    "HurdlePoisson": {"psi": 0.6, "mu": 2},
    "HyperGeometric": {"N": 10, "k": 4, "n": 3},
    "Multinomial": {"n": 4, "p": [0.2, 0.5, 0.3]},
    "NegativeBinomial": {"mu": 2, "alpha": 2},
    "OrderedLogistic": {"eta": 0, "cutpoints": [-1, 1]},
    "OrderedMultinomial": {"eta": 0, "cutpoints": [-1, 1], "n": 3},
    "OrderedProbit": {"eta": 0, "cutpoints": [-1, 1]},
    "Poisson": {"mu": 2},
    "ZeroInflatedBinomial": {"psi": 0.6, "n": 4, "p": 0.5},
    "ZeroInflatedNegativeBinomial": {"psi": 0.6, "mu": 2, "alpha": 2},
    "ZeroInflatedPoisson": {"psi": 0.6, "mu": 2},
}
VECTORS = {
    "AR": {"rho": [0.5], "sigma": 1, "init_dist": pm.Normal.dist(shape=1), "steps": 2},
    "CAR": {"mu": np.zeros(3), "W": PATH, "alpha": 0.5, "tau": 1},
    "Dirichlet": {"a": [0.5, 1, 2]},
    "EulerMaruyama": {"dt": 0.5, "sde_fn": lambda x, pull: (-pull * x, 1.0), "sde_pars": (0.5,), **START},
    "GARCH11": {"omega": 1, "alpha_1": 0.2, "beta_1": 0.3, "initial_vol": 1, "steps": 2},
    "GaussianRandomWalk": START,
    "Mixture": {"w": [0.3, 0.7], "comp_dists": [pm.Normal.dist(), pm.Laplace.dist(2, 1)]},
    "MvNormal": {"mu": [0, 1], "cov": COVARIANCE},
    "MvStudentT": {"nu": 4, "mu": [0, 1], "scale": COVARIANCE},
    "RandomWalk": {"innovation_dist": pm.Laplace.dist(0, 1), **START},
    "StickBreakingWeights": {"alpha": 2, "K": 2},
    "ZeroSumNormal": {"shape": 3},
}
MATRICES = {
    "KroneckerNormal": {"mu": np.zeros(4), "covs": [COVARIANCE, COVARIANCE]},
    "LKJCholeskyCov": {"n": 2, "eta": 2, "sd_dist": pm.HalfNormal.dist(shape=2), "compute_corr": False},
    "LKJCorr": {"n": 3, "eta": 2},
    "MatrixNormal": {"mu": np.zeros((2, 2)), "rowcov": COVARIANCE, "colcov": COVARIANCE},
    "MvGaussianRandomWalk": {
        "mu": np.zeros(2),
        "cov": COVARIANCE,
        "init_dist": pm.MvNormal.dist([0, 0], COVARIANCE),
        "steps": 1,
    },
    "MvStudentTRandomWalk": {
        "nu": 4,
        "mu": np.zeros(2),
        "scale": COVARIANCE,
        "init_dist": pm.MvNormal.dist([0, 0], COVARIANCE),
        "steps": 1,
    },
    "Wishart": {"nu": 4, "V": COVARIANCE},
}
GROUPS = dict(real=REAL, bounded=BOUNDED, atoms=WITH_ATOMS, discrete=DISCRETE, vectors=VECTORS, matrices=MATRICES)
REFUSED = {"Flat": {}, "HalfFlat": {}, "ICAR": {"W": PATH}}


def made(name, parameters):
    return getattr(pm, name).dist(**parameters)


@pytest.mark.parametrize(
    "group", [pytest.param(name, marks=[] if name == "atoms" else [pytest.mark.slow]) for name in GROUPS]
)
def test_marks_keep_their_priors(group):
    marks = {name: made(name, parameters) for name, parameters in GROUPS[group].items()}
    with pm.Model():
        pj.Scene("s", pm.Categorical.dist([0, 0.7, 0.3]), marks)
        posterior = pm.sample(
            3000, tune=300, chains=1, random_seed=0, quiet=True, compute_convergence_checks=False
        ).posterior
    assert worst_error(posterior["s_count"].values.T, 1.3) < LIMIT
    for name, rv in marks.items():
        direct = pm.draw(rv, 3000, random_seed=0, mode="FAST_COMPILE").reshape(3000, -1)
        cuts = np.quantile(direct, [0.2, 0.5, 0.8], axis=0, method="lower")
        below = (direct[:, None] <= cuts).reshape(3000, -1)
        drawn = (posterior[f"s_{name}"].values[0, :, 0].reshape(3000, 1, -1) <= cuts).reshape(3000, -1)
        assert worst_error(drawn, below.mean(axis=0), stats.sem(below) + 1e-3) < LIMIT, name


def test_moves_on_and_off_atoms_are_exact():
    with pm.Model() as model:
        scene = pj.Scene("s", pm.Categorical.dist([0.2, 0.4, 0.4]), {"x": made("Censored", WITH_ATOMS["Censored"])})
        pm.Normal("y", scene.sum(lambda x: x), 1, observed=0.7)
    check = pj.MoveCheck(
        model, per_object=lambda marks: {"at the low end": marks.x == -0.5, "at the high": marks.x == 1}
    )
    check.require("langevin", catches=0.2)
    check.require("birth", catches=0.2)


@pytest.mark.parametrize("births", ["learned", "prior"])
def test_a_simplex_with_small_concentrations(births):
    concentrations = np.array([0.02, 0.05, 0.03])
    with pm.Model():
        pj.Scene("s", pm.Categorical.dist([0, 0.7, 0.3]), {"x": pm.Dirichlet.dist(concentrations)})
        posterior = pm.sample(3000, tune=300, chains=1, random_seed=0, quiet=True, jump={"births": births}).posterior
    below = [posterior["s_x"].values[0, :, 0] < cut for cut in (1e-30, 1e-5)]
    chances = stats.beta(concentrations, 0.1 - concentrations).cdf([[1e-30], [1e-5]])
    assert worst_error(np.column_stack([posterior["s_count"][0], *below]), [1.3, *chances.flat]) < LIMIT


def test_a_simplex_that_floats_cannot_hold_is_refused():
    with pm.Model(), pytest.raises(ValueError, match="round to 0"):
        pj.Scene("s", pm.Poisson.dist(0.5), {"x": pm.Dirichlet.dist([1e-4] * 3)})
        pj.JumpDiffusion()


@pytest.mark.parametrize("name", REFUSED)
def test_marks_that_are_refused(name):
    with pytest.raises(ValueError, match="Mark 'x'"):
        pj.Scene.dist(pm.Poisson.dist(1), {"x": made(name, REFUSED[name])})
