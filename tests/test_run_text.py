"""Sampling, decoding and comparing, without a model."""

import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from modelfarm.cli.compare import first_difference
from modelfarm.cli.use import decoded, printable
from modelfarm.core.paths import IMAGES

sys.path.append(str(IMAGES))
from answering.options import sampling_of
from answering.sampling import Chooser, Sampling, candidates
from answering.server import BadRequestError
from answering.text import Reply

LOGITS = np.log([0.1, 0.4, 0.2, 0.3])


@pytest.mark.parametrize(
    ("options", "earlier", "expected"),
    [
        ({}, [], {1: 0.4, 3: 0.3, 2: 0.2, 0: 0.1}),
        ({"temperature": 0}, [], {1: 1}),
        ({"top_p": 0}, [], {1: 1}),
        ({"top_k": 2}, [], {1: 4 / 7, 3: 3 / 7}),
        ({"top_p": 0.75}, [], {1: 4 / 9, 3: 3 / 9, 2: 2 / 9}),
        ({"top_p": 0.75, "top_k": 3}, [], {1: 4 / 7, 3: 3 / 7}),  # top-p is of what top-k left
        ({"top_p": 0.75, "temperature": 0.5}, [], {1: 16 / 25, 3: 9 / 25}),  # and comes after the temperature
        ({"frequency_penalty": np.log(2)}, [1, 1], {3: 3 / 7, 2: 2 / 7, 1: 1 / 7, 0: 1 / 7}),
        ({"frequency_penalty": 2, "temperature": 0}, [1, *[0] * 63], {3: 1}),
        ({"frequency_penalty": 2, "temperature": 0}, [1, *[0] * 64], {1: 1}),
    ],
)
def test_what_the_options_mean(options, earlier, expected):
    assert dict(zip(*candidates(LOGITS, earlier, Sampling(1, **options)), strict=True)) == pytest.approx(expected)


def test_choices_follow_the_seed_and_the_probabilities():
    def drawn(seed):
        choose = Chooser(Sampling(1, seed=seed), [])
        return [choose(LOGITS) for _ in range(1000)]

    assert drawn(1) == drawn(1) != drawn(2)
    assert np.bincount(drawn(1)) / 1000 == pytest.approx(np.exp(LOGITS), abs=0.05)
    with pytest.raises(FloatingPointError):
        candidates([0, np.nan], [], Sampling(1))


@given(st.text("aé語🙂 \n", max_size=20), st.lists(st.text("aé語 ", min_size=1, max_size=3), max_size=1))
def test_streamed_pieces_are_the_text_up_to_its_stop(text, stops):
    reply, pieces = Reply(lambda tokens: bytes(tokens).decode(errors="replace"), list("é".encode()), stops), []
    for byte in text.encode():
        pieces += [] if reply.is_stopped else [reply.more(byte)]
    assert "".join([*pieces, reply.more(None)]) == (text.partition(stops[0])[0] if stops else text)


@pytest.mark.parametrize("wrong", [{"top_k": 1.5}, {"seed": True}, {"top_p": float("nan")}, {"tools": [{}]}])
def test_options_that_cannot_be_honoured_are_refused(wrong):
    assert sampling_of({"max_tokens": 99, "n": 1}, room=9).max_tokens == 9
    with pytest.raises(BadRequestError, match=next(iter(wrong))):
        sampling_of(wrong, room=9)


@pytest.mark.parametrize(
    ("other", "at"),
    [("a big cat", None), ("a big car", 6), ("a big", 5), ("a big cats", 6), ("", 0), ("a big cat.", 9)],
)
def test_the_first_difference_is_at_the_start_of_a_word(other, at):
    assert first_difference("a big cat", other) == at


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_prompt_reads_the_same_however_it_was_saved(encoding):
    assert decoded("é\r\n\tb\r\n".encode(encoding)) == "é\n\tb"


def test_an_answer_cannot_drive_the_terminal():
    assert printable("a\x1b[2J\r\tb\n\x9b") == "a[2J\tb\n"
