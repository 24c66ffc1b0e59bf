"""Sums, extremes and error weights of a run of values."""

from collections.abc import Callable

from .flow import Array, Index, Variable, loop
from .vectors import Vector, maximum, minimum

# A group whose magnitudes all lie below this gets a scale of zero.
NEGLIGIBLE = 1e-15


def total(length: int, term: Callable[[Index], Vector], start: float = 0.0) -> Vector:
    """Add the terms from first to last."""
    result = Variable(start)
    for i in loop(length, unroll=2):
        result.add(term(i))
    return result


def sum_of(values: Array) -> Vector:
    return total(values.length, lambda i: values[i])


def sum_of_squares(values: Array) -> Vector:
    return total(values.length, lambda i: values[i] * values[i])


def squares(values: Array) -> Array:
    return Array.of(values.length, lambda i: values[i] * values[i])


def peak(values: Array) -> Vector:
    """The first value of the largest magnitude, with its sign."""
    result, magnitude = Variable(0.0), Variable(0.0)
    for i in loop(values.length, unroll=4):
        result.set_where(abs(values[i]) > magnitude, values[i])
        magnitude.set(maximum(abs(values[i]), magnitude))
    return result


def extremes(values: Array) -> tuple[Vector, Vector]:
    low, high = Variable(values[0]), Variable(values[0])
    for i in loop(values.length, unroll=4):
        low.set(minimum(values[i], low))
        high.set(maximum(values[i], high))
    return low, high


def importance_weights(values: Array, importance: Array, variance: Vector) -> Array:
    """How much each value's error counts: more in important columns, and more for large values."""
    return Array.of(values.length, lambda i: importance[i] * (variance + values[i] * values[i]).sqrt())
