"""Find a model's weight files, and see that they are whole."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from concurrent.futures import Executor
from dataclasses import dataclass, field

from .findings import MENDED, Finding, RefusedError, some_of
from .headers import Tensor, Tensors, read_tensors
from .listing import Listing
from .selection import INDEX, entry_to_weights, why_no_weights
from .texts import Texts

_MAY_BE_TIED = re.compile(r"(lm_head|embed_tokens)\.weight$")


@dataclass
class Weights:
    files: list[str] = field(default_factory=list)
    tensors: Tensors | None = None  # None if they are not all known
    findings: list[Finding] = field(default_factory=list)


def read_headers(
    listing: Listing, names: Iterable[str], pool: Executor
) -> tuple[dict[str, Tensors | None], list[Finding]]:
    """Those of the sound files, and what is wrong with the others."""
    headers: dict[str, Tensors | None] = {}
    findings: list[Finding] = []
    for name, future in {name: pool.submit(read_tensors, listing, name) for name in names}.items():
        try:
            headers[name] = future.result()
        except RefusedError as error:
            findings += error.findings
    return headers, findings


def _sharded(listing: Listing, names: Collection[str], index: str, texts: Texts, pool: Executor) -> Weights:
    listed = texts.json(index).get("weight_map")
    if not listed or not isinstance(listed, dict):
        return Weights(findings=[Finding(f"{index} has no `weight_map`", "Download it again.")])
    shards = sorted(set(map(str, listed.values())))
    present = [shard for shard in shards if shard in names and "/" not in shard]
    headers, findings = read_headers(listing, present, pool)
    if missing := [shard for shard in shards if shard not in present]:
        verb = "is" if len(missing) == 1 else "are"
        findings.append(Finding(f"{index} lists {some_of(missing)}, which {verb} missing", "Copy or download it too."))
    if findings:
        return Weights(present, None, findings)
    if None in headers.values():
        return Weights(present, dict.fromkeys(listed, Tensor()))
    places = {name: shard for shard, header in headers.items() for name in header or ()}
    if absent := [name for name in listed if name not in places and not _MAY_BE_TIED.search(name)]:
        cause = f"{index} lists {some_of(absent)}, which no shard holds"
        findings.append(Finding(cause, "The files come from different saves: copy or download them all again."))
    elif len(places) < sum(len(header or ()) for header in headers.values()):
        if any(name not in (headers[shard] or ()) for name, shard in listed.items() if name in places):
            findings.append(
                Finding(f"{index} does not match its shards, which repeat tensors", "Save the model again.")
            )
    elif places != listed:
        texts.write(index, {**texts.json(index), "weight_map": places})
        findings.append(Finding(f"{index} is made to match its shards", "Save the model again.", MENDED))
    return Weights(present, {n: t for header in headers.values() for n, t in (header or {}).items()}, findings)


def weights_of(listing: Listing, names: Collection[str], texts: Texts, pool: Executor) -> Weights:
    if not (entry := entry_to_weights(names)):
        return Weights(findings=[why_no_weights(names)])
    if entry.endswith(INDEX):
        return _sharded(listing, names, entry, texts, pool) if entry in texts else Weights()
    headers, findings = read_headers(listing, [entry], pool)
    if headers.get(entry) == {}:
        findings.append(Finding(f"{entry} holds no tensors", "Save the model again, with its weights gathered."))
    return Weights([entry], headers.get(entry) or None, findings)
