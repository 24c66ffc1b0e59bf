"""Runs a block encoder over many blocks at once, one in each vector lane.

Nothing crosses lanes, so every block sees the operations of scalar code in their original order.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from llvmlite import ir

from .flow import INDEX, Array, advance, loop
from .vectors import FLOAT, INTEGER, Vector, builder, emitting, lane_count, vector_type

MOST_LANES = 64


@dataclass(frozen=True)
class Tile:
    """One block a lane."""

    values: Array
    importance: Array | None
    # The mean square of the block's whole row: only readable in formats that ask for it.
    row_variance: Callable[[], Vector]


class Field(NamedTuple):
    """The low bytes of an integer, as the next part of a block."""

    content: Vector
    size: int


@dataclass(frozen=True)
class Format:
    block_weights: int
    block_bytes: int
    encode: Callable[[Tile], list[Field]]
    # Registers to a vector. More than one hides the latency of searches whose steps depend on each other.
    registers: int = 1
    uses_importance: bool = True
    uses_row_variance: bool = False


def emit_quantizer(module: Any, name: str, layout: Format, weighted: bool, register_lanes: int) -> Any:
    """Define `void name(values, importance, row_variances, packed, blocks, blocks_per_row)`.

    It needs at least MOST_LANES blocks, importance that repeats for MOST_LANES blocks past the end of a row, and
    a row variance for each block.
    """
    pointers = [FLOAT.as_pointer()] * 3 + [ir.IntType(8).as_pointer()]
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [*pointers, INDEX, INDEX]), name)
    function.linkage = "internal"
    # Inlined, it would be compiled a second time inside the wrapper that Python calls.
    function.attributes.add("noinline")
    values, importance, row_variances, packed, blocks, blocks_per_row = function.args
    emit = ir.IRBuilder(function.append_basic_block("entry"))
    start = function.append_basic_block("start")
    emit.branch(start)
    emit.position_at_end(start)

    lanes, size = register_lanes * layout.registers, layout.block_weights
    assert lanes <= MOST_LANES
    with emitting(emit, lanes):
        last = emit.sub(blocks, INDEX(lanes))
        for number in loop(emit.udiv(emit.add(blocks, INDEX(lanes - 1)), INDEX(lanes))):
            # The final tile overlaps the one before it rather than run past the end.
            first = emit.mul(number, INDEX(lanes))
            first = emit.select(emit.icmp_signed("<", first, last), first, last)
            columns = advance(importance, emit.urem(first, blocks_per_row), size)
            tile = Tile(
                _transpose(advance(values, first, size), size, register_lanes),
                _transpose(columns, size, register_lanes) if weighted else None,
                _reader(advance(row_variances, first)),
            )
            _write(layout.encode(tile), advance(packed, first, layout.block_bytes), layout.block_bytes)
    emit.ret_void()
    return function


def _reader(source: Any) -> Callable[[], Vector]:
    return lambda: Vector(_load(source, vector_type(FLOAT)))


def _load(source: Any, kind: Any) -> Any:
    return builder().load(builder().bitcast(source, kind.as_pointer()), align=1)


def _shuffle(left: Any, right: Any, order: Sequence[int]) -> Any:
    return builder().shuffle_vector(left, right, ir.Constant(ir.VectorType(INTEGER, len(order)), list(order)))


def _join(pieces: Sequence[Any]) -> Any:
    if len(pieces) == 1:
        return pieces[0]
    left, right = _join(pieces[: len(pieces) // 2]), _join(pieces[len(pieces) // 2 :])
    return _shuffle(left, right, range(2 * left.type.count))


def _shuffle_quads(left: Any, right: Any, pattern: Sequence[int]) -> Any:
    """Apply one pattern to every four lanes: 0 to 3 pick from `left`, 4 to 7 from `right`."""
    width = left.type.count
    return _shuffle(left, right, [quad + i % 4 + i // 4 * width for quad in range(0, width, 4) for i in pattern])


def _transpose(source: Any, size: int, register_lanes: int) -> Array:
    """Read consecutive blocks so that item i holds weight i of each, by the 4 x 4 shuffles that every CPU has."""
    tile = Array(size)
    registers = lane_count() // register_lanes
    cells = builder().bitcast(tile.pointer, ir.VectorType(FLOAT, register_lanes).as_pointer())
    for register in loop(registers):
        for quad in loop(size // 4):
            corner = advance(advance(source, register, register_lanes * size), quad, 4)
            pieces = [_load(advance(corner, lane, size), ir.VectorType(FLOAT, 4)) for lane in range(register_lanes)]
            a, b, c, d = (_join(pieces[i::4]) for i in range(4))
            pairs = [(_shuffle_quads(a, b, half), _shuffle_quads(c, d, half)) for half in ((0, 4, 1, 5), (2, 6, 3, 7))]
            columns = [_shuffle_quads(*pair, half) for pair in pairs for half in ((0, 1, 4, 5), (2, 3, 6, 7))]
            destination = advance(advance(cells, register), quad, 4 * registers)
            for i, column in enumerate(columns):
                builder().store(column, advance(destination, i, registers))
    return tile


def _write(fields: Sequence[Field], packed: Any, block_bytes: int) -> None:
    assert sum(field.size for field in fields) == block_bytes
    emit = builder()
    staged = Array(len(fields), INTEGER)
    for i, field in enumerate(fields):
        staged[i] = field.content
    for lane in loop(lane_count()):
        source = advance(emit.bitcast(staged.pointer, INTEGER.as_pointer()), lane)
        destination = advance(packed, lane, block_bytes)
        for i, field in enumerate(fields):
            content = emit.trunc(emit.load(advance(source, i, lane_count())), ir.IntType(8 * field.size))
            emit.store(content, emit.bitcast(destination, content.type.as_pointer()), align=1)
            destination = advance(destination, field.size)
