"""How an export differs from the one that it replaces, from their manifests."""

from __future__ import annotations

from contextlib import suppress
from typing import Any


def _steps(manifest: Any) -> dict[str, Any]:
    """Those that made the files. A check changes none."""
    checks = ("verify", "reference")
    steps = {step["label"].rpartition(": ")[2]: step for step in manifest["steps"]}
    return {name: step for name, step in steps.items() if not name.startswith(checks)}


def _causes(earlier: Any, now: Any) -> list[str]:
    before, after = _steps(earlier), _steps(now)
    causes = [f"it was made with the step `{name}`" for name in before if name not in after]
    causes += [f"it was made without the step `{name}`" for name in after if name not in before]
    if any(before[name]["params"] != after[name]["params"] for name in before.keys() & after.keys()):
        causes.append("it had other options")
    if earlier["source"]["files"] != now["source"]["files"]:
        causes.append("its source differed")
    if any(earlier["toolchains"].get(s["toolchain"]) != now["toolchains"][s["toolchain"]] for s in after.values()):
        causes.append("its toolchain differed")
    return causes or ["its files differed"]


def replacement_notice(earlier: Any, now: dict[str, Any]) -> str | None:
    with suppress(KeyError, TypeError, AttributeError):  # there was none, or it says too little
        causes = _causes(earlier, now) if earlier["files"] != now["files"] else []
        if earlier["verdict"]["status"] == "verified" != now["verdict"]["status"]:
            causes.append(f"it was verified, and this one is {now['verdict']['status']}")
        if causes:
            return f"{now['id']} replaces an earlier export: {'; '.join(causes)}."
    return None
