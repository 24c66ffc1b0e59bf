"""Write a file from an earlier one that has the same tensors under other metadata."""

from __future__ import annotations

import hashlib
from pathlib import Path

from harness.output_file import OutputFile
from harness.step import Job, Step

from .gguf_header import header_bytes, read_header
from .one_pass import MODEL_FILE
from .specimen import Layout

_COPY_BYTES = 1 << 22


def donor_for(step: Step, number: int) -> Path | None:
    return next(step.inputs["donors"].glob(f"{number}-*"), None) if "donors" in step.inputs else None


def copy_tensors(donor: Path, job: Job, layout: Layout) -> bool:
    """False if it does not fit. It is hashed on the way, since a user can edit it through an exported link."""
    header = read_header(donor)
    if list(header.tensors.values()) != list(layout.tensors.values()):
        return False
    file = OutputFile(job.out / MODEL_FILE)
    file.write(header_bytes(layout.metadata, layout.tensors.values()))
    with donor.open("rb") as source:
        seen = hashlib.sha256(source.read(min(header.offsets.values())))
        while chunk := source.read(_COPY_BYTES):
            seen.update(chunk)
            file.write(chunk)
    digest = file.finish()
    if not donor.name.endswith(seen.hexdigest()):
        (job.out / MODEL_FILE).unlink()
        return False
    job.digests[MODEL_FILE], job.result["tensors_reused"] = digest, True
    return True
