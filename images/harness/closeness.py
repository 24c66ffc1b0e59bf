"""How far an artifact's outputs are from the original's, and how far they may be."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Dict, Iterable, List, Tuple

import numpy as np

from .verdict import Verdict

Arrays = Dict[str, Any]
Cases = List[Tuple[Arrays, Arrays]]  # inputs, and the original's outputs
_CASES = "cases.npz"


@dataclass(frozen=True)
class Tolerance:
    error: float  # of outputs, relative to their usual size
    kl: float  # of predicted tokens, in nats
    every_row: bool  # not only on average


# Each is several times what rounding gave on trained models. A wrong rotary base or mask gives a KL of 0.1 and more.
TOLERANCES = {
    "fp32": Tolerance(error=0.002, kl=0.0001, every_row=True),
    "fp16": Tolerance(error=0.05, kl=0.01, every_row=True),
    "bf16": Tolerance(error=0.1, kl=0.02, every_row=False),
    "int8": Tolerance(error=0.35, kl=0.25, every_row=False),
}
_ENOUGH_FOR_A_SHARE = 30
_ROW_SLACK = 10  # one row's KL, over the mean's limit


def save_cases(folder: Path, cases: Cases) -> None:
    arrays = {
        f"{index} {side} {name}": array
        for index, case in enumerate(cases)
        for side, named in enumerate(case)
        for name, array in named.items()
    }
    np.savez(folder / _CASES, **arrays)


def load_cases(folder: Path) -> Cases:
    cases: dict[str, tuple[Arrays, Arrays]] = {}
    with np.load(folder / _CASES) as arrays:
        for key in arrays.files:
            index, side, name = key.split()
            cases.setdefault(index, ({}, {}))[int(side)][name] = arrays[key]
    return list(cases.values())


def shape_of(inputs: Arrays) -> str:
    main = inputs["input_ids"] if "input_ids" in inputs else next(iter(inputs.values()))
    padded = "attention_mask" in inputs and not inputs["attention_mask"].all()
    return "x".join(map(str, main.shape)) + (" padded" if padded else "")


def _log_softmax(row: Any) -> Any:
    shifted = row.astype(np.float64) - row.max()
    return shifted - np.log(np.exp(shifted).sum())


def _rows(name: str, array: Any, inputs: Arrays) -> Any:
    """One for each token or picture. What a model gives at padding means nothing."""
    mask = inputs.get("attention_mask")
    if mask is not None and "decoder_input_ids" not in inputs:
        if name in ("start_logits", "end_logits"):
            return np.where(mask, array, 0)
        if array.ndim == 3:
            return array[mask.astype(bool)]
    return array.reshape(-1, array.shape[-1]) if array.ndim == 3 else array.reshape(len(array), -1)


class Comparison:
    """Adds a check to the verdict for each comparison, and keeps the verdict's metrics up to date."""

    def __init__(self, verdict: Verdict, precision: str) -> None:
        self._verdict, self._allowed = verdict, TOLERANCES[precision]
        self._divergences: list[float] = []
        self._agreements: list[bool] = []

    def _note_predictions(self, expected: Iterable[Any], found: Iterable[Any]) -> Any:
        start = len(self._divergences)
        for original, row in zip(map(_log_softmax, expected), map(_log_softmax, found)):
            self._divergences.append(float(np.exp(original) @ (original - row)))
            self._agreements.append(bool(original.argmax() == row.argmax()))
        every = np.array(self._divergences)
        if np.isfinite(every).all():
            kl, error = max(0.0, float(every.mean())), float(every.std() / np.sqrt(len(every)))
            self._verdict.metrics.update(kl=kl, kl_error=error)
        if len(every) >= _ENOUGH_FOR_A_SHARE:
            self._verdict.metrics["top1"] = round(float(np.mean(self._agreements)), 4)
        return every[start:]

    def _comparable(self, check: str, expected: Any, found: Any) -> bool:
        if found.shape != expected.shape:
            self._verdict.check(check, False, f"of shape {found.shape}, not {expected.shape}")
        elif not np.isfinite(found).all():
            self._verdict.check(check, False, "NaN or infinity")
        else:
            return True
        return False

    def predictions(self, check: str, expected: Any, found: Any) -> None:
        """Rows of logits or log-probabilities."""
        if self._comparable(check, expected, found):
            each, limit = self._note_predictions(expected, found), self._allowed.kl
            passed = each.mean() <= limit and (each.max() <= _ROW_SLACK * limit or not self._allowed.every_row)
            detail = f"KL {each.mean():.2g} over {len(each)} tokens, {each.max():.2g} at worst; the limit is {limit}"
            self._verdict.check(check, passed, detail)

    def outputs(self, inputs: Arrays, expected: Arrays, found: Arrays) -> None:
        """Compares those that the artifact gives, of which there must be one."""
        names = [name for name in expected if name in found]
        if not names:
            self._verdict.check("outputs", False, f"it gives {', '.join(found)}, and none of {', '.join(expected)}")
        if "logits" in names:
            names = ["logits"]
        for name in names:
            check = f"{name} at {shape_of(inputs)}"
            if found[name].shape != expected[name].shape:
                self._comparable(check, expected[name], found[name])
            else:
                self._rows(check, name, *(_rows(name, side[name], inputs) for side in (expected, found)))

    def _rows(self, check: str, name: str, expected: Any, found: Any) -> None:
        found = found.astype(np.float32)
        if not self._comparable(check, expected, found):
            return
        sizes, metrics = np.linalg.norm(expected, axis=1), self._verdict.metrics
        # A classifier's few logits may all be near zero, where only their absolute error matters.
        usual = max(float(np.sqrt(np.mean(sizes**2))), 1.0 if name == "logits" else 1e-12)
        errors = np.linalg.norm(found - expected, axis=1) / usual
        error = float(errors.max() if self._allowed.every_row else errors.mean())
        passed, detail = error <= self._allowed.error, f"relative error {error:.2g}; the limit is {self._allowed.error}"
        metrics["relative_error"] = max(error, metrics.get("relative_error", 0))
        if name == "logits" and expected.shape[1] > 1:
            kl = self._note_predictions(expected, found).mean()
            passed, detail = (
                passed and kl <= self._allowed.kl,
                f"{detail}. KL {kl:.2g}; the limit is {self._allowed.kl}",
            )
        elif name == "last_hidden_state":
            cosine = np.mean((found * expected).sum(1) / (np.linalg.norm(found, axis=1) * sizes + 1e-30))
            metrics["cosine"] = round(min(float(cosine), metrics.get("cosine", 1)), 6)
        self._verdict.check(check, passed, detail)
