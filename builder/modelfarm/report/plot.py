"""Where everything goes in a plot of size against loss. The template draws it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from modelfarm.core.units import GIB, MIB

from .rows import ModelRows, Point

LEFT, RIGHT, TOP, BOTTOM = 62, 14, 14, 42
# A lossless file's distance is rounding noise, and would squeeze all others into a corner.
_DECADES, _LEAST_LOSS = 3, 1e-6
_CHARACTER, _LINE, _CLEARANCE = 6.8, 13, 13

Place = tuple[float, float]
Box = tuple[float, float, float, float]  # left, top, right, bottom


@dataclass(frozen=True)
class Mark:
    point: Point
    x: float
    y: float
    bar: tuple[float, float]
    label: str
    label_at: Place | None  # of its start; None where there is no room
    leader: Place | None  # where a line to a distant label ends


@dataclass(frozen=True)
class Plot:
    width: int
    height: int
    unit: str
    columns: list[tuple[float, str]]
    levels: list[tuple[float, str]]
    marks: list[Mark]
    fronts: list[str]  # the points of a polyline
    frame: Box


def round_step(span: float, most: int) -> float:
    power = 10.0 ** math.floor(math.log10(span / most))
    return next(power * factor for factor in (1, 2, 5, 10) if span / (power * factor) <= most)


def _overlap(a: Box, b: Box) -> bool:
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def _nearest_on(box: Box, x: float, y: float) -> Place:
    return round(min(max(x, box[0]), box[2]), 1), round(min(max(y, box[1]), box[3]), 1)


def _room_for(label: str, own: Place, others: Sequence[Place], taken: Sequence[Box], frame: Box) -> Box | None:
    """The nearest free place in which it could not be taken for another mark's."""
    x, y = own
    width = _CHARACTER * len(label)
    for gap in (8, 20, 32, 46, 62):
        for across, down in ((1, -0.7), (1, 0), (-1, 0.7), (-1, 0), (0, -1), (0, 1), (1, 0.7), (-1, -0.7)):
            left = x + across * (gap + width / 2) - width / 2
            top = y + down * (gap + _LINE / 2) - _LINE / 2
            box = (left, top, left + width, top + _LINE)
            is_inside = frame[0] < box[0] and box[2] < frame[2] + RIGHT and box[1] > 0 and box[3] < frame[3]
            is_clear = all(math.dist(other, _nearest_on(box, *other)) > _CLEARANCE for other in others)
            if is_inside and is_clear and not any(_overlap(box, other) for other in taken):
                return box
    return None


def _decimal(factor: int, exponent: int) -> str:
    return f"{factor * 10.0**exponent:.{max(0, -exponent)}f}"


def _loss_range(points: Sequence[Point]) -> tuple[float, float, bool]:
    """As powers of ten, and whether some point lies below it."""
    high = math.log10(max(10 * _LEAST_LOSS, *(point.loss + point.error for point in points))) + 0.1
    floor, least = max(round(high) - _DECADES, round(math.log10(_LEAST_LOSS))), min(point.loss for point in points)
    if least < 10.0**floor:
        return floor, high, True
    return min(math.log10(least) - 0.15, high - 0.8), high, False


def plot_of(model: ModelRows, width: int, height: int) -> Plot:
    """Both axes are logarithmic."""
    points, frame = model.points, (LEFT, TOP, width - RIGHT, height - BOTTOM)
    least, most = points[0].row.size / 1.08, points[-1].row.size * 1.08
    low, high, is_cut = _loss_range(points)

    def across(size: float) -> float:
        return round(frame[0] + (frame[2] - frame[0]) * math.log(size / least) / math.log(most / least), 1)

    def down(loss: float) -> float:
        share = (math.log10(max(loss, 10.0**low)) - low) / (high - low)
        return round(frame[3] - 8 - (frame[3] - 8 - frame[1]) * share, 1)

    unit, scale = ("GiB", GIB) if most > 2 * GIB else ("MiB", MIB)
    step, columns = round_step((most - least) / scale, 24), list[tuple[float, str]]()
    for count in range(math.ceil(least / scale / step), math.floor(most / scale / step) + 1):
        if not columns or across(count * step * scale) - columns[-1][0] > 52:
            columns.append((across(count * step * scale), f"{count * step:g}"))
    levels = [
        (down(factor * 10.0**n), ("≤" if is_cut and (n, factor) == (low, 1) else "") + _decimal(factor, n))
        for n in range(math.floor(low), math.ceil(high))
        for factor in ((1,) if high - low > 2.5 else (1, 2, 5))
        if low <= n + math.log10(factor) <= high
    ]

    places = {point: (across(point.row.size), down(point.loss)) for point in points}
    taken: list[Box] = []
    marks, usual = [], model.fronts[0][0].row.format
    for point in sorted(points, key=lambda point: point.row in model.beaten):  # the others get the best places
        (x, y), label, start, leader = places[point], point.row.name.removeprefix(f"{usual}-"), None, None
        if box := _room_for(label, (x, y), [places[other] for other in points if other is not point], taken, frame):
            taken.append(box)
            start = (round(box[0], 1), round(box[3] - 3, 1))
            if math.dist((x, y), end := _nearest_on(box, x, y)) > _CLEARANCE:
                leader = end
        bar = (down(point.loss + point.error), down(point.loss - point.error))
        marks.append(Mark(point, x, y, bar, label, start, leader))
    fronts = [" ".join("{},{}".format(*places[point]) for point in front) for front in model.fronts]
    return Plot(width, height, unit, columns, levels, marks, fronts, frame)
