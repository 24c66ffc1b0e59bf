"""The searches for a scale alone, so that value = scale * level."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from .flow import Array, Variable, each, if_any, loop
from .measures import NEGLIGIBLE, peak, squares, total
from .rounding import LOWEST_NEAREST, nearest, nearest_level, saturated_level
from .vectors import BIT, Vector, constant, maximum, select

_DESCENT_PASSES = 5


class Moments:
    """The weighted sums of value * level and level * level, whose ratio is the least-squares scale."""

    def __init__(self) -> None:
        self.cross, self.square = Variable(0.0), Variable(0.0)

    def add(self, weighted_value: Vector, weight: Vector, level: Vector) -> None:
        self.cross.add(weighted_value * level)
        self.square.add(weight * level * level)

    def scale(self) -> Vector:
        return select(self.square > 0, self.cross / self.square, 0)


class BestScale:
    """The scale that has explained the most of the values so far."""

    def __init__(self, scale: Vector, moments: Moments) -> None:
        self.scale, self._merit = Variable(scale), Variable(scale * moments.cross)

    def offer(self, moments: Moments) -> Vector:
        """Keep the trial in the lanes where it is better, and return those."""
        better = (moments.square > 0) & (moments.cross * moments.cross > self._merit * moments.square)
        scale = moments.cross / moments.square
        self.scale.set_where(better, scale)
        self._merit.set_where(better, scale * moments.cross)
        return better


@dataclass(frozen=True)
class SymmetricFit:
    """`gain` is that of the winning trial, and 0 for a negligible group."""

    scale: Vector
    gain: Vector


def symmetric_code(value: Vector, gain: Vector, reach: int) -> Vector:
    """The stored form of a fitted value's level, from 0 to 2 * reach - 1. Negligible groups store 0."""
    code = nearest_level(gain * value, -reach, reach - 1).to_integer() + reach
    return select(gain.bits().equals(0), 0, code)


def _nearby(level: int, tenths: int) -> list[float]:
    return [float(np.float32(level) + np.float32(0.1) * np.float32(i)) for i in range(-tenths, tenths + 1) if i]


def fit_symmetric(values: Array, weights: Array, reach: int, finite: bool = True) -> SymmetricFit:
    """Levels from -reach to reach - 1: try putting the peak at and around the lowest."""
    # Finite values times these gains are small, which makes the cheaper rounding exact.
    to_level = saturated_level if finite else nearest_level
    weighted_values = Array.of(values.length, lambda i: weights[i] * values[i])

    def measure(gains: Sequence[Vector]) -> list[Moments]:
        trials = [Moments() for _ in gains]
        for i in loop(values.length):
            for gain, moments in zip(gains, trials, strict=True):
                moments.add(weighted_values[i], weights[i], to_level(gain * values[i], -reach, reach - 1))
        return trials

    extreme = peak(values)
    best_gain = Variable(-reach / extreme)
    (first,) = measure([best_gain])
    best = BestScale(select(first.square.equals(0), 0, first.cross / first.square), first)
    for targets in each([-level for level in _nearby(reach, 9)], together=3):
        gains = [target / extreme for target in targets]
        for gain, moments in zip(gains, measure(gains), strict=True):
            best_gain.set_where(best.offer(moments), gain)
    negligible = abs(extreme) < NEGLIGIBLE
    # An infinite peak gives a gain of 0 or -0. Both give the same levels, so 0 is free to mark negligible groups.
    gain = select(best_gain.equals(0), -0.0, best_gain)
    return SymmetricFit(select(negligible, 0, best.scale), select(negligible, 0, gain))


def fit_by_descent(values: Array, reach: int, levels: Array) -> Vector:
    """Fill `levels`, from -reach to reach - 1, by rounding and then moving one at a time. Return the scale."""
    weights = squares(values)
    extreme = peak(values)
    negligible = abs(extreme) < NEGLIGIBLE
    gain = select(negligible, 0, -reach / extreme)
    moments = Moments()
    for i in loop(values.length):
        levels[i] = level = saturated_level(gain * values[i], -reach, reach - 1)
        moments.add(weights[i] * values[i], weights[i], level)
    _descend(values, weights, levels, moments, lambda value: nearest_level(value, -reach, reach - 1), unsigned=False)
    with if_any(negligible):
        for i in loop(values.length):
            levels[i] = select(negligible, -reach, levels[i])
    return select(negligible, 0, moments.scale())


def fit_unsigned(values: Array, weights: Array, top: int, levels: Array) -> Vector:
    """Fill `levels`, from 0 to top, for a block's group scales or minimums. Return their common scale."""
    largest = Variable(0.0)
    for i in loop(values.length):
        largest.set(maximum(largest, values[i]))

    def capped(value: Vector) -> Vector:
        return nearest_level(value, LOWEST_NEAREST, top)

    def error_of(gain: Vector, to_level: Callable[[Vector], Vector]) -> Vector:
        scale = 1 / gain

        def term(value: Vector, weight: Vector) -> Vector:
            miss = value - scale * to_level(gain * value)
            return weight * miss * miss

        return total(values.length, lambda i: term(values[i], weights[i]))

    best_gain = Variable(top / largest)
    best_error = Variable(error_of(best_gain, _as_byte))
    for (target,) in each(_nearby(top, 4)):
        gain = target / largest
        error = error_of(gain, capped)
        best_gain.set_where(error < best_error, gain)
        best_error.set_where(error < best_error, error)

    moments = Moments()
    for i in loop(values.length):
        level = capped(best_gain * values[i])
        levels[i] = _as_byte(level)
        moments.add(weights[i] * values[i], weights[i], level)
    _descend(values, weights, levels, moments, capped, unsigned=True)
    negligible = largest < NEGLIGIBLE
    for i in loop(values.length):
        levels[i] = select(negligible, 0, levels[i])
    return select(negligible, 0, moments.scale())


def _as_byte(value: Vector) -> Vector:
    """A group's scale can be negative. ggml keeps its level in an unsigned byte, and computes on with what wrapped."""
    return (nearest(value) & 0xFF).to_float()


def _descend(
    values: Array, weights: Array, levels: Array, moments: Moments, to_level: Callable[[Vector], Vector], unsigned: bool
) -> None:
    """Move each level to where the scale of all the others puts it, if that improves the fit."""
    # A lane that has settled stays settled, so it comes to no harm while the others go on.
    moving = Variable(constant(1, BIT))
    for _ in loop(_DESCENT_PASSES):
        with if_any(moving):
            moving.set(constant(0, BIT))
            for i in loop(values.length):
                value, weight, old = values[i], weights[i], levels[i]
                other_cross = moments.cross - weight * value * old
                other_square = moments.square - weight * old * old
                new = to_level(value * other_square / other_cross)
                cross = other_cross + weight * value * new
                square = other_square + weight * new * new
                allowed = (other_cross > 0) & ((other_square if unsigned else square) > 0) & ~new.equals(old)
                better = allowed & (cross * cross * moments.square > moments.cross * moments.cross * square)
                levels[i] = select(better, _as_byte(new) if unsigned else new, old)
                moments.cross.set_where(better, cross)
                moments.square.set_where(better, square)
                moving.set(moving | better)
