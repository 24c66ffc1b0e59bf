"""Whether a rebuilt cell is the one that its manifest describes."""

from __future__ import annotations

from dataclasses import dataclass, field

from modelfarm.sources.findings import some_of
from modelfarm.store.artifact import Listed, Manifest, Verdict

SAME_BYTES, SAME_OUTPUTS, DIFFERENT, UNKNOWN = "same bytes", "same outputs", "different", "unknown"
# TensorRT chooses kernels by timing them, and each rounds in its own way. Distances from the original may differ by
# this factor, or by any amount below their floor; shares by this much.
_FACTOR = 2
_FLOORS = {"kl": 1e-4, "relative_error": 1e-3, "regret": 1e-3}
# What describes an engine holds its size or its kernels' names.
_MAY_DIFFER = (".engine", "engines.json", "tensorrt_llm/1/config.json")
_SHARES = {"top1": 0.02, "cosine": 1e-3}


@dataclass(frozen=True)
class Outcome:
    result: str
    summary: str
    details: list[str] = field(default_factory=list)

    @property
    def is_same(self) -> bool:
        return self.result in (SAME_BYTES, SAME_OUTPUTS)


def _built(manifest: Manifest) -> list[Listed]:
    return manifest.built_files or manifest.files


def has_engines(manifest: Manifest) -> bool:
    return any(file.name.endswith(".engine") for file in _built(manifest))


def _differing_files(then: Manifest, now: Manifest) -> list[str]:
    """A GGUF file is named after its cell, whose name depends on the runtime's default toolchain."""
    old, new = (
        {("" if f.name.endswith(".gguf") else f.name, f.sha256): f.name for f in _built(m)} for m in (then, now)
    )
    return sorted({(new | old)[file] for file in old.keys() ^ new.keys()})


def _causes(then: Manifest, now: Manifest) -> list[str]:
    old, new = ({(s.task, name): v for s in m.steps for name, v in s.versions.items()} for m in (then, now))
    moved = (f"{key[1]} was {old[key]}, and is {new[key]}" for key in old if new.get(key, old[key]) != old[key])
    own = [f"modelfarm was {then.modelfarm}, and is {now.modelfarm}"] if then.modelfarm != now.modelfarm else []
    return [*own, *dict.fromkeys(moved)]


def _measures(then: Verdict, now: Verdict) -> dict[str, bool]:
    """Each comparison in words, and whether it holds."""
    found = {}
    if then.sample is not None:
        is_same = then.sample == now.sample
        found["its answer is the same" if is_same else f"its answer was {then.sample!r}, and is {now.sample!r}"] = (
            is_same
        )
    for name in (*_FLOORS, *_SHARES):
        if (old := then.metrics.get(name)) is not None and (new := now.metrics.get(name)) is not None:
            slack = _SHARES.get(name) or max(_FLOORS[name], (_FACTOR - 1) * min(old, new))
            found[f"{name} was {old:.4g}, and is {new:.4g}"] = abs(old - new) <= slack
    return found


def compare(then: Manifest, now: Manifest, causes: list[str]) -> Outcome:
    """`causes` are known differences in the setup."""
    if not (differing := _differing_files(then, now)):
        built = {file.sha256 for file in _built(then)}
        if changed := [file.name for file in then.files if file.sha256 not in built]:
            unproven = f"that says nothing of {some_of(changed)}, which the manifest lists as split or cleaned since"
            return Outcome(UNKNOWN, "rebuilt to the bytes that it had before it was published", [unproven])
        return Outcome(SAME_BYTES, "rebuilt, and the same byte for byte")
    causes = [*causes, *_causes(then, now)]
    if not has_engines(then) or not all(name.endswith(_MAY_DIFFER) for name in differing):
        return Outcome(DIFFERENT, f"rebuilt, and different in {some_of(differing)}", causes)
    unknown = "rebuilt to other bytes, as engines may be, and its outputs cannot be compared"
    if now.verdict.status == "built, not run":
        return Outcome(UNKNOWN, unknown, now.verdict.notes[-1:])
    if then.verdict.status != "verified" or not (measures := _measures(then.verdict, now.verdict)):
        return Outcome(UNKNOWN, unknown, ["the first engine was never run, so its manifest has nothing of them"])
    if all(measures.values()):
        return Outcome(SAME_OUTPUTS, "rebuilt to other bytes, and the same by its outputs", list(measures))
    failed = [words for words, holds in measures.items() if not holds]
    return Outcome(DIFFERENT, "rebuilt, and different in its outputs", [*failed, *causes])
