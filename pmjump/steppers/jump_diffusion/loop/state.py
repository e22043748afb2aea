"""Everything that the compiled loop knows about one scene, by role.

Objects are known by an id, which indexes the per-object arrays. An object's coordinates are its marks in
unconstrained space, the continuous ones first. All densities are with respect to those coordinates.
`codes` names the positions within arrays.
"""

import numpy as np

from pmjump.ops._numba.struct import IndexMatrix, Indices, Matrix, Struct, Vector


class Functions(Struct):
    """The addresses of what PyTensor compiled from the model, or 0 for what the model has no need of."""

    # From the point to `Target.dynamic`.
    prepare: int
    # From marks to coordinates.
    unconstrain: int
    # From coordinates to a row of `Scene.cache`.
    single: int
    pair: int
    # Of one object with all rows of a matrix, where there are no windows and no gradient.
    pairs_at_once: int
    whole: int
    whole_gradient: int
    # From a gradient by the marks to the gradient by the coordinates.
    coordinate_gradient: int
    # An object's patch, its derivatives, and the likelihood of a part of the signal.
    term: int
    term_gradient: int
    likelihood: int
    # If there is this, it gives the response with its derivatives, and the former need not.
    likelihood_gradient: int
    # What a collapsed sum, a lookup or a line of cells needs that belongs to no object.
    shared: int
    # The log density of `Births`.
    guide: int
    # Those of a `SplitMerge`.
    divide: int
    unite: int
    cut_between: int


class Target(Struct):
    """What the functions read besides objects, and how the density is tempered."""

    # Packs of the data, and of what follows from the model's other variables.
    static: Vector
    dynamic: Vector
    # Where the contents of `dynamic` start.
    constants_at: int
    powers: Vector


class Space(Struct):
    """One object's marks and coordinates."""

    width: int
    dimension: int
    continuous: int
    periodic: Indices
    is_logarithm: Indices
    # Of a mixture: the logarithm to which an object's term is proportional, if there is one.
    weight: int
    # Of each coordinate under the prior.
    centre: Vector
    spread: Vector


class Storage(Struct):
    """Where the scene stands in PyMC's point."""

    point: Vector
    offset: int
    is_scene: int
    capacity: int
    # The entries of the marks that the header summarises.
    watched: Indices


class BoxIndex(Struct):
    """Objects' boxes, hashed by the cell of their low corner. Axes before `first_axis` are unused."""

    first_axis: int
    boxes: Matrix
    cells: IndexMatrix
    heads: Indices
    following: Indices
    cell_size: Vector
    # The greatest extent of any box.
    reach: Vector


class Scene(Struct):
    """The present state. `order[:count]` are the ids in the scene, and `place` is the inverse of `order`."""

    count: int
    order: Indices
    place: Indices
    coordinates: Matrix
    cache: Matrix
    # Of the pair terms.
    windows: BoxIndex
    # The value of the terms that are not local.
    whole: float
    # Under `Target.powers`. The loop keeps it up to date, and works out the other two when it stops. The likelihood is
    # all that `DATA_POWER` heats, in the whole model.
    weighted_density: float
    log_density: float
    log_likelihood: float
    is_impossible: int


class Batch(Struct):
    """Scenes that share one list of objects. There are no `counts` for a scene on its own."""

    counts: Indices
    capacity: int
    # From one scene's table of its count's weights to the next; 0 if all have the same.
    table_stride: int
    # Working memory, which is zero between uses.
    changes: Indices


class Signal(Struct):
    """Objects' terms on one to three axes, and their running total."""

    kind: int
    # Boxes here are spans of indices. This one holds all points.
    frame: Vector
    total: Vector
    log_likelihood: Vector
    # An object's patch: its span, its term on that span, then the term's derivative by each coordinate.
    patches: Vector
    patches_used: int
    patch_start: Indices
    patch_room: Indices
    # Derivatives are left out until a move needs them, unless the move at hand says that it will.
    has_derivatives: Indices
    wants_derivatives: int
    # Whether the trial at hand will be differentiated.
    wants_slopes: int
    spans: BoxIndex
    # The last proposal: its span, the total there, and the likelihood's response.
    trial_span: Vector
    trial: Vector
    response: Vector
    # The trial's derivatives by the moving coordinates, and what the likelihood makes of them.
    design: Vector
    gradient: Vector
    curvature: Matrix


