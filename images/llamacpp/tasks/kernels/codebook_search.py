"""The search for a scale when levels come from the IQ4 types' sixteen unevenly spaced points."""

from collections.abc import Sequence
from itertools import pairwise

from .flow import Array, each, loop
from .measures import NEGLIGIBLE, peak
from .scale_search import BestScale, Moments
from .vectors import FLOAT, INTEGER, Vector, constant, minimum, select

_POINTS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_BOUNDARIES = tuple((below + above) / 2 for below, above in pairwise(_POINTS))
# Where the trials put the group's peak.
_TARGETS = tuple(range(_POINTS[0] - 7, _POINTS[0] + 8))


def _look_up(position: Vector, results: Sequence[Vector]) -> Vector:
    """The result that belongs to the nearest point. Ties and NaN go up."""

    def among(first: int, end: int) -> Vector:
        if end - first == 1:
            return results[first]
        middle = (first + end) // 2
        return select(position < _BOUNDARIES[middle - 1], among(first, middle), among(middle, end))

    return among(0, len(_POINTS))


def codebook_code(position: Vector) -> Vector:
    return _look_up(position, [constant(code, INTEGER) for code in range(len(_POINTS))])


def _point_and_next(position: Vector) -> tuple[Vector, Vector]:
    # Both travel in one integer, to be found by one look-up.
    pairs = pairwise((*_POINTS, _POINTS[-1]))
    both = _look_up(position, [constant((point + 128) << 8 | (above + 128), INTEGER) for point, above in pairs])
    return (both >> 8).to_float() - 128, (both & 0xFF).to_float() - 128


def fit_codebook(values: Array, weights: Array) -> Vector:
    """Return the group's scale.

    From the first trial to the last a value's position moves by a ninth of itself, less than the distance between the
    boundaries around it. So it only ever takes one of two points, whose terms are worked out once, and a trial costs
    one comparison instead of fifteen.
    """
    size = values.length
    extreme = peak(values)

    # The first guess has the opposite sign to the trials.
    first, first_gain = Moments(), 1 / (extreme / -_POINTS[0])
    for i in loop(size):
        point = _look_up(first_gain * values[i], [constant(point, FLOAT) for point in _POINTS])
        first.cross.add(weights[i] * point * values[i])
        first.square.add(weights[i] * point * point)
    best = BestScale(first.scale(), first)

    boundaries, cross_terms, square_terms = Array(size), Array(2 * size), Array(2 * size)
    outer_gains = _TARGETS[0] / extreme, _TARGETS[-1] / extreme
    for i in loop(size):
        value, weight = values[i], weights[i]
        points = _point_and_next(minimum(outer_gains[0] * value, outer_gains[1] * value))
        boundaries[i] = (points[0] + points[1]) * 0.5
        for side, point in enumerate(points):
            cross_terms.part(i, 2)[side] = weight * point * value
            square_terms.part(i, 2)[side] = weight * point * point

    for targets in each(_TARGETS, together=3):
        trials = [(target / extreme, Moments()) for target in targets]
        for i in loop(size):
            for gain, moments in trials:
                below = gain * values[i] < boundaries[i]
                moments.cross.add(select(below, *cross_terms.part(i, 2)))
                moments.square.add(select(below, *square_terms.part(i, 2)))
        for _, moments in trials:
            best.offer(moments)
    return select(abs(extreme) < NEGLIGIBLE, 0, best.scale)
