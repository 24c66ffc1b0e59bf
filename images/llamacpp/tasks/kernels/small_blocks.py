"""Q4_0, Q4_1, Q5_0, Q5_1 and Q8_0: 32 weights under one scale."""

from .affine_search import IMPORTANCE_SWEEP, affine_level, fit_affine
from .flow import Array, Variable, loop
from .measures import extremes, importance_weights, peak
from .packing import bit_plane, fifth_bits, to_words
from .rounding import reciprocal_or_zero, round_half_away, to_half, truncate
from .scale_search import fit_symmetric, symmetric_code
from .tiles import Field, Tile
from .vectors import maximum, minimum


def _code_fields(words: Array, bits: int) -> list[Field]:
    return ([fifth_bits(words)] if bits == 5 else []) + bit_plane(words, 0, 4, 16)


def encode_symmetric(tile: Tile, bits: int) -> list[Field]:
    values, reach = tile.values, 2 ** (bits - 1)
    if tile.importance is None:
        scale = peak(values) / -reach
        gain = reciprocal_or_zero(scale)
        words = to_words(values, lambda value: minimum(truncate(value * gain + (reach + 0.5)), 2 * reach - 1))
    else:
        fit = fit_symmetric(values, importance_weights(values, tile.importance, tile.row_variance()), reach)
        scale = fit.scale
        words = to_words(values, lambda value: symmetric_code(value, fit.gain, reach))
    return [Field(to_half(scale), 2), *_code_fields(words, bits)]


def encode_affine(tile: Tile, bits: int) -> list[Field]:
    values, top = tile.values, 2**bits - 1
    if tile.importance is None:
        low, high = extremes(values)
        scale = (high - low) / top
        gain = reciprocal_or_zero(scale)
        words = to_words(values, lambda value: minimum(truncate((value - low) * gain + 0.5), top))
    else:
        weights = importance_weights(values, tile.importance, tile.row_variance())
        fit = fit_affine(values, weights, top, IMPORTANCE_SWEEP)
        scale, low = fit.scale, fit.minimum
        words = to_words(
            values, lambda value: affine_level(value, fit.gain, fit.origin, top, IMPORTANCE_SWEEP).to_integer()
        )
    return [Field(to_half(scale), 2), Field(to_half(low), 2), *_code_fields(words, bits)]


def encode_q8_0(tile: Tile) -> list[Field]:
    largest = Variable(0.0)
    for i in loop(tile.values.length, unroll=4):
        largest.set(maximum(largest, abs(tile.values[i])))
    scale = largest / 127
    gain = reciprocal_or_zero(scale)
    words = to_words(tile.values, lambda value: round_half_away(value * gain) & 0xFF)
    return [Field(to_half(scale), 2), *(Field(word, 4) for word in words)]
