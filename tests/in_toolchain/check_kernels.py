"""A task that compares the kernels with the toolchain's libggml, byte for byte."""

import math
import subprocess
import sys
import unittest
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType
from numpy.typing import NDArray

from harness.step import StepError
from llamacpp.tasks import kernels, tools

Floats = NDArray[np.float32]
Random = np.random.Generator
Draw = Callable[[Random, tuple[int, ...]], NDArray[Any]]

GGML = tools.ggml()
TYPES = sorted(kernels.TYPES)
LARGEST = float(np.finfo(np.float32).max)


def in_runs(draw: Draw, length: int) -> Draw:
    """Repeat each draw for a run of weights."""
    return lambda rng, shape: draw(rng, (math.prod(shape) // length,)).repeat(length).reshape(shape)


def powers_of_ten(low: float, high: float) -> Draw:
    return lambda rng, shape: 10 ** rng.uniform(low, high, shape)


def times(left: Draw, right: Draw) -> Draw:
    return lambda rng, shape: left(rng, shape) * right(rng, shape)


def gaussian(rng: Random, shape: tuple[int, ...]) -> NDArray[Any]:
    return rng.normal(0, 0.05, shape)


def bfloat16(rng: Random, shape: tuple[int, ...]) -> NDArray[Any]:
    return (gaussian(rng, shape).astype(np.float32).view(np.uint32) & 0xFFFF0000).view(np.float32)


def mixed(rng: Random, shape: tuple[int, ...]) -> NDArray[Any]:
    """Groups of every kind, side by side in one block."""
    kinds = [draw(rng, shape) for draw in UNMIXED.values()]
    return np.choose(in_runs(lambda rng, shape: rng.uniform(0, len(kinds), shape), 32)(rng, shape).astype(int), kinds)


UNMIXED: dict[str, Draw] = {
    "gaussian": gaussian,
    "bfloat16": bfloat16,
    "small integers": lambda rng, shape: rng.integers(-8, 9, shape) / 16,
    "halves": lambda rng, shape: rng.integers(-254, 255, shape) / 2,
    "heavy tails": lambda rng, shape: rng.standard_t(1.5, shape) / 50,
    "sparse": lambda rng, shape: gaussian(rng, shape) * (rng.random(shape) < 0.05),
    "zero": lambda rng, shape: np.zeros(shape),
    "signed zeros": lambda rng, shape: gaussian(rng, shape) * 0,
    "constant": in_runs(gaussian, 256),
    "constant groups": in_runs(gaussian, 32),
    "nearly constant": times(in_runs(gaussian, 32), lambda rng, shape: 1 + rng.integers(0, 4, shape) * 2.0**-22),
    "offset": times(in_runs(gaussian, 32), lambda rng, shape: rng.normal(1, 0.01, shape)),
    "positive": lambda rng, shape: abs(gaussian(rng, shape)),
    "negative": lambda rng, shape: -abs(gaussian(rng, shape)),
    "uneven groups": times(gaussian, in_runs(powers_of_ten(-4, 1), 16)),
    "small": times(gaussian, in_runs(powers_of_ten(-16, -2), 256)),
    "tiny": times(gaussian, in_runs(powers_of_ten(-44, -14), 256)),
    "large": times(gaussian, in_runs(powers_of_ten(2, 9), 256)),
}
OVERFLOWING: dict[str, Draw] = {
    "huge": times(gaussian, in_runs(powers_of_ten(9, 40), 256)),
    "every magnitude": times(gaussian, in_runs(powers_of_ten(-44, 40), 16)),
}
WEIGHTS = {**UNMIXED, "mixed": mixed, **OVERFLOWING}
IMPORTANCES: dict[str, Draw | None] = {
    "none": None,
    "typical": powers_of_ten(-1, 1),
    "wide": powers_of_ten(-12, 8),
    "zeros": lambda rng, shape: rng.random(shape) * (rng.random(shape) < in_runs(Random.random, 32)(rng, shape) - 0.3),
}


def sample(draw: Draw, rng: Random, *shape: int) -> Floats:
    return draw(rng, shape).clip(-LARGEST, LARGEST).astype(np.float32)


class QuantizeTest(unittest.TestCase):
    def assert_matches_ggml(self, name: str, rows: Floats, importance: Floats | None) -> None:
        ggml_type = GGMLQuantizationType[name]
        expected = GGML.quantize(ggml_type, rows, importance)
        actual = kernels.quantize(name, rows, importance)
        self.assertEqual((actual.shape, actual.dtype), (expected.shape, expected.dtype))
        wrong = np.argwhere((actual != expected).reshape(-1, GGML_QUANT_SIZES[ggml_type][1]))
        self.assertEqual(len(wrong), 0, f"the first (block, byte) pairs that differ: {wrong[:6].tolist()}")

    def test_every_distribution(self) -> None:
        rng = np.random.default_rng(1)
        for weights, draw_weights in WEIGHTS.items():
            for importances, draw_importance in IMPORTANCES.items():
                rows = sample(draw_weights, rng, 67, 768)
                importance = sample(draw_importance, rng, 768) if draw_importance else None
                for name in TYPES:
                    with self.subTest(type=name, weights=weights, importance=importances):
                        self.assert_matches_ggml(name, rows, importance)

    def test_shapes_that_do_not_fill_whole_tiles(self) -> None:
        rng = np.random.default_rng(2)
        for name in TYPES:
            block = GGML_QUANT_SIZES[GGMLQuantizationType[name]][0]
            for count, blocks in (1, 1), (63, 1), (64, 1), (65, 1), (2, 3), (7, 18), (1, 43), (5, 43), (1, 344):
                rows = sample(bfloat16, rng, count, blocks * block)
                for importance in None, sample(powers_of_ten(-1, 1), rng, blocks * block):
                    with self.subTest(type=name, shape=rows.shape, importance=importance is not None):
                        self.assert_matches_ggml(name, rows, importance)

    def test_scales_at_every_float16_tie(self) -> None:
        halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
        ties = (halves + np.append(halves[1:], np.float32(65536))) / 2
        scales = np.concatenate([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
        rows = np.zeros((2 * len(scales), 32), dtype=np.float32)
        rows[:, 0] = np.concatenate([scales, -scales]) * 8
        self.assert_matches_ggml("Q4_0", rows, None)

    def test_read_only_and_unaligned_rows(self) -> None:
        rows = sample(gaussian, np.random.default_rng(3), 70, 256)
        mapped = np.frombuffer(b"\0" + rows.tobytes(), dtype=np.float32, offset=1).reshape(rows.shape)
        for name in TYPES:
            np.testing.assert_array_equal(
                kernels.quantize(name, mapped, abs(rows[0])), kernels.quantize(name, rows, abs(rows[0]))
            )

    def test_threads_agree(self) -> None:
        rows = sample(gaussian, np.random.default_rng(4), 128, 1024)
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(lambda name: kernels.quantize(name, rows, None), TYPES * 3))
        for name, result in zip(TYPES * 3, results, strict=True):
            np.testing.assert_array_equal(result, kernels.quantize(name, rows, None))

    def test_a_second_process_loads_from_the_cache(self) -> None:
        kernels.quantize("Q4_K", np.ones((1, 256), dtype=np.float32), None)
        script = (
            "from llamacpp.tasks.kernels.compiling import quantizer\nassert quantizer('Q4_K', False).stats.cache_hits"
        )
        subprocess.run([sys.executable, "-c", script], check=True)

    def test_refuses_shapes_that_do_not_fit(self) -> None:
        rows = np.ones((2, 576), dtype=np.float32)
        for name, importance in ("Q4_K", None), ("Q4_0", np.ones(512, dtype=np.float32)):
            with self.assertRaises(ValueError):
                kernels.quantize(name, rows, importance)
            with self.assertRaises(ValueError):
                GGML.quantize(GGMLQuantizationType[name], rows, importance)


class LibraryTest(unittest.TestCase):
    def test_missing_importance_raises_instead_of_aborting(self) -> None:
        self.assertFalse(GGML.requires_importance(GGMLQuantizationType.Q4_K))
        self.assertTrue(GGML.requires_importance(GGMLQuantizationType.IQ2_XXS))
        with self.assertRaises(ValueError):
            GGML.quantize(GGMLQuantizationType.IQ2_XXS, np.ones((1, 256), dtype=np.float32), None)

    def test_threads_may_race_to_build_a_grid(self) -> None:
        rows = sample(gaussian, np.random.default_rng(5), 4, 256)
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(lambda _: GGML.quantize(GGMLQuantizationType.IQ3_XXS, rows, None), range(4)))
        self.assertEqual(len({result.tobytes() for result in results}), 1)


class FloatsTest(unittest.TestCase):
    PATTERNS = np.arange(2**16, dtype=np.uint16).reshape(256, 256)

    def test_widen_every_bfloat16(self) -> None:
        for halves in self.PATTERNS, self.PATTERNS.T, self.PATTERNS[63, :37], self.PATTERNS[:0]:
            np.testing.assert_array_equal(kernels.widen_bf16(halves).view(np.uint32), halves.astype(np.uint32) << 16)

    def test_widen_every_float16(self) -> None:
        for halves in self.PATTERNS, self.PATTERNS.T, self.PATTERNS[63, :37], self.PATTERNS[:0]:
            actual, expected = kernels.widen_f16(halves), halves.view(np.float16).astype(np.float32)
            np.testing.assert_array_equal(actual, expected, strict=True)
            np.testing.assert_array_equal(np.signbit(actual), np.signbit(expected))

    def test_largest_magnitude(self) -> None:
        rng = np.random.default_rng(6)
        self.assertEqual(kernels.largest_magnitude(np.empty(0, dtype=np.float32)), 0)
        for draw in WEIGHTS.values():
            values = sample(draw, rng, 3, 256)[:, :251]
            self.assertEqual(kernels.largest_magnitude(values), abs(values).max())

    def test_largest_magnitude_finds_a_bad_value_anywhere(self) -> None:
        for bad in math.inf, -math.inf, math.nan, -math.nan:
            for position in range(131):
                values = np.full(131, LARGEST, dtype=np.float32)
                values[position] = bad
                np.testing.assert_equal(kernels.largest_magnitude(values), abs(bad))


def run(step):
    result = unittest.TextTestRunner().run(unittest.defaultTestLoader.loadTestsFromModule(sys.modules[__name__]))
    step.job.result = {"tests": result.testsRun}
    if not result.wasSuccessful():
        raise StepError("\n".join(f"{test}\n{trace}" for test, trace in [*result.failures, *result.errors][:3]))
