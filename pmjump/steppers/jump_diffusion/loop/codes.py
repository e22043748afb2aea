"""The names of the positions and codes that Python and the compiled loop agree on."""

from pmjump.distributions.scene.jumps import LARGEST_GROUP

# Stands for a log density of -inf in sums that must be undone, so that a chain can leave such a state.
IMPOSSIBLE = -1e100
# Ids beyond the capacity, for the objects that a move builds before it is judged.
SPARE_IDS = 2 * LARGEST_GROUP + 2
NOBODY = -1
# In floats. An inner product takes half the time if its vectors start on one.
CACHE_LINE = 8

# A box is a low and a high end on each axis. One with fewer axes has the last of them.
PLANE, ROW, COLUMN, AXES = range(4)
BOX_SIZE = 2 * AXES

# A row of `Scene.cache`: the object's own log density under `Target.powers`, its log prior with the Jacobian, the log
# Jacobian, and its box; then its marks; then the gradient of the first by its continuous coordinates.
WEIGHTED, PRIOR, JACOBIAN, BOX = range(4)
MARKS = BOX + BOX_SIZE

# The result of a function of pairs or of the whole scene, and of a user's jump.
VALUE, GRADIENT = range(2)
LOG_CORRECTION, NEW_COORDINATES = range(2)
# The layers of an object's patch, and of the likelihood's response to a signal.
TERM, FIRST_DERIVATIVE = range(2)
LOG_LIKELIHOOD, SLOPE, CURVATURE, RESPONSES = range(4)

# How objects' terms become a likelihood: not at all, as a sum that is judged point by point, as a sum whose linear
# marks are integrated out, or by each point taking the value of its nearest object, which may be integrated out too.
NO_TERMS, POINTWISE, COLLAPSED, LOOKUP, TILED = range(5)
# The distance of a point that an object cannot own.
OUT_OF_REACH = 1e100
# The prior of a cell's level, which has two parameters: mean and deviation, low and high, or the value twice.
NORMAL_LEVEL, UNIFORM_LEVEL, GIVEN_LEVEL = range(3)
# The result of `Functions.shared` for cells, before the running sums: the log likelihood with every level at the
# centre, that centre, and the parameters of the levels' prior and of the first level's.
AT_CENTRE, CENTRE, LEVEL_PRIOR = range(3)
FIRST_LEVEL_PRIOR = LEVEL_PRIOR + 2
RUNNING_SUMS = FIRST_LEVEL_PRIOR + 2

# The start of `Target.dynamic`, after its header: the terms without the scene, and then two tables by count.
CONSTANT_PRIOR, CONSTANT_LIKELIHOOD, COUNT_TABLES = range(3)

# Entries of `Target.powers`, to which parts of the density are raised.
PRIOR_POWER, JACOBIAN_POWER, DATA_POWER, POWERS = range(4)

# What Python asks of the loop.
MAKE_MOVES, SURVEY, CLIMB = range(3)
# Columns of `Survey.findings`.
GAIN_OF_ADDING, GAIN_OF_REPLACING, REPLACED, FINDINGS = range(4)
# What the loop asks of Python.
GROW_DYNAMIC, GROW_PATCHES, GROW_DESIGN, REFILL = range(4)
# Why the loop stopped.
FINISHED, FULL, OUTSIDE_PRIOR, FAILED = range(4)

# Moves. A user's jump and its reverse follow as CUSTOM, CUSTOM + 1, and so on.
LANGEVIN, GROUP_LANGEVIN, WALK, NUDGE, RESCALE, RETYPE, RELOCATE, BIRTH, DEATH, SPLIT, MERGE, CUSTOM = range(12)
# Entries of `Moves.log_steps`: one for each diffusion above, then one for each coordinate's nudge.
FIRST_NUDGE_STEP = NUDGE
NO_STEP = -1
# Columns of `Moves.jumps`, which has a row for each direction of a user's jump.
FUNCTION, TAKES, GIVES, AMONG_NEIGHBOURS, JUMP_COLUMNS = range(5)

# Rows of `Pools.table`. The auxiliary draws of users' jumps follow.
PRIOR_POOL, GUIDE_POOL, FIRST_CUSTOM_POOL = range(3)
# Its columns. A pool that follows other variables is thrown away whenever they may have changed.
START, WIDTH, ROWS, USED, FOLLOWS_POINT, POOL_COLUMNS = range(6)
