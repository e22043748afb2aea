"""Everything that the compiled loop knows about one scene.

Objects are known by an id, which indexes the per-object arrays. `order[:count]` are the ids in the
scene, and the rest are spare, for proposals. An object's `coordinates` are its marks in unconstrained
space, the `free` continuous ones first. All densities are with respect to those coordinates.

A piece is the address of a function that PyTensor compiled from the model, or 0 where there is none.
"""

import numpy as np

from pmjump.distributions.scene.jumps import LARGEST_GROUP
from pmjump.steppers._numba.struct import IndexMatrix, Indices, Matrix, Struct, Vector

# Stands for a log density of -inf in sums that must be undone, so that a chain can leave such a state.
IMPOSSIBLE = -1e100
CUT_SIZE = 2
SPARE_IDS = 2 * LARGEST_GROUP + 2

# A row of `Chain.facts`: these, then the marks, then the gradient of the weighted log density.
WEIGHTED = 0
PRIOR = 1
JACOBIAN = 2
BOX = 3
MARKS = 7
# Entries of `Chain.weights`, the powers to which parts of the density are raised.
PRIOR_WEIGHT, JACOBIAN_WEIGHT, DATA_WEIGHT = range(3)
# What the loop asks of Python.
GROW_DYNAMIC, GROW_PATCHES, GROW_DESIGN, REFILL = range(4)
# Why the loop stopped.
FINISHED, FULL, OUTSIDE_PRIOR, FAILED = range(4)
# Moves. A user's jump and its reverse follow as CUSTOM, CUSTOM + 1, and so on.
LANGEVIN, GROUP_LANGEVIN, WALK, NUDGE, RETYPE, BIRTH, DEATH, SPLIT, MERGE, CUSTOM = range(10)
# Entries of `Chain.log_steps`: one for each diffusion above, then one for each coordinate's nudge.
FIRST_NUDGE_STEP = NUDGE
# Pools of draws made in Python. The auxiliary draws of users' jumps follow.
PRIOR_POOL, GUIDE_POOL, FIRST_CUSTOM_POOL = range(3)


class Grid(Struct):
    """Boxes (low, high, low, high), hashed by the cell of their low corner."""

    boxes: Matrix
    cells: IndexMatrix
    heads: Indices
    following: Indices
    found: Indices
    cell_size: Vector
    reach: Vector


class Field(Struct):
    """A running total over a signal or image, under a likelihood that acts point by point."""

    term: int
    likelihood: int
    columns: int
    total: Vector
    log_likelihood: Vector
    # An object's patch: its span, its term on that span, then the term's derivative by each coordinate.
    patches: Vector
    patches_used: int
    patch_start: Indices
    patch_room: Indices
    grid: Grid
    # The last proposal: its span, the total there, and the likelihood's value, slope and curvature.
    region: Vector
    trial: Vector
    response: Vector
    design: Vector
    gradient: Vector
    curvature: Matrix
    likeness: Vector


class Gaussian(Struct):
    """A Newton step, and the Cholesky factor of the precision; its diagonal alone unless `dense`."""

    size: int
    dense: int
    newton: Vector
    factor: Matrix
    diagonal: Vector
    mean: Vector
    decrement: float
    log_determinant: float


class Metric(Struct):
    """Each coordinate's precision, tabulated on even steps of the coordinate `feature`."""

    feature: int
    first_knot: float
    knot_spacing: float
    precision: Matrix


class Tree(Struct):
    """A density that is a constant multiple of a heavy-tailed base on each box of a partition."""

    centre: Vector
    scale: Vector
    axis: Indices
    threshold: Vector
    left: Indices
    low: Matrix
    high: Matrix
    cumulative: Vector
    log_height: Vector


class Log(Struct):
    """The latest rows of what tuning learns from."""

    rows: Matrix
    written: int


class Chain(Struct):
    rng: np.random.Generator
    service: int
    status: int

    prepare: int
    unconstrain: int
    single: int
    pull: int
    pair: int
    whole: int
    whole_gradient: int
    guide: int
    divide: int
    unite: int
    seam: int
    static: Vector
    dynamic: Vector
    # Where the constant and then the table of log p(count) stand in `dynamic`.
    constant_at: int

    point: Vector
    offset: int
    is_scene: int
    capacity: int
    width: int
    dimension: int
    free: int
    periodic: Indices
    additive: Indices
    centre: Vector
    spread: Vector
    watched: Indices

    count: int
    order: Indices
    place: Indices
    coordinates: Matrix
    facts: Matrix
    grid: Grid
    field: Field
    weights: Vector
    whole_now: float
    weighted_density: float
    log_density: float
    log_data: float
    impossible: int

    # The proposal: `lifted` leave the scene and `added` enter it, which changes its density by `gain`.
    lifted: Indices
    lifted_size: int
    added: Indices
    added_size: int
    gain: float
    scored: Indices
    scored_size: int
    whole_trial: float
    gradient: Vector
    mark_gradient: Matrix
    objects: Matrix
    output: Vector
    trial_ids: Indices
    partners: Indices
    displacement: Vector
    whitened: Vector
    extent: Vector
    forward: Gaussian
    reverse: Gaussian

    cumulative_odds: Vector
    # Added to each move's log ratio: zero, except where a test makes the ratio wrong.
    log_bias: Vector
    metric: Metric
    log_steps: Vector
    adjusted: int
    largest_group: int
    jumps_per_sweep: float
    tries: int
    refinements: int
    prior_share: float
    guide_share: float
    tree_share: float
    births: Tree
    splits: Tree
    pool: Vector
    # A row a pool: start, width, rows, rows used, whether it depends on other variables.
    pools: IndexMatrix
    # A row a direction of a user's jump: piece, objects taken, objects given.
    custom: IndexMatrix

    tuning: int
    searching: int
    stop_when_full: int
    tuned_step: int
    step_targets: Vector
    step_updates: Vector
    standing: Log
    born: Log
    split_off: Log
    proposed: Vector
    accepted: Vector
