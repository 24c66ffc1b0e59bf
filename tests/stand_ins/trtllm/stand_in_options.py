"""What each version's programs accept. These stand-ins prove nothing about NVIDIA's beyond their arguments."""

import argparse
import re
from functools import cache
from pathlib import Path

import yaml


def numbers(version):
    return [int(part) for part in version.split(".")[:2]]


@cache
def _table(name):
    return yaml.safe_load(Path(__file__).with_name(name).read_bytes())


def words_at(table, entry, version):
    words = {}
    for since, changes in _table(table)[entry].items():
        for word in changes.split() if numbers(since) <= numbers(version) else ():
            name = re.match(r"-?(?:\w+:)?([\w-]+)", word).group(1)
            words.pop(name) if word.startswith("-") else words.update({name: word})
    return words


def scripts(version):
    """Each script's path, and its entry in options.yaml."""
    folder = "examples/models/core" if numbers(version) >= [0, 20] else "examples"
    families = [name for name in ("llama", "qwen", "gemma", "phi", "gpt") if words_at("options.yaml", name, version)]
    converters = {f"{folder}/{family}/convert_checkpoint.py": family for family in families}
    return {**converters, "examples/quantization/quantize.py": "quantize"}


@cache
def parser(program, version):
    """Stricter than NVIDIA's in one way: it takes no abbreviation."""
    parser = argparse.ArgumentParser(f"{program} {version}", allow_abbrev=False)
    for name, word in words_at("options.yaml", program, version).items():
        _, takes_value, values = word.partition("=")
        if not takes_value:
            parser.add_argument(f"--{name}", action="store_true")
        elif values == ",":
            parser.add_argument(f"--{name}", nargs=2)
        else:
            parser.add_argument(f"--{name}", choices=values.split("|") if values else None)
    return parser
