"""A step's result.json, as a model's own code might write it."""

import json
import os

import pytest

from modelfarm.core.errors import FarmError
from modelfarm.runtimes.results import read_result

JOB = {"result": {"notes": ["a"], "metrics": {"kl": 0.1}}, "digests": {"a": "0" * 64}, "error": None}
SOUND = {"jobs": [JOB], "commands": [["a"]], "versions": {}, "peak_memory": {"resident": 1}}


def read(tmp_path, text):
    (tmp_path / "result.json").write_text(text)
    return read_result(tmp_path / "result.json", jobs=1)


def test_a_sound_result_is_read_and_a_cut_one_is_none(tmp_path):
    assert read(tmp_path, json.dumps(SOUND)) == SOUND
    assert read(tmp_path, json.dumps(SOUND)[:-1]) is None


@pytest.mark.parametrize(
    "forged",
    [
        [],
        SOUND | {"jobs": []},
        SOUND | {"key": "of another step"},
        SOUND | {"jobs": [{"result": {}}]},
        SOUND | {"jobs": [JOB | {"error": 1}]},
        SOUND | {"jobs": [JOB | {"digests": {"a": "../../elsewhere"}}]},
        SOUND | {"jobs": [JOB | {"result": {"notes": [{}]}}]},
        SOUND | {"jobs": [JOB | {"result": {"metrics": {"kl": "low"}}}]},
        SOUND | {"versions": {"deep": json.loads("[" * 99 + "]" * 99)}},
    ],
)
def test_another_shape_is_refused(tmp_path, forged):
    with pytest.raises(FarmError, match="another shape"):
        read(tmp_path, json.dumps(forged))


def test_a_pipe_or_a_huge_file_is_not_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "huge").touch()
    os.truncate(tmp_path / "huge", 1 << 30)
    for name in ("pipe", "huge"):
        with pytest.raises(FarmError, match="not a plain file of at most"):
            read_result(tmp_path / name, jobs=1)
