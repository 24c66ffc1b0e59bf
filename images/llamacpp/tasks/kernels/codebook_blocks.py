"""IQ4_NL (one group of 32 weights) and IQ4_XS (eight, with 6-bit scales)."""

from .codebook_search import codebook_code, fit_codebook
from .flow import Array, loop
from .measures import importance_weights, peak, squares, sum_of_squares
from .packing import bit_plane, fill_words, group_words, join_bits
from .rounding import nearest_level, reciprocal_or_zero, to_half
from .tiles import Field, Tile
from .vectors import INTEGER, Vector

_GROUP = 32


def _group_scales(tile: Tile) -> Array:
    scales = Array(tile.values.length // _GROUP)
    variance = sum_of_squares(tile.values) * (2 / tile.values.length)
    for group in loop(scales.length):
        values = tile.values.part(group, _GROUP)
        if tile.importance is None:
            weights = squares(values)
        else:
            weights = importance_weights(values, tile.importance.part(group, _GROUP), variance)
        scales[group] = fit_codebook(values, weights)
    return scales


def _fill_group(words: Array, values: Array, scale: Vector) -> None:
    gain = reciprocal_or_zero(scale)
    fill_words(words, values, lambda value: codebook_code(gain * value))


def encode_iq4_nl(tile: Tile) -> list[Field]:
    scale, words = _group_scales(tile)[0], Array(_GROUP // 4, INTEGER)
    _fill_group(words, tile.values, scale)
    return [Field(to_half(scale), 2), *bit_plane(words, 0, 4, 16)]


def encode_iq4_xs(tile: Tile) -> list[Field]:
    scales = _group_scales(tile)
    unit = -peak(scales) / 32
    inverse_unit = reciprocal_or_zero(unit)
    scale_codes, words = Array(scales.length, INTEGER), Array(tile.values.length // 4, INTEGER)
    for group in loop(scales.length):
        level = nearest_level(inverse_unit * scales[group], -32, 31)
        scale_codes[group] = level.to_integer() + 32
        _fill_group(group_words(words, group, _GROUP), tile.values.part(group, _GROUP), unit * level)
    return [
        Field(to_half(unit), 2),
        Field(join_bits([code >> 4 for code in scale_codes], 2), 2),
        Field(join_bits([code & 15 for code in scale_codes], 4), 4),
        *bit_plane(words, 0, 4, 16),
    ]
