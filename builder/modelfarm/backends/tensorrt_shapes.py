"""The smallest, usual and largest size of each of an engine's axes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator

from modelfarm.core.errors import FarmError
from modelfarm.core.suggest import suggestion
from modelfarm.matrix.entries import as_list
from modelfarm.sources.shape import GENERATION, TEXT_TO_TEXT

from .base import Source

BATCH, TOKENS, PAST, DECODED = "batch_size", "sequence_length", "past_sequence_length", "decoder_sequence_length"
_SIDES = ("height", "width")
_AXES = (BATCH, TOKENS, PAST, DECODED, *_SIDES)
_LARGEST_SIZE = 1 << 20
_POSITIONS_START_AT_TWO = ("roberta", "xlm-roberta", "camembert", "mpnet")

Sizes = dict[str, list[int]]


def _three_sizes(axis: str, typed: Any) -> list[int]:
    words = [str(word) for word in as_list(typed)]
    sizes = [int(word) for word in words if word.isdecimal() and len(word) < 10]
    least = 0 if axis == PAST else 1
    if len(sizes) != len(words) or len(sizes) not in (1, 3) or sizes != sorted(sizes):
        raise ValueError(f"`{axis}` is not a range. Give one size, or [smallest, usual, largest] in that order.")
    if sizes[0] < least or sizes[-1] > _LARGEST_SIZE:
        raise ValueError(f"`{axis}` is out of range. Give sizes from {least} to {_LARGEST_SIZE}.")
    return sizes * (3 // len(sizes))


def _read(typed: Any) -> Sizes:
    if not isinstance(typed, dict):
        raise ValueError("`shapes` maps axes to sizes. Write it as {batch_size: [1, 4, 16], sequence_length: 128}.")
    for axis in typed.keys() - set(_AXES):
        raise ValueError(f"`{axis}` is no axis. {suggestion(axis, _AXES)}")
    return {axis: _three_sizes(axis, typed[axis]) for axis in _AXES if axis in typed}


Shapes = Annotated[Sizes, BeforeValidator(_read)]


def words_for(given: Sizes) -> list[str]:
    """For a cell's name, such as batch1.4.16."""
    return [
        axis.partition("_")[0] + ".".join(map(str, sizes if sizes[0] < sizes[2] else sizes[:1]))
        for axis, sizes in given.items()
    ]


def _positions(config: Mapping[str, Any]) -> int:
    """T5's are relative, whatever its `n_positions` says."""
    found = config.get("max_position_embeddings") or (
        not config.get("relative_attention_num_buckets") and config.get("n_positions")
    )
    if not isinstance(found, int) or not found:
        return _LARGEST_SIZE
    return found - 2 * (config.get("model_type") in _POSITIONS_START_AT_TWO)


def _up_to(least: int, usual: int, most: int) -> list[int]:
    return [least, min(usual, most), most]


def _of_pictures(source: Source, given: Sizes) -> Sizes:
    """Sides that are not given are found later, in the model's preprocessing."""
    fixed = source.config.get("image_size")
    for side, size in zip(_SIDES, (as_list(fixed) * 2)[:2], strict=True):
        if fixed and given.get(side, [size] * 3) != [size] * 3:
            raise FarmError(f"its graph takes pictures of {side} {size} only.\nLeave `{side}` out of `shapes`.")
    return {BATCH: [1, 1, 8]} | {side: given[side] for side in _SIDES if side in given}


def sizes_for(source: Source, given: Sizes) -> Sizes:
    """Axes that the model lacks are left out, so that one target can serve models of several kinds."""
    task, positions = str(source.shape.task), _positions(source.config)
    if task.startswith("image"):
        sizes = _of_pictures(source, given)
    elif task == GENERATION:
        tokens = given.get(TOKENS, _up_to(1, 1, min(256, positions // 4)))
        sizes = {BATCH: [1, 1, 4], TOKENS: tokens, PAST: _up_to(0, 256, max(0, min(768, positions - tokens[2])))}
    else:
        sizes = {BATCH: [1, 1, 8], TOKENS: _up_to(1, 128, min(512, positions))}
        if task == TEXT_TO_TEXT:
            sizes[DECODED] = _up_to(1, 32, min(256, positions - 1))
    sizes = {axis: given.get(axis, default) for axis, default in sizes.items()}
    if task == GENERATION and (sizes[TOKENS][0], sizes[PAST][0]) != (1, 0):
        raise FarmError(
            f"a decoder starts from an empty cache, and then adds one token at a time.\n"
            f"Start `{TOKENS}` at 1 and `{PAST}` at 0."
        )
    if (tokens_at_most := longest(sizes)) > positions:
        raise FarmError(f"it has {positions} positions, and `shapes` reaches {tokens_at_most}.\nGive smaller sizes.")
    return sizes


def longest(sizes: Sizes) -> int:
    """The most tokens that the model attends to."""
    most = {axis: three[2] for axis, three in sizes.items()}
    return max(most.get(TOKENS, 0) + most.get(PAST, 0), most.get(DECODED, -1) + 1)
