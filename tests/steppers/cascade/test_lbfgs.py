"""The search's minimiser, on functions whose minima are known."""

import numpy as np
from scipy import optimize

from pmjump.steppers.cascade.lbfgs import minimise

STIFFNESS = np.geomspace(1, 1000, 20, dtype=np.float32)


def bowl(position):
    return 0.5 * float(STIFFNESS @ (position - 1) ** 2), -STIFFNESS * (position - 1)


def valley(position):
    return float(optimize.rosen(position)), -optimize.rosen_der(position)


def test_a_badly_scaled_bowl_takes_far_fewer_steps_than_steepest_descent():
    # Steepest descent would need about 3,500 for this accuracy.
    found = minimise(bowl, np.zeros(20, np.float32), 300, tolerance=0)
    np.testing.assert_allclose(found.position, 1, atol=1e-3)
    assert found.energy == bowl(found.position)[0]


def test_a_curved_valley_is_followed_to_its_end():
    found = minimise(valley, np.array([-1, -1], np.float32), 200, tolerance=0)
    np.testing.assert_allclose(found.position, 1, atol=1e-3)


def test_it_stops_at_its_budget_and_when_gains_die_away():
    start = np.zeros(20, np.float32)
    assert minimise(bowl, start, 15, tolerance=0).evaluations in (15, 16)
    stalled = minimise(bowl, start, 300, tolerance=0.002)
    assert stalled.evaluations < 40
    assert stalled.energy < 0.01 * bowl(start)[0]


def test_it_backs_away_from_where_the_density_is_zero():
    def walled(position):
        return (np.inf, np.full_like(position, np.nan)) if position.max() > 1.5 else bowl(position)

    assert minimise(walled, np.zeros(20, np.float32), 300, tolerance=0).energy < 1e-3
