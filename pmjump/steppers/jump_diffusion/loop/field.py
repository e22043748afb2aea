"""The running total of a signal or image: a move touches only the points under its objects."""

import math

from pmjump.steppers._numba.jit import compiled
from pmjump.steppers._numba.struct import at
from pmjump.steppers.jump_diffusion.loop.calls import Pointer, add_scaled, call, clear, copy, dot, request
from pmjump.steppers.jump_diffusion.loop.neighbours import near
from pmjump.steppers.jump_diffusion.loop.state import DATA_WEIGHT, GROW_DESIGN, GROW_PATCHES, IMPOSSIBLE, Chain, Field

_SPAN = 4
# Objects whose terms are less alike than this do not move together.
_LEAST_LIKENESS = 0.02


@compiled
def _area(span: Pointer) -> int:
    return int(span[1] - span[0]) * int(span[3] - span[2])


@compiled
def _layer(field: Field, member: int, layer: int) -> Pointer:
    """An object's term (layer 0) or one of its derivatives."""
    return at(field.patches, field.patch_start[member] + _SPAN + layer * _area(at(field.grid.boxes, member)))


@compiled
def render(chain: Chain, member: int) -> bool:
    """Evaluate an object's patch; return whether it is finite."""
    field = chain.field
    while True:
        patch = at(field.patches, field.patch_start[member])
        room = field.patch_room[member]
        length = call(chain, field.term, at(chain.coordinates, member), patch, (0, 0), patch, room)
        if length <= room:
            break
        room = length + length // 2
        if field.patches_used + room > len(field.patches) and not request(chain, GROW_PATCHES, room):
            return False
        field.patch_start[member] = field.patches_used
        field.patch_room[member] = room
        field.patches_used += room
    if length == 0:
        return False
    copy(at(field.grid.boxes, member), patch, _SPAN)
    term = at(patch, _SPAN)
    return math.isfinite(dot(term, term, _area(patch)))


@compiled
def _stamp(target: Pointer, region: Pointer, factor: float, source: Pointer, span: Pointer) -> None:
    """Add `factor` times `source`, which covers `span`, to `target`, which covers `region`."""
    stride = int(region[3] - region[2])
    columns = int(span[3] - span[2])
    corner = int(span[0] - region[0]) * stride + int(span[2] - region[2])
    for row in range(int(span[1] - span[0])):
        add_scaled(at(target, corner + row * stride), factor, at(source, row * columns), columns)


@compiled
def _cover(field: Field, members: Pointer, size: int) -> None:
    region = at(field.region, 0)
    for position in range(size):
        span = at(field.grid.boxes, members[position])
        if _area(region) == 0:
            copy(region, span, _SPAN)
        elif _area(span) > 0:
            region[0], region[1] = min(region[0], span[0]), max(region[1], span[1])
            region[2], region[3] = min(region[2], span[2]), max(region[3], span[3])


@compiled
def _stamp_terms(field: Field, members: Pointer, size: int, sign: float) -> None:
    for position in range(size):
        member = members[position]
        _stamp(
            at(field.trial, 0),
            at(field.region, 0),
            sign,
            _layer(field, member, 0),
            at(field.grid.boxes, member),
        )


@compiled
def _respond(chain: Chain) -> float:
    """Evaluate the likelihood of the trial total; return how far it exceeds that of the present one."""
    field = chain.field
    region = at(field.region, 0)
    response = at(field.response, 0)
    rows = int(region[1] - region[0])
    columns = int(region[3] - region[2])
    call(chain, field.likelihood, at(field.trial, 0), region, (rows, columns), response, len(field.response))
    gain = 0.0
    for row in range(rows):
        new = at(response, row * columns)
        old = at(field.log_likelihood, int(region[0] + row) * field.columns + int(region[2]))
        for column in range(columns):
            value = new[column] if abs(new[column]) < -IMPOSSIBLE else IMPOSSIBLE
            new[column] = value
            gain += value - old[column]
    return gain


@compiled
def try_field(chain: Chain, members: Pointer, size: int) -> float:
    """The change in log likelihood if `members` replaced the lifted objects."""
    field = chain.field
    region = at(field.region, 0)
    clear(region, _SPAN)
    _cover(field, at(chain.lifted, 0), chain.lifted_size)
    _cover(field, members, size)
    if _area(region) == 0:
        return 0.0
    columns = int(region[3] - region[2])
    for row in range(int(region[1] - region[0])):
        start = int(region[0] + row) * field.columns + int(region[2])
        copy(at(field.trial, row * columns), at(field.total, start), columns)
    _stamp_terms(field, at(chain.lifted, 0), chain.lifted_size, -1.0)
    _stamp_terms(field, members, size, 1.0)
    return _respond(chain)


@compiled
def keep_trial(field: Field) -> None:
    region = at(field.region, 0)
    columns = int(region[3] - region[2])
    for row in range(int(region[1] - region[0])):
        start = int(region[0] + row) * field.columns + int(region[2])
        copy(at(field.total, start), at(field.trial, row * columns), columns)
        copy(at(field.log_likelihood, start), at(field.response, row * columns), columns)


