"""Values that stand for one number in each vector lane. Operating on them emits LLVM IR instead of computing.

Floats are float32 and integers are int32. No instruction carries a fast-math flag, so LLVM may neither reorder nor
fuse them: the order of operations in the Python source is the order in the machine code.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from llvmlite import ir

FLOAT = ir.FloatType()
INTEGER = ir.IntType(32)
BIT = ir.IntType(1)

_target: ContextVar[tuple[Any, int]] = ContextVar("target")


@contextmanager
def emitting(destination: Any, lanes: int) -> Iterator[None]:
    """Send the instructions of all vector operations, `lanes` wide, to an IR builder."""
    token = _target.set((destination, lanes))
    try:
        yield
    finally:
        _target.reset(token)


def builder() -> Any:
    return _target.get()[0]


def lane_count() -> int:
    return _target.get()[1]


def vector_type(element: Any) -> Any:
    return ir.VectorType(element, lane_count())


class Vector:
    """Floats, integers or a mask. A Python number beside a vector takes the vector's type."""

    def __init__(self, value: Any) -> None:
        self._value = value

    @property
    def value(self) -> Any:
        return self._value

    def __bool__(self) -> bool:
        raise TypeError("lanes may disagree: use select()")

    def __add__(self, other: Operand) -> Vector:
        return _binary("fadd", "add", self, other)

    def __sub__(self, other: Operand) -> Vector:
        return _binary("fsub", "sub", self, other)

    def __mul__(self, other: Operand) -> Vector:
        return _binary("fmul", "mul", self, other)

    def __truediv__(self, other: Operand) -> Vector:
        return _binary("fdiv", "sdiv", self, other)

    def __rtruediv__(self, other: float) -> Vector:
        return _binary("fdiv", "sdiv", other, self)

    def __and__(self, other: Operand) -> Vector:
        return Vector(builder().and_(*_values(self, other)))

    def __or__(self, other: Operand) -> Vector:
        return Vector(builder().or_(*_values(self, other)))

    def __xor__(self, other: Operand) -> Vector:
        return Vector(builder().xor(*_values(self, other)))

    def __lshift__(self, bits: int) -> Vector:
        return Vector(builder().shl(*_values(self, bits)))

    def __rshift__(self, bits: int) -> Vector:
        """Shift zeros in."""
        return Vector(builder().lshr(*_values(self, bits)))

    def __invert__(self) -> Vector:
        return self ^ -1

    def __neg__(self) -> Vector:
        return Vector(builder().fneg(self.value))

    def __abs__(self) -> Vector:
        return self._float_intrinsic("fabs")

    def __lt__(self, other: Operand) -> Vector:
        return _compare("<", self, other)

    def __gt__(self, other: Operand) -> Vector:
        return _compare(">", self, other)

    def equals(self, other: Operand) -> Vector:
        return _compare("==", self, other)

    def sqrt(self) -> Vector:
        return self._float_intrinsic("sqrt")

    def rint(self) -> Vector:
        return self._float_intrinsic("rint")

    def to_float(self) -> Vector:
        return Vector(builder().sitofp(self.value, vector_type(FLOAT)))

    def to_integer(self) -> Vector:
        """Truncate. A lane that int32 cannot hold is undefined, and must be dropped by a select()."""
        return Vector(builder().fptosi(self.value, vector_type(INTEGER)))

    def bits(self) -> Vector:
        return Vector(builder().bitcast(self.value, vector_type(INTEGER)))

    def bits_as_float(self) -> Vector:
        return Vector(builder().bitcast(self.value, vector_type(FLOAT)))

    def _float_intrinsic(self, name: str) -> Vector:
        signature = ir.FunctionType(vector_type(FLOAT), [vector_type(FLOAT)])
        function = builder().module.declare_intrinsic(f"llvm.{name}.v{lane_count()}f32", fnty=signature)
        return Vector(builder().call(function, [self.value]))


Operand = Vector | float


def constant(number: float, element: Any = FLOAT) -> Vector:
    scalar = ir.Constant(element, float(np.float32(number)) if element == FLOAT else int(number))
    return Vector(ir.Constant(vector_type(element), [scalar] * lane_count()))


def select(mask: Vector, chosen: Operand, otherwise: Operand) -> Vector:
    return Vector(builder().select(mask.value, *_values(chosen, otherwise)))


def minimum(left: Vector, right: Operand) -> Vector:
    """Like maximum(), this gives `right` on a tie (0 and -0) and when either side is NaN."""
    return select(left < right, left, right)


def maximum(left: Vector, right: Operand) -> Vector:
    return select(left > right, left, right)


def clamp(value: Vector, lowest: float, highest: float) -> Vector:
    return minimum(maximum(value, lowest), highest)


def _values(*operands: Operand) -> list[Any]:
    values = [operand.value if isinstance(operand, Vector) else operand for operand in operands]
    element = next(value.type.element for value in values if isinstance(value, ir.Value))
    return [value if isinstance(value, ir.Value) else constant(value, element).value for value in values]


def _binary(for_floats: str, for_integers: str, left: Operand, right: Operand) -> Vector:
    values = _values(left, right)
    return Vector(getattr(builder(), for_floats if values[0].type.element == FLOAT else for_integers)(*values))


def _compare(relation: str, left: Operand, right: Operand) -> Vector:
    values = _values(left, right)
    compare = builder().fcmp_ordered if values[0].type.element == FLOAT else builder().icmp_signed
    return Vector(compare(relation, *values))
