"""What was asked of one cell, in a matrix's words, so that its manifest is enough to ask for it again."""

from __future__ import annotations

from typing import Any

from modelfarm.matrix.load import Request

from .base import Switches


def entry_of(request: Request, switches: Switches) -> dict[str, Any]:
    """Defaults are spelt out, since a later version may have others. The source is in the cell's `origin`."""
    model = request.model
    return {
        "model": {
            "name": model.name,
            "ignore": list(model.ignore),
            "trust_remote_code": model.trust_remote_code,
            "special_tokens": dict(model.special_tokens),
        },
        "target": request.target.model_dump(exclude_none=True, exclude={"toolchain"}),
        "verify": switches.verify,
        "imatrix": switches.imatrix,
    }
