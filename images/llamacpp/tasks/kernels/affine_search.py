"""The search for a scale and a minimum, so that value = scale * level + minimum with levels from 0 up."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .flow import Array, Variable, each, loop
from .measures import extremes, total
from .rounding import nearest_level, saturated_level
from .vectors import Vector, select


@dataclass(frozen=True)
class Sweep:
    """The trials: each stretches the group's range over the top level plus an offset."""

    first_offset: float
    stride: float
    trials: int
    absolute_error: bool = False
    level: Callable[[Vector, int, int], Vector] = nearest_level

    def spans(self, top: int) -> list[float]:
        offsets = np.float32(self.first_offset) + np.float32(self.stride) * np.arange(self.trials, dtype=np.float32)
        return [float(span) for span in offsets + np.float32(top)]


IMPORTANCE_SWEEP = Sweep(-0.9, 0.05, 37, level=saturated_level)


@dataclass(frozen=True)
class AffineFit:
    """`gain` and `origin` are those of the winning trial: cheaper to keep than its levels, which follow from them."""

    scale: Vector
    minimum: Vector
    gain: Vector
    origin: Vector


def affine_level(value: Vector, gain: Vector, origin: Vector, top: int, sweep: Sweep) -> Vector:
    return sweep.level(gain * (value - origin), 0, top)


def fit_affine(values: Array, weights: Array, top: int, sweep: Sweep) -> AffineFit:
    size = values.length
    low, high = extremes(values)
    low = select(low > 0, 0, low)
    flat = high.equals(low)
    sum_w = total(size, lambda i: weights[i], start=-0.0)
    sum_wx = total(size, lambda i: weights[i] * values[i], start=-0.0)
    levels = Array(size)

    def error_of(scale: Vector, minimum: Vector) -> Vector:
        error = Variable(0.0)
        for i in loop(size):
            miss = scale * levels[i] + minimum - values[i]
            error.add(weights[i] * (abs(miss) if sweep.absolute_error else miss * miss))
        return error

    gain = top / (high - low)
    best_scale, best_minimum, best_origin = Variable(select(flat, 0, 1 / gain)), Variable(low), Variable(low)
    # An infinite first gain puts every value on level 0.
    best_gain = Variable(select(gain < math.inf, gain, 0))
    for i in loop(size):
        levels[i] = affine_level(values[i], best_gain, low, top, sweep)
    best_error = Variable(select(flat, -math.inf, error_of(best_scale, low)))

    for (span,) in each(sweep.spans(top)):
        # Each trial starts from the best minimum so far, so trials cannot run side by side.
        gain = span / (high - best_minimum)
        sum_wl, sum_wll, sum_wlx = Variable(0.0), Variable(0.0), Variable(0.0)
        for i in loop(size):
            value, weight = values[i], weights[i]
            levels[i] = level = affine_level(value, gain, best_minimum, top, sweep)
            weighted = weight * level
            sum_wl.add(weighted)
            sum_wll.add(weighted * level)
            sum_wlx.add(weighted * value)

        # Weighted least squares, with the minimum held at or below zero.
        determinant = sum_w * sum_wll - sum_wl * sum_wl
        scale = (sum_w * sum_wlx - sum_wx * sum_wl) / determinant
        minimum = (sum_wll * sum_wx - sum_wl * sum_wlx) / determinant
        scale = select(minimum > 0, sum_wlx / sum_wll, scale)
        minimum = select(minimum > 0, 0, minimum)

        error = error_of(scale, minimum)
        better = (determinant > 0) & (error < best_error)
        best_error.set_where(better, error)
        best_gain.set_where(better, gain)
        best_origin.set_where(better, best_minimum)
        best_scale.set_where(better, scale)
        best_minimum.set_where(better, minimum)
    return AffineFit(best_scale, best_minimum, best_gain, best_origin)
