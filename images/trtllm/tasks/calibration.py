"""The calibration text, in passages."""

from __future__ import annotations

import codecs
import itertools
import json
from pathlib import Path

from harness.step import StepError

# About 400 tokens of English, of the 512 that NVIDIA's scripts read.
_PASSAGE_CHARACTERS = 1600
_FEWEST_CHARACTERS = 1000
# The converters read this many rows, and fail on fewer.
_ROWS = 512
# The folder that each script names, with its configuration and split.
_DATASETS = {
    "cnn_dailymail": ("3.0.0", "train"),
    "ccdv/cnn_dailymail": ("3.0.0", "train"),
    "lambada": ("default", "validation"),
}


def passages(texts: Path, most: int) -> list[str]:
    """Of equal length, since the quantizer pads them to the longest, and taken evenly from the whole text."""
    file = texts / "calibration.txt"
    with file.open("rb") as stream:
        is_wide = stream.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    try:
        text = file.read_text("utf-16" if is_wide else "utf-8-sig").strip()
    except UnicodeError:
        raise StepError("the calibration text is not UTF-8.\nSave it as UTF-8.") from None
    if len(text) < _FEWEST_CHARACTERS:
        raise StepError(f"the calibration text has {len(text)} characters.\nGive {_FEWEST_CHARACTERS} or more.")
    count = min(most, -(-len(text) // _PASSAGE_CHARACTERS))
    return [
        text[index * len(text) // count :][: min(_PASSAGE_CHARACTERS, len(text) // count)] for index in range(count)
    ]


def write_datasets(texts: Path, folder: Path, most: int) -> None:
    """Old scripts name a Hub data set and take no other. `datasets` prefers a folder of that name to the Hub."""
    repeated = itertools.islice(itertools.cycle(passages(texts, most)), _ROWS)
    rows = "".join(json.dumps({"article": passage, "text": passage}) + "\n" for passage in repeated)
    for name, (configuration, split) in _DATASETS.items():
        card = {"configs": [{"config_name": configuration, "data_files": [{"split": split, "path": "rows.jsonl"}]}]}
        (folder / name).mkdir(parents=True)
        (folder / name / "README.md").write_text(f"---\n{json.dumps(card)}\n---\n")
        (folder / name / "rows.jsonl").write_text(rows)
