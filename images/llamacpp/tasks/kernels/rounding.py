"""Conversions to whole numbers and to float16, with ggml's results for values out of range too."""

from .vectors import Vector, clamp, minimum, select

# Adding this pushes a float's fraction out of its mantissa, which then holds the rounded value plus 2**22.
_SHIFTER = 1.5 * 2**23
_SHIFTER_BITS = 0x4B400000
_MANTISSA = 0x007FFFFF
_INFINITY_BITS = 0x7F800000
_HALF_REBIAS = (127 - 15) << 23

LOWEST_NEAREST = -(2**22)


def nearest(value: Vector) -> Vector:
    """The nearest integer, ties to even. Beyond 2**22 it is noise, infinity gives -2**22 and NaN gives 0."""
    return ((value + _SHIFTER).bits() & _MANTISSA) - 2**22


def nearest_level(value: Vector, lowest: int, highest: int) -> Vector:
    """nearest(), clamped, as a float. It needs no conversion, since the shifter's exponent is put back."""
    shifted = (value + _SHIFTER).bits() & _MANTISSA | _SHIFTER_BITS & ~_MANTISSA
    return clamp(shifted, _SHIFTER_BITS + lowest, _SHIFTER_BITS + highest).bits_as_float() - _SHIFTER


def saturated_level(value: Vector, lowest: int, highest: int) -> Vector:
    """A cheaper nearest_level() that clamps first, and so differs from it beyond 2**22 and on NaN."""
    return clamp(value, lowest, highest).rint()


def truncate(value: Vector) -> Vector:
    """C's cast to a byte, for values that fit one or are not finite. The latter give 0, as on x86."""
    return select(abs(value) < 256, value.to_integer(), 0)


def round_half_away(value: Vector) -> Vector:
    # The float just below 0.5, since 0.5 itself would carry that same float up to 1.
    almost_half = (value.bits() & -(2**31) | 0x3EFFFFFF).bits_as_float()
    return truncate(value + almost_half)


def signed_byte(integer: Vector) -> Vector:
    return ((integer & 0xFF) ^ 0x80) - 0x80


def reciprocal_or_zero(value: Vector) -> Vector:
    return select(value.equals(0), 0, 1 / value)


def to_half(value: Vector) -> Vector:
    """The bits of the nearest float16. LLVM's own conversion calls a library on CPUs that lack the instruction."""
    magnitude = abs(value).bits()
    normal = (magnitude - _HALF_REBIAS + 0xFFF + (magnitude >> 13 & 1)) >> 13
    # Floats from 0.5 up are spaced like subnormal float16s, so the addition does the rounding.
    subnormal = (abs(value) + 0.5).bits() - 0x3F000000
    half = select(abs(value) < 2**-14, subnormal, minimum(normal, 0x7C00))
    return select(magnitude > _INFINITY_BITS, 0x7E00, half) | value.bits() >> 16 & 0x8000


def from_half(half: Vector) -> Vector:
    magnitude = half & 0x7FFF
    normal = select(magnitude < 0x7C00, (magnitude << 13) + _HALF_REBIAS, magnitude << 13 | _INFINITY_BITS)
    subnormal = (magnitude.to_float() * 2**-24).bits()
    return (select(magnitude < 0x400, subnormal, normal) | (half & 0x8000) << 16).bits_as_float()
