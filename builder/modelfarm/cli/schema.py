"""`modelfarm schema`."""

from __future__ import annotations

import json
from argparse import Namespace

from modelfarm.backends import FORMATS
from modelfarm.matrix.schema import matrix_schema


def run(arguments: Namespace) -> int:
    print(json.dumps(matrix_schema(FORMATS), indent=1))
    return 0