class Coefficients(Struct):
    """The normal distribution of the coefficients of some columns, given the data."""

    size: int
    columns: Indices
    mean: Vector
    covariance: Matrix


class Collapsed(Struct):
    """A sum that is linear in marks with normal priors, seen in normal noise.

    Column 0 is the data; then come those of the model's own linear variables, and then each id's. All are in units of
    the noise and of their coefficient's prior deviation.
    """

    # Where the linear marks stand in an object's row, and the linear variables in the point.
    marks: Indices
    variables: Indices
    # Of each column: where it starts in `Signal.patches`, its coefficient's prior, and when it was made.
    start: Indices
    prior_mean: Vector
    prior_deviation: Vector
    made_at: Indices
    # Another column of the same patch, or itself.
    twin: Indices
    clock: int
    # Inner products of columns, which hold if they are no older than both.
    products: Matrix
    products_made_at: IndexMatrix
    held: Coefficients
    trial: Coefficients
    updates: int
    # Of the scene as it was read.
    log_evidence: float
    # By id, where `Signal.has_derivatives`.
    extents: Matrix
    # Working memory.
    with_held: Vector
    regression: Vector
    own_coefficients: Vector
    design_with_held: Matrix


class Lookup(Struct):
    """Each point's nearest object and its distance, now and in the last proposal."""

    owner: Indices
    distance: Vector
    trial_owner: Indices
    trial_distance: Vector
    # The value of a point that no object reaches.
    default: float


class Tiles(Struct):
    """Cells around nearest objects. They use `Lookup`, whose trial is then in the order of `changed`, and the levels'
    part of `Cells`, whose sums are then each point's own."""

    # By id: the weight and score of its points, and its log evidence; now and in the last proposal.
    sums: Matrix
    trial_sums: Matrix
    # The points and the ids that the last proposal concerns.
    changed: Indices
    changed_size: int
    touched: Indices
    touched_size: int
    # Below any one point's.
    least_weight: float


class Cells(Struct):
    """Objects on a line that divide sorted points into cells, each of which has a normal likelihood of one level."""

    # Whether a point belongs to the nearest place, and not to the last one before it.
    is_nearest: int
    place_mark: int
    level_mark: int
    level_prior: int
    first_level_prior: int
    # Where the first level stands in the point, if it is a variable that is integrated out.
    first_level_at: int
    # Gap g lies between `ends[g]` and `ends[g + 1]`, and has g points before it.
    ends: Vector
    # For even steps along the line, the gap in which each starts.
    first_gaps: Indices
    steps_per_unit: float
    # From `Functions.shared`.
    sums: Vector
    # The sorted places, the first point of each cell, and each cell's log evidence.
    places: Vector
    edges: Indices
    evidence: Vector
    # The proposal: `new_places[:added]` replace `places[first:stop]`.
    first: int
    stop: int
    added: int
    new_places: Vector
    new_edges: Indices
    # Births: gaps listed in proportion to their chance, the density in each, and the changes that each has seen.
    likely_gaps: Indices
    birth_density: Vector
    changes: Vector
    # The range of a shift or of a pair's width, and the places that a unit of length is expected to hold.
    least_distance: float
    log_distance_range: float
    intensity: float
    # Working memory for redrawing a window.
    forward: Vector
    chances: Matrix


class Survey(Struct):
    """Objects to try in the present scene, as rows of coordinates, and what was found."""

    candidates: Matrix
    findings: Matrix
    # A climb starts from the first candidate, and leaves the peak there. If it `replaces` the object that it is most
    # like, that is left as the second. Then its gain, the log of the peak's volume, its extents, and draws from it.
    replaces: int
    gain: float
    log_volume: float
    extents: Vector
    draws: Matrix


class Gaussian(Struct):
    """A Newton step, and the Cholesky factor of the precision; its diagonal alone unless `is_dense`."""

    size: int
    is_dense: int
    newton: Vector
    factor: Matrix
    diagonal: Vector
    mean: Vector
    decrement: float
    log_determinant: float


