"""Variables, arrays and loops of the emitted code.

A Python `for` over range() repeats its body in the emitted code. One over loop() or each() runs its body once, to emit
a real loop, so anything that changes from turn to turn has to live in a Variable or an Array.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from .vectors import FLOAT, INTEGER, Operand, Vector, builder, constant, lane_count, select, vector_type

INDEX = ir.IntType(64)

# A Python int, or the IR value of a loop's counter.
Index = Any


def as_index(position: Index) -> Any:
    return INDEX(position) if isinstance(position, int) else position


def advance(pointer: Any, position: Index, stride: int = 1) -> Any:
    steps = position * stride if isinstance(position, int) else builder().mul(position, INDEX(stride))
    return builder().gep(pointer, [as_index(steps)], inbounds=True)


def _reserve(element: Any, count: int) -> Any:
    with builder().goto_entry_block():
        slot = builder().alloca(ir.ArrayType(vector_type(element), count))
        return builder().bitcast(slot, vector_type(element).as_pointer())


class Variable(Vector):
    """A vector that can be assigned. Each use reads what it holds at that point."""

    def __init__(self, initial: Operand) -> None:
        value = (initial if isinstance(initial, Vector) else constant(initial)).value
        self._slot = _reserve(value.type.element, 1)
        builder().store(value, self._slot)

    @property
    def value(self) -> Any:
        return builder().load(self._slot)

    def set(self, new: Vector) -> None:
        builder().store(new.value, self._slot)

    def set_where(self, mask: Vector, new: Operand) -> None:
        self.set(select(mask, new, self))

    def add(self, term: Vector) -> None:
        self.set(self + term)


class Array:
    """A fixed number of vectors on the stack."""

    def __init__(self, length: int, element: Any = FLOAT, pointer: Any = None) -> None:
        self.length = length
        self.element = element
        self.pointer = _reserve(element, length) if pointer is None else pointer

    @staticmethod
    def of(length: int, item: Callable[[Index], Vector], element: Any = FLOAT) -> Array:
        array = Array(length, element)
        for i in loop(length):
            array[i] = item(i)
        return array

    def __getitem__(self, position: Index) -> Vector:
        return Vector(builder().load(advance(self.pointer, position)))

    def __setitem__(self, position: Index, new: Vector) -> None:
        builder().store(new.value, advance(self.pointer, position))

    def __iter__(self) -> Iterator[Vector]:
        """Every item, without an emitted loop."""
        return (self[i] for i in range(self.length))

    def part(self, number: Index, length: int) -> Array:
        """A view of one of the consecutive parts of this length."""
        return Array(length, self.element, advance(self.pointer, number, length))


def loop(count: Index, unroll: int = 1) -> Iterator[Index]:
    """Emit a loop that counts from 0, and runs at least once."""
    emit = builder()
    before, body = emit.block, emit.append_basic_block("loop")
    emit.branch(body)
    emit.position_at_end(body)
    counter = emit.phi(INDEX)
    counter.add_incoming(INDEX(0), before)
    yield counter
    following = emit.add(counter, INDEX(1))
    counter.add_incoming(following, emit.block)
    after = emit.append_basic_block("after")
    branch = emit.cbranch(emit.icmp_signed("<", following, as_index(count)), body, after)
    branch.set_metadata("llvm.loop", _unrolling(emit.module, unroll))
    emit.position_at_end(after)


def _unrolling(module: Any, factor: int) -> Any:
    """Left alone, LLVM unrolls these loops in full, which compiles slowly and spills registers."""
    hint = ["llvm.loop.unroll.count", INTEGER(factor)] if factor > 1 else ["llvm.loop.unroll.disable"]
    options = module.add_metadata(hint)
    # A loop's node must list itself first, which add_metadata() cannot express.
    node = ir.MDValue(module, [], name=str(len(module.metadata)))
    node.operands = (node, options)
    return node


def each(numbers: Sequence[float], together: int = 1) -> Iterator[list[Vector]]:
    """Emit a loop over float constants, which hands out `together` of them a turn."""
    module = builder().module
    content = ir.Constant(ir.ArrayType(FLOAT, len(numbers)), [FLOAT(float(number)) for number in numbers])
    table = ir.GlobalVariable(module, content.type, module.get_unique_name("table"))
    table.linkage, table.global_constant, table.initializer = "internal", True, content
    turns, left_over = divmod(len(numbers), together)
    assert not left_over
    for turn in loop(turns):
        first = advance(builder().bitcast(table, FLOAT.as_pointer()), turn, together)
        yield [_broadcast(builder().load(advance(first, i))) for i in range(together)]


def _broadcast(scalar: Any) -> Vector:
    single = builder().insert_element(constant(0).value, scalar, INTEGER(0))
    return Vector(builder().shuffle_vector(single, single, constant(0, INTEGER).value))


@contextmanager
def if_any(mask: Vector) -> Iterator[None]:
    """Skip the body when no lane needs it. Otherwise it runs for all lanes."""
    lanes = builder().bitcast(mask.value, ir.IntType(lane_count()))
    with builder().if_then(builder().icmp_unsigned("!=", lanes, lanes.type(0))):
        yield
