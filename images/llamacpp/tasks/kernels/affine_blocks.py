"""Q2_K, Q4_K and Q5_K: 256 weights in groups, whose scales and minimums are quantized in turn."""

from collections.abc import Callable
from dataclasses import dataclass

from .affine_search import IMPORTANCE_SWEEP, Sweep, affine_level, fit_affine
from .flow import Array, Index, Variable, if_any, loop
from .measures import importance_weights, sum_of, sum_of_squares
from .packing import bit_plane, each_byte, fill_words, group_words, to_words
from .rounding import from_half, nearest, nearest_level, to_half
from .scale_search import fit_unsigned
from .tiles import Field, Tile
from .vectors import INTEGER, Vector, maximum, minimum, select


@dataclass(frozen=True)
class _Quantized:
    """Each group's scale, or each group's depth (its negated minimum), as a byte times a float16."""

    unit: Vector
    codes: Array


class _Groups:
    """The fits of all groups of a block."""

    def __init__(self, tile: Tile, size: int, top: int, sweep: Sweep, weigh: Callable[[Index], Array]) -> None:
        count = tile.values.length // size
        self._tile, self._size, self._top, self._sweep = tile, size, top, sweep
        self._scales, self._depths, self._weights = Array(count), Array(count), Array(count)
        self._gains, self._origins = Array(count), Array(count)
        for group in loop(count):
            weights = weigh(group)
            fit = fit_affine(tile.values.part(group, size), weights, top, sweep)
            self._scales[group], self._depths[group] = fit.scale, -fit.minimum
            self._gains[group], self._origins[group] = fit.gain, fit.origin
            if tile.importance is not None:
                self._weights[group] = sum_of(weights)

    def quantize_parameters(self, top: int) -> tuple[_Quantized, _Quantized]:
        """The scales and the depths."""
        if self._tile.importance is None:
            return _by_largest(self._scales, top), _by_largest(self._depths, top)
        return _by_search(self._scales, self._weights, top), _by_search(self._depths, self._weights, top)

    def words(self, scales: _Quantized, depths: _Quantized) -> Array:
        """Round the values again, against the scales and depths that a reader will see."""
        words = Array(self._tile.values.length // 4, INTEGER)
        scale_unit, depth_unit = from_half(scales.unit), from_half(depths.unit)
        for group in loop(self._scales.length):
            scale, depth = scale_unit * scales.codes[group].to_float(), depth_unit * depths.codes[group].to_float()
            self._fill_group(group_words(words, group, self._size), group, scale, depth)
        return words

    def _fill_group(self, words: Array, group: Index, scale: Vector, depth: Vector) -> None:
        values = self._tile.values.part(group, self._size)
        fill_words(words, values, lambda value: nearest_level((value + depth) / scale, 0, self._top).to_integer())
        # A group whose scale rounded to zero keeps the levels of its search.
        with if_any(scale.equals(0)):
            gain, origin = self._gains[group], self._origins[group]
            kept = to_words(
                values, lambda value: affine_level(value, gain, origin, self._top, self._sweep).to_integer()
            )
            for i in loop(words.length):
                words[i] = select(scale.equals(0), kept[i], words[i])


def _by_largest(parameters: Array, top: int) -> _Quantized:
    largest = Variable(0.0)
    for i in loop(parameters.length):
        largest.set(maximum(parameters[i], largest))
    gain = select(largest > 0, top / largest, 0)
    codes = Array.of(parameters.length, lambda i: nearest(gain * parameters[i]) & 0xFF, INTEGER)
    return _Quantized(to_half(largest / top), codes)


def _by_search(parameters: Array, weights: Array, top: int) -> _Quantized:
    levels = Array(parameters.length)
    unit = fit_unsigned(parameters, weights, top, levels)
    return _Quantized(to_half(unit), Array.of(levels.length, lambda i: levels[i].to_integer(), INTEGER))


def _fit_groups(
    tile: Tile, size: int, top: int, plain_sweep: Sweep, plain_weights: Callable[[Array], Array], variance_factor: int
) -> _Groups:
    values, importance = tile.values, tile.importance
    if importance is None:
        return _Groups(tile, size, top, plain_sweep, lambda group: plain_weights(values.part(group, size)))
    variance = sum_of_squares(values) * variance_factor / values.length

    def weigh(group: Index) -> Array:
        return importance_weights(values.part(group, size), importance.part(group, size), variance)

    return _Groups(tile, size, top, IMPORTANCE_SWEEP, weigh)


def _magnitudes(values: Array) -> Array:
    return Array.of(values.length, lambda i: abs(values[i]))


def _raised_magnitudes(values: Array) -> Array:
    root_mean_square = (sum_of_squares(values) / values.length).sqrt()
    return Array.of(values.length, lambda i: root_mean_square + abs(values[i]))


def encode_q2_k(tile: Tile) -> list[Field]:
    groups = _fit_groups(tile, 16, 3, Sweep(-0.5, 0.1, 16, absolute_error=True), _magnitudes, variance_factor=1)
    scales, depths = groups.quantize_parameters(15)
    pairs = Array(scales.codes.length, INTEGER)
    for i in loop(pairs.length):
        # The code of a negative scale spills into the depth's half of the byte.
        pairs[i] = pair = (scales.codes[i] | depths.codes[i] << 4) & 0xFF
        scales.codes[i], depths.codes[i] = pair & 15, pair >> 4
    return [
        *(Field(word, 4) for word in to_words(pairs, lambda pair: pair)),
        *bit_plane(groups.words(scales, depths), 0, 2, 32),
        Field(scales.unit, 2),
        Field(depths.unit, 2),
    ]


def _pack_six_bits(codes: Array, capped: bool) -> tuple[Vector, Vector]:
    """Return a word of the first four codes under the top bits of the last four, and one of the latter's low bits.

    The code of a negative parameter, unless capped, spills into its neighbour. `codes` is updated to what reads back.
    """
    first, last = to_words(codes, lambda code: minimum(code, 63) if capped else code)
    upper, lower = first | (last >> 4 & each_byte(3)) << 6, last & each_byte(15)
    for i in range(4):
        codes[i] = upper >> 8 * i & 63
        codes[i + 4] = lower >> 8 * i & 15 | (upper >> 8 * i + 6 & 3) << 4
    return upper, lower


def _encode_eight_groups(tile: Tile, top: int, plain_sweep: Sweep, capped: bool) -> tuple[list[Field], Array]:
    groups = _fit_groups(tile, 32, top, plain_sweep, _raised_magnitudes, variance_factor=2)
    scales, depths = groups.quantize_parameters(63)
    upper_scales, lower_scales = _pack_six_bits(scales.codes, capped)
    upper_depths, lower_depths = _pack_six_bits(depths.codes, capped)
    header = [
        Field(scales.unit, 2),
        Field(depths.unit, 2),
        Field(upper_scales, 4),
        Field(upper_depths, 4),
        Field(lower_scales | lower_depths << 4, 4),
    ]
    return header, groups.words(scales, depths)


def encode_q4_k(tile: Tile) -> list[Field]:
    header, words = _encode_eight_groups(tile, 15, Sweep(-1.0, 0.1, 21), capped=tile.importance is None)
    return header + bit_plane(words, 0, 4, 32)


def encode_q5_k(tile: Tile) -> list[Field]:
    header, words = _encode_eight_groups(tile, 31, Sweep(-0.5, 0.1, 16), capped=True)
    return header + bit_plane(words, 4, 1, 32) + bit_plane(words, 0, 4, 32)
