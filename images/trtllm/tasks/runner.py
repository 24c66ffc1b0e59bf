"""python3 -m trtllm.tasks.runner FOLDER TP PP [WINDOW]: answer requests.json into replies.json, greedily.

An engine of several ranks needs one such process for each, under mpirun. NVIDIA's run.py makes the same calls, but
answers only one batch each time that it loads an engine.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

REQUESTS, REPLIES = Path("requests.json"), Path("replies.json")

# From a prompt's tokens, the most new ones and the one that ends a reply, to the reply. Only rank 0 gets one.
Generate = Callable[[list[int], int, int], list[int]]


def load_engine(folder: Path, longest_prompt: int, longest_reply: int, window: Any = None) -> Generate:
    import tensorrt_llm
    import torch
    from tensorrt_llm.runtime import ModelRunnerCpp

    rank, limits = tensorrt_llm.mpi_rank(), {"max_input_len": longest_prompt, "max_output_len": longest_reply}
    limits["max_attention_window_size"] = window
    runner = ModelRunnerCpp.from_dir(engine_dir=str(folder), rank=rank, max_batch_size=1, max_beam_width=1, **limits)

    def generate(prompt: list[int], most: int, end: int) -> list[int]:
        options = {"max_new_tokens": most, "end_id": end, "pad_id": end, "top_k": 1}
        batch = [torch.tensor(prompt, dtype=torch.int32)]
        output = runner.generate(batch, output_sequence_lengths=True, return_dict=True, **options)
        torch.cuda.synchronize()
        return [] if rank else output["output_ids"][0][0][len(prompt) : int(output["sequence_lengths"][0][0])].tolist()

    return generate


def load_checkpoint(folder: Path, longest_prompt: int, longest_reply: int, tp: int, pp: int) -> Generate:
    from tensorrt_llm import LLM, SamplingParams

    parallel = {"tensor_parallel_size": tp, "pipeline_parallel_size": pp}
    model = LLM(model=str(folder), max_batch_size=1, max_seq_len=longest_prompt + longest_reply, **parallel)

    def generate(prompt: list[int], most: int, end: int) -> list[int]:
        (answer,) = model.generate([prompt], SamplingParams(max_tokens=most, end_id=end, top_k=1), use_tqdm=False)
        return list(answer.outputs[0].token_ids)

    return generate


def _ended(reply: list[int], most: int, end: int) -> list[int]:
    """Whether the end token is given back differs between versions. Here it always is."""
    if end in reply:
        return reply[: reply.index(end) + 1]
    return reply if len(reply) == most else [*reply, end]


def main() -> None:
    folder, tp, pp = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    requests: list[dict[str, Any]] = json.loads(REQUESTS.read_bytes())
    longest = max(len(request["prompt"]) for request in requests), max(request["most"] for request in requests)
    is_engine = (folder / "rank0.engine").exists()
    window = json.loads(sys.argv[4]) if sys.argv[4:] else None
    generate = load_engine(folder, *longest, window) if is_engine else load_checkpoint(folder, *longest, tp, pp)
    replies = [_ended(generate(r["prompt"], r["most"], r["end"]), r["most"], r["end"]) for r in requests]
    from tensorrt_llm import mpi_rank

    if mpi_rank() == 0:
        REPLIES.write_text(json.dumps(replies))


if __name__ == "__main__":
    main()