class Proposal(Struct):
    """The move at hand: `removed` leave the scene and `added` enter it, which changes its density by `gain`."""

    removed: Indices
    removed_size: int
    added: Indices
    added_size: int
    gain: float
    # The entry of `Moves.log_steps` that it used.
    step: int
    # Of a rescaling, which changes all objects in place.
    rescaled: int
    log_scale: float
    displacement: Vector
    forward: Gaussian
    reverse: Gaussian


class Scored(Struct):
    """What the last call of `score` found, and for whom."""

    members: Indices
    size: int
    whole: float
    # The part of a signal's likelihood is in `Signal.gradient`.
    gradient: Vector
    mark_gradient: Matrix


class Metric(Struct):
    """Each coordinate's precision, tabulated on even steps of the coordinate `feature`."""

    feature: int
    first_knot: float
    knot_spacing: float
    precision: Matrix
    # Ordinary variables also have a full matrix, which is added.
    dense: Matrix


class Partition(Struct):
    """A density that is a constant multiple of a heavy-tailed base on each box of a binary partition."""

    centre: Vector
    scale: Vector
    axis: Indices
    threshold: Vector
    left: Indices
    low: Matrix
    high: Matrix
    cumulative: Vector
    log_height: Vector


class BirthMixture(Struct):
    """The shares of the three sources of newborn objects."""

    prior: float
    guide: float
    learned: float


class Moves(Struct):
    """How moves are chosen and made. Tuning sets much of it."""

    cumulative_odds: Vector
    jumps_per_sweep: float
    # Added to each move's log ratio: zero, except where `MoveCheck` shows that it would catch an error.
    ratio_errors: Vector
    metric: Metric
    log_steps: Vector
    is_adjusted: int
    largest_group: int
    tries: int
    refinements: int
    birth_mixture: BirthMixture
    births: Partition
    splits: Partition
    relocations: Partition
    cut_deviation: float
    jumps: IndexMatrix


class Pools(Struct):
    """Draws that Python made ahead, since compiled code cannot call PyMC's distributions."""

    draws: Vector
    table: IndexMatrix


class History(Struct):
    """The latest rows of what tuning learns from, in a ring."""

    rows: Matrix
    written: int


class Adaptation(Struct):
    is_tuning: int
    # Early in tuning, when the chain looks for the mode and need not be reversible.
    is_searching: int
    stops_when_full: int
    # While the chain stands in for a heated copy of itself, it learns nothing, counts nothing, and never stops.
    is_heated_copy: int
    target_acceptance: Vector
    step_updates: Vector
    # By move.
    chosen: Vector
    accepted: Vector
    work: Vector
    # Coordinates and gradients of diffusing objects; coordinates of those that came or went.
    diffused: History
    born: History
    split_off: History


class Tally(Struct):
    """By move."""

    proposed: Vector
    accepted: Vector
    # The sum of an odd function of the accepted log ratios. Detailed balance makes its mean zero.
    imbalance: Vector


class Effort(Struct):
    """A count of work, in about nanoseconds, which unlike a clock is the same in every run."""

    work: float
    moves: float
    # The part of the work that went to reading and writing the scene, and how often that was done.
    overhead: float
    runs: float


class Scratch(Struct):
    """Working memory, each array for one purpose. Nothing here outlives a move."""

    result: Vector
    excesses: Vector
    all_marks: Matrix
    whitened: Vector
    precision: Vector
    extent: Vector
    neighbours: Indices
    neighbour_weights: Vector
    likeness: Vector
    partners: Indices
    candidate: Indices
    refitted: Indices
    retyped: Indices
    shift: Vector
    offset_scale: Vector
    cut: Vector
    children: Matrix
    jump_inputs: Vector


class Chain(Struct):
    rng: np.random.Generator
    # The address of the Python function that answers a request.
    service: int
    status: int
    functions: Functions
    target: Target
    space: Space
    storage: Storage
    scene: Scene
    batch: Batch
    signal: Signal
    collapsed: Collapsed
    lookup: Lookup
    tiles: Tiles
    cells: Cells
    survey: Survey
    proposal: Proposal
    scored: Scored
    moves: Moves
    pools: Pools
    adaptation: Adaptation
    tally: Tally
    effort: Effort
    scratch: Scratch
