"""The steps that compare one order's files with the original."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from modelfarm.backends.folders import WEIGHT_FILES
from modelfarm.backends.reference import CHUNK_TOKENS, reference_step, transformers_memory, useful_cpus
from modelfarm.core.graph import Layer, Needs, Node, Step, Task
from modelfarm.core.units import GIB, MIB

from . import serving
from .releases import ENGINE, INPUTS, REPOSITORY, builds_engines, release_of
from .steps import LIBRARY_MEMORY, Steps

GENERATE = Task("trtllm.tasks.generate")
VERIFY_TOKENIZER = Task("trtllm.tasks.verify_tokenizer")
VERIFY_ANSWERS = Task("trtllm.tasks.verify_answers")
VERIFY_WEIGHTS = Task("trtllm.tasks.verify_weights")


def verify_tokenizer(steps: Steps) -> Step:
    inputs: dict[str, Node] = {"repository": steps.repository(), "reference": _reference(steps)}
    params = {"tokenizer": f"{REPOSITORY}/{serving.TOKENIZER}"}
    needs = Needs(transformers_memory(steps.source.shape) + GIB)
    return steps.add(f"verify tokenizer for batches of {steps.order.batch}", VERIFY_TOKENIZER, params, inputs, needs)


def _reference(steps: Steps) -> Step:
    return reference_step(steps.source, steps.graph)


def _answers(steps: Steps) -> Step:
    order, engines = steps.order, builds_engines(steps.toolchain)
    folder = f"{REPOSITORY}/{ENGINE}" if engines else serving.CHECKPOINT
    launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", str(order.ranks)]
    runner = f"python3 -m trtllm.tasks.runner {INPUTS}/artifact/{folder} {order.tp} {order.pp}".split()
    if engines and (windows := order.network.windows):
        runner.append(str(list(windows) if release_of(steps.toolchain)["window_for_each_layer"] else windows[0]))
    params = {
        "command": [*(launcher if engines and order.ranks > 1 else []), *runner],
        "prompt": steps.prompt,
        "max_input_len": order.input,
        "max_output_len": order.output,
        "gpu": order.architecture,
    }
    inputs: dict[str, Node] = {
        "artifact": steps.engine() if engines else steps.quantized(),
        "tokenizer": steps.graph.view(
            steps.repository() if engines else Layer(steps.quantized(), without=WEIGHT_FILES)
        ),
        "reference": steps.graph.view(Layer(_reference(steps), only=("reference.json",))),
    }
    params["tokenizer"] = f"{REPOSITORY}/{serving.TOKENIZER}" if engines else serving.CHECKPOINT
    needs = replace(steps.needs(steps.size, MIB), memory=LIBRARY_MEMORY * order.ranks)
    return steps.add(f"generate {steps.name}", GENERATE, params, inputs, needs, gpus=steps.all_ranks)


def verify_answers(steps: Steps, baseline: Steps | None = None, notes: Sequence[str] = ()) -> Step:
    inputs: dict[str, Node] = {"answers": _answers(steps), "reference": _reference(steps)}
    inputs |= {"baseline": _answers(baseline)} if baseline else {}
    params = {"lossless": steps.order.is_lossless, "baseline": baseline and baseline.order.precision, "notes": notes}
    needs = Needs(200 * MIB, mapped=4 * CHUNK_TOKENS * steps.source.shape.vocabulary)
    return steps.add(f"verify {steps.name}", VERIFY_ANSWERS, params, inputs, needs)


def verify_weights(steps: Steps) -> Step:
    """In the reference toolchain, so that ModelOpt does not vouch for its own files."""
    reference, shape = _reference(steps), steps.source.shape
    inputs: dict[str, Node] = {"artifact": steps.quantized(), "reference": reference}
    memory = reference.needs.memory + 8 * shape.width * (shape.vocabulary + 2 * steps.order.network.hidden)
    needs = Needs(memory, mapped=steps.size, cpus=useful_cpus(shape))
    label, params = f"{steps.source.model.name}: verify {steps.name}", {"folder": serving.CHECKPOINT}
    return steps.graph.add(Step(label, VERIFY_WEIGHTS, reference.toolchain, params, inputs, needs))


def engine_checks(steps: Steps, compared: bool) -> tuple[Step, ...]:
    """The unquantized engine comes first, so that a fault is not mistaken for quantization loss."""
    tokenizer, baseline = verify_tokenizer(steps), steps.unquantized()
    if steps.order.is_lossless or not compared:
        return tokenizer, verify_answers(steps)
    if not baseline.fits_gpu:
        note = f"It was not compared with {baseline.order.precision}, which is too large for this GPU."
        return tokenizer, verify_answers(steps, notes=[note])
    return tokenizer, verify_answers(baseline), verify_answers(steps, baseline)
