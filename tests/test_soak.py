"""A few rounds of `make soak`."""

import subprocess
import sys

import pytest

from farm import CPUS, ROOT


@pytest.mark.long
def test_killed_builds_resume_to_the_same_files(any_farm, smol):
    options = ["--rounds", 4, "--to", "gguf:Q8_0", "--runtime", any_farm.runtime, "--no-verify", "--cpus", CPUS]
    command = [sys.executable, ROOT / "scripts/soak.py", *map(str, options)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(word in done.stdout for word in ("SIGKILL", "SIGINT", "download", "steps", "export", "4 of 4"))
