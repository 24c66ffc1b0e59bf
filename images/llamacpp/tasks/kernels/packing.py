"""Arranges codes, the stored form of levels, into a block's bytes.

Codes travel four to a 32-bit word, one in each byte, so that a shift or a mask handles four at once.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_

from .flow import Array, Index, loop
from .tiles import Field
from .vectors import INTEGER, Vector


def join_bits(parts: Sequence[Vector], width: int) -> Vector:
    """Put each part `width` bits above the one before."""
    return reduce(or_, (part << (width * i) for i, part in enumerate(parts)))


def fill_words(words: Array, source: Array, code: Callable[[Vector], Vector]) -> None:
    """Store the code, from 0 to 255, of each item of `source`."""
    for i in loop(words.length):
        words[i] = join_bits([code(item) for item in source.part(i, 4)], 8)


def to_words(source: Array, code: Callable[[Vector], Vector]) -> Array:
    words = Array(source.length // 4, INTEGER)
    fill_words(words, source, code)
    return words


def group_words(words: Array, group: Index, group_size: int) -> Array:
    return words.part(group, group_size // 4)


def each_byte(mask: int) -> int:
    return mask * 0x01010101


def bit_plane(words: Array, first_bit: int, width: int, distance: int) -> list[Field]:
    """Take `width` bits of every code, and let codes that lie `distance` apart share a byte."""
    stride, sharing = distance // 4, 8 // width
    mask = each_byte(2**width - 1)
    return [
        Field(join_bits([words[start + i + stride * j] >> first_bit & mask for j in range(sharing)], width), 4)
        for start in range(0, words.length, stride * sharing)
        for i in range(stride)
    ]


def fifth_bits(words: Array) -> Field:
    """Bit 4 of 32 codes, in their order."""
    # The product gathers the low bit of each byte in bits 24 to 27.
    return Field(join_bits([(word >> 4 & each_byte(1)) * 0x01020408 >> 24 for word in words], 4), 4)