@compiled
def rebuild_field(chain: Chain) -> float:
    """Add up the total afresh, which also sheds rounding error; return the log likelihood."""
    field = chain.field
    region = at(chain.field.region, 0)
    region[0] = 0
    region[1] = len(field.total) // field.columns
    region[2] = 0
    region[3] = field.columns
    clear(at(field.trial, 0), len(field.total))
    clear(at(field.log_likelihood, 0), len(field.total))
    _stamp_terms(field, at(chain.order, 0), chain.count, 1.0)
    log_likelihood = _respond(chain)
    keep_trial(field)
    return log_likelihood


@compiled
def differentiate_trial(chain: Chain, members: Pointer, size: int) -> None:
    """The gradient of the trial's log likelihood by `members`, and its Gauss-Newton curvature."""
    field = chain.field
    region = at(chain.field.region, 0)
    area = _area(region)
    unknowns = size * chain.free
    weight = chain.weights[DATA_WEIGHT]
    if (unknowns + 1) * area > len(field.design) and not request(chain, GROW_DESIGN, (unknowns + 1) * area):
        return
    slope = at(field.response, area)
    curvature = at(field.response, 2 * area)
    design = _layer(field, members[0], 1)
    weighted = at(field.design, unknowns * area)
    # The derivatives of one object that fills the region already lie as they are needed.
    if size > 1 or _area(at(field.grid.boxes, members[0])) != area:
        design = at(field.design, 0)
        clear(design, unknowns * area)
        for unknown in range(unknowns):
            member = members[unknown // chain.free]
            derivative = _layer(field, member, 1 + unknown % chain.free)
            _stamp(at(design, unknown * area), region, 1.0, derivative, at(field.grid.boxes, member))
    for unknown in range(unknowns):
        derivative = at(design, unknown * area)
        row = at(field.curvature, unknown)
        for point in range(area):
            weighted[point] = derivative[point] * (curvature[point] if curvature[point] > 0 else 0.0)
        field.gradient[unknown] = weight * dot(slope, derivative, area)
        for other in range(unknown + 1):
            row[other] = weight * dot(weighted, at(design, other * area), area)


@compiled
def measure_extent(chain: Chain, member: int) -> Pointer:
    """How far each coordinate must move to change the object's term by as much as the term itself."""
    field = chain.field
    area = _area(at(field.grid.boxes, member))
    term = _layer(field, member, 0)
    energy = dot(term, term, area)
    for coordinate in range(chain.free):
        derivative = _layer(field, member, 1 + coordinate)
        extent = math.sqrt(energy / dot(derivative, derivative, area))
        chain.extent[coordinate] = extent if 0 < extent < chain.spread[coordinate] else chain.spread[coordinate]
    return at(chain.extent, 0)


@compiled
def _likeness(field: Field, one: int, other: int) -> float:
    """The absolute cosine between two objects' terms."""
    first = at(field.grid.boxes, one)
    second = at(field.grid.boxes, other)
    left = max(first[2], second[2])
    columns = int(min(first[3], second[3]) - left)
    first_term = _layer(field, one, 0)
    second_term = _layer(field, other, 0)
    shared = 0.0
    for row in range(int(max(first[0], second[0])), int(min(first[1], second[1]))):
        first_start = int((row - first[0]) * (first[3] - first[2]) + left - first[2])
        second_start = int((row - second[0]) * (second[3] - second[2]) + left - second[2])
        shared += dot(at(first_term, first_start), at(second_term, second_start), columns)
    if shared == 0:
        return 0.0
    norms = math.sqrt(dot(first_term, first_term, _area(first))) * math.sqrt(
        dot(second_term, second_term, _area(second))
    )
    return abs(shared) / norms


@compiled
def most_alike(chain: Chain, focus: int, extra: Pointer, extra_size: int, wanted: int) -> int:
    """Put in `chain.partners` up to `wanted` objects most like `focus`, from the unlifted ones and `extra`."""
    field = chain.field
    found = at(chain.field.grid.found, 0)
    candidates = near(chain, field.grid, focus)
    for position in range(extra_size):
        found[candidates + position] = extra[position]
    candidates += extra_size
    for position in range(candidates):
        field.likeness[position] = 0.0 if found[position] == focus else _likeness(field, focus, found[position])
    for size in range(wanted):
        best = -1
        best_likeness = _LEAST_LIKENESS
        for position in range(candidates):
            if field.likeness[position] > best_likeness:
                best = position
                best_likeness = field.likeness[position]
        if best < 0:
            return size
        chain.partners[size] = found[best]
        field.likeness[best] = 0.0
    return wanted


@compiled
def still_partners(chain: Chain, focus: int, members: Pointer, size: int, wanted: int) -> bool:
    """Whether `most_alike` picks `members` in the proposed scene, as the reverse move needs it to."""
    if most_alike(chain, focus, members, size, wanted) != size:
        return False
    matches = 0
    for one in range(size):
        for other in range(size):
            matches += members[one] == chain.partners[other]
    return matches == size
