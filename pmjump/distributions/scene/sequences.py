"""What open curves and tracks share: a padded sequence whose spare part continues it at random."""

import pytensor.tensor as pt
from pytensor.graph.basic import Variable


def redrawn(
    is_new: Variable, old: Variable, fresh: Variable, old_volumes: Variable | float, new_volumes: Variable | float
) -> tuple[Variable, Variable]:
    """For a jump that puts `fresh` innovations in place of the `old` where `is_new`: the draws that undo it, and its
    log Jacobian. The volumes are each entry's log Jacobian from its innovation to its place."""
    return pt.where(is_new[:, None], old, fresh), pt.where(is_new, new_volumes - old_volumes, 0).sum()
