"""Q3_K and Q6_K: 256 weights in groups of 16, whose scales are quantized in turn."""

from collections.abc import Callable

from .flow import Array, Index, if_any, loop
from .measures import NEGLIGIBLE, importance_weights, peak, squares, sum_of, sum_of_squares
from .packing import bit_plane, fill_words, group_words, to_words
from .rounding import from_half, nearest, nearest_level, signed_byte, to_half
from .scale_search import fit_by_descent, fit_symmetric, symmetric_code
from .tiles import Field, Tile
from .vectors import INTEGER, Vector, clamp, minimum, select

_GROUP = 16
_GROUPS = 16

# Gives the words of one group as its search left them.
_Searched = Callable[[Index], Array]


def _final_words(values: Array, reach: int, unit: Vector, scale_levels: Array, searched: _Searched) -> Array:
    """Round the values again, against the scales that a reader will see."""
    words = Array(values.length // 4, INTEGER)

    def fill(group: Index, scale: Vector) -> None:
        part = group_words(words, group, _GROUP)
        fill_words(
            part,
            values.part(group, _GROUP),
            lambda value: nearest_level(value / scale, -reach, reach - 1).to_integer() + reach,
        )
        # A group whose scale rounded to zero keeps the levels of its search.
        with if_any(scale.equals(0)):
            kept = searched(group)
            for i in loop(part.length):
                part[i] = select(scale.equals(0), kept[i], part[i])

    unit_value = from_half(unit)
    for group in loop(_GROUPS):
        fill(group, unit_value * scale_levels[group].to_float())
    return words


def _fit_groups(values: Array, reach: int, weigh: Callable[[Index], Array]) -> tuple[Array, _Searched]:
    scales, gains = Array(_GROUPS), Array(_GROUPS)
    for group in loop(_GROUPS):
        fit = fit_symmetric(values.part(group, _GROUP), weigh(group), reach)
        scales[group], gains[group] = fit.scale, fit.gain

    def searched(group: Index) -> Array:
        return to_words(values.part(group, _GROUP), lambda value: symmetric_code(value, gains[group], reach))

    return scales, searched


def _q3_k_plain(values: Array) -> tuple[Vector, Array, _Searched]:
    scales, levels = Array(_GROUPS), Array(values.length)
    for group in loop(_GROUPS):
        scales[group] = fit_by_descent(values.part(group, _GROUP), 4, levels.part(group, _GROUP))
    extreme = peak(scales)
    empty, gain = extreme.equals(0), -32 / extreme
    scale_levels = Array.of(
        _GROUPS, lambda i: select(empty, -32, clamp(signed_byte(nearest(gain * scales[i])), -32, 31)), INTEGER
    )

    def searched(group: Index) -> Array:
        return to_words(levels.part(group, _GROUP), lambda level: level.to_integer() + 4)

    return select(empty, 0, to_half(1 / gain)), scale_levels, searched


def _q3_k_weighted(values: Array, importance: Array) -> tuple[Vector, Array, _Searched]:
    variance = sum_of_squares(values) * 2 / values.length
    group_weights = Array(_GROUPS)

    def weigh(group: Index) -> Array:
        weights = importance_weights(values.part(group, _GROUP), importance.part(group, _GROUP), variance)
        group_weights[group] = sum_of(weights)
        return weights

    scales, searched = _fit_groups(values, 4, weigh)
    fit = fit_symmetric(scales, group_weights, 32, finite=False)
    scale_levels = Array.of(_GROUPS, lambda i: symmetric_code(scales[i], fit.gain, 32) - 32, INTEGER)
    return to_half(fit.scale), scale_levels, searched


def encode_q3_k(tile: Tile) -> list[Field]:
    values, importance = tile.values, tile.importance
    unit, scale_levels, searched = _q3_k_plain(values) if importance is None else _q3_k_weighted(values, importance)
    words = _final_words(values, 4, unit, scale_levels, searched)
    scale_words = to_words(scale_levels, lambda level: level + 32)
    return [
        *bit_plane(words, 2, 1, 32),
        *bit_plane(words, 0, 2, 32),
        *bit_plane(scale_words, 0, 4, 8),
        *bit_plane(scale_words, 4, 2, 4),
        Field(unit, 2),
    ]


def encode_q6_k(tile: Tile) -> list[Field]:
    values, importance = tile.values, tile.importance

    def weigh(group: Index) -> Array:
        return squares(values.part(group, _GROUP)) if importance is None else importance.part(group, _GROUP)

    scales, searched = _fit_groups(values, 32, weigh)
    extreme = peak(scales)
    gain = -128 / extreme
    unit = to_half(1 / gain)
    scale_levels = Array.of(_GROUPS, lambda i: signed_byte(minimum(nearest(gain * scales[i]), 127)), INTEGER)
    words = _final_words(values, 32, unit, scale_levels, searched)
    fields = [
        *bit_plane(words, 0, 4, 64),
        *bit_plane(words, 4, 2, 32),
        *(Field(word, 4) for word in to_words(scale_levels, lambda level: level & 0xFF)),
        Field(unit, 2),
    ]
    negligible = abs(extreme) < NEGLIGIBLE
    return [Field(select(negligible, 0, field.content), field.size) for field in fields]
