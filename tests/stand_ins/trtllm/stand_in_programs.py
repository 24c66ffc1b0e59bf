"""A converter, a builder and a runtime for Llama models, in NumPy. STAND_IN_FAULT makes them go wrong quietly."""

import json
import os
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
from safetensors import deserialize
from safetensors.numpy import load_file, save_file
from stand_in_options import numbers, parser

VERSION = metadata.version("tensorrt-llm")
FAULT = os.environ.get("STAND_IN_FAULT")


def _bfloat16_weights(path):
    return {
        name: (np.frombuffer(tensor["data"], np.uint16).astype(np.uint32) << 16).view("f4").reshape(tensor["shape"])
        for name, tensor in deserialize(path.read_bytes())
    }


def _matrices(weights, layer, rank, ranks):
    def part(name, axis=0):
        return np.split(weights[f"model.layers.{layer}.{name}_proj.weight"], ranks, axis)[rank]

    fc, gate = ("mlp.up", "mlp.gate") if FAULT == "swaps-gate" else ("mlp.gate", "mlp.up")
    return {
        "attention.qkv": np.concatenate([part(f"self_attn.{name}") for name in "qkv"]),
        "attention.dense": part("self_attn.o", 1),
        "mlp.fc": part(fc),
        "mlp.gate": part(gate),
        "mlp.proj": part("mlp.down", 1),
    }


def _write_checkpoint(args, algorithm):
    source, out, ranks = Path(args.model_dir), Path(args.output_dir), int(args.tp_size or 1)
    config, weights = json.loads((source / "config.json").read_bytes()), _bfloat16_weights(source / "model.safetensors")
    for rank in range(ranks):
        tensors = {"vocab_embedding.weight": weights["model.embed_tokens.weight"].astype(args.dtype)}
        tensors["ln_f.weight"] = weights["model.norm.weight"].astype(args.dtype)
        for layer in range(config["num_hidden_layers"]):
            for name, matrix in _matrices(weights, layer, rank, ranks).items():
                stored = {"weight": matrix.astype(args.dtype)}
                if algorithm and FAULT != "ignores-quantization":
                    scale = abs(matrix).max(1) / 127
                    stored = {"weight": np.rint(matrix.T / scale).astype(np.int8), "per_channel_scale": scale}
                tensors |= {f"layers.{layer}.{name}.{part}": value for part, value in stored.items()}
        named = {f"transformer.{name}": np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
        save_file(named, out / f"rank{rank}.safetensors")
    kept = ("num_hidden_layers", "hidden_size", "num_attention_heads", "vocab_size")
    own = {"dtype": args.dtype, "rotary_base": config["rope_theta"], "norm_epsilon": config["rms_norm_eps"]}
    own |= {"mapping": {"tp_size": ranks, "pp_size": 1}, "quantization": {"quant_algo": algorithm}}
    (out / "config.json").write_text(json.dumps({key: config[key] for key in kept} | own))


def script(program):
    args = parser(program, VERSION).parse_args()
    if program == "quantize":
        rows = Path("cnn_dailymail/rows.jsonl").read_text().splitlines()[: int(args.calib_size)]
        print("calibrating on", json.loads(rows[0])["article"][:40])
        _write_checkpoint(args, {"fp8": "FP8"}[args.qformat])
    else:
        _write_checkpoint(args, {"int8": "W8A16"}[args.weight_only_precision] if args.use_weight_only else None)


def build():
    args = parser("build", VERSION).parse_args()
    checkpoint, out = Path(args.checkpoint_dir), Path(args.output_dir)
    out.mkdir(parents=True)
    for path in checkpoint.glob("*.safetensors"):
        shutil.copyfile(path, out / f"{path.stem}.engine")
    limits = ("max_batch_size", "max_input_len", "max_seq_len" if numbers(VERSION) >= [0, 11] else "max_output_len")
    built = {name: int(getattr(args, name)) for name in limits} | {"plugin_config": {"gemm_plugin": args.gemm_plugin}}
    model = json.loads((checkpoint / "config.json").read_bytes())
    (out / "config.json").write_text(
        json.dumps({"version": VERSION, "pretrained_config": model, "build_config": built})
    )


def mpirun():
    at = sys.argv.index("-n")
    assert set(sys.argv[1:at]) <= {"--allow-run-as-root", "--oversubscribe"}
    ranks, command = sys.argv[at + 1], sys.argv[at + 2 :]
    places = [{"OMPI_COMM_WORLD_RANK": str(rank), "OMPI_COMM_WORLD_SIZE": ranks} for rank in range(int(ranks))]
    processes = [subprocess.Popen(command, env=os.environ | place) for place in places]
    sys.exit(max(process.wait() for process in processes))


def mpi_rank():
    return int(os.environ.get("OMPI_COMM_WORLD_RANK", 0))


def _product(states, tensors, name):
    weight = tensors[f"{name}.weight"]
    return states @ weight * tensors[f"{name}.per_channel_scale"] if weight.dtype == np.int8 else states @ weight.T


class ModelRunnerCpp:
    """Rank 0 computes for all. It suits the tests' random models: equal numbers of heads, tied, norms of one."""

    @classmethod
    def from_dir(
        cls, engine_dir, *, rank, max_batch_size, max_input_len, max_output_len, max_beam_width,
        max_attention_window_size=None,
    ):  # fmt: skip
        assert isinstance(max_attention_window_size, (type(None), list if numbers(VERSION) >= [0, 13] else int))
        self = cls()
        self.config = json.loads(Path(engine_dir, "config.json").read_bytes())["pretrained_config"]
        self.ranks = [load_file(path) for path in sorted(Path(engine_dir).glob("*.engine"))]
        assert len(self.ranks) == int(os.environ.get("OMPI_COMM_WORLD_SIZE", 1)), "one process for each rank"
        self.embedding = self.ranks[0]["transformer.vocab_embedding.weight"].astype("f4")
        self.limits = max_batch_size, max_input_len, max_output_len
        return self

    def _normed(self, states):
        return states / np.sqrt((states**2).mean(-1, keepdims=True) + self.config["norm_epsilon"])

    def _attention(self, states, tensors, layer):
        size = self.config["hidden_size"] // self.config["num_attention_heads"]
        fused = _product(states, tensors, f"{layer}.attention.qkv")
        queries, keys, values = fused.reshape(len(states), 3, -1, size).transpose(1, 2, 0, 3)
        angles = np.outer(np.arange(len(states)), self.config["rotary_base"] ** -np.arange(0, 1, 2 / size))
        cos, sin = np.tile(np.cos(angles, dtype="f4"), 2), np.tile(np.sin(angles, dtype="f4"), 2)
        queries, keys = (
            x * cos + np.concatenate([-x[..., size // 2 :], x[..., : size // 2]], -1) * sin for x in (queries, keys)
        )
        weights = np.tril(np.exp(queries @ keys.transpose(0, 2, 1) / size**0.5))
        mixed = (weights @ values / weights.sum(-1, keepdims=True)).transpose(1, 0, 2).reshape(len(states), -1)
        return _product(mixed, tensors, f"{layer}.attention.dense")

    def _mlp(self, states, tensors, layer):
        fc, gate = (_product(states, tensors, f"{layer}.mlp.{name}") for name in ("fc", "gate"))
        return _product(fc / (1 + np.exp(-fc)) * gate, tensors, f"{layer}.mlp.proj")

    def _next(self, tokens):
        states = self.embedding[tokens]
        for layer in (f"transformer.layers.{index}" for index in range(self.config["num_hidden_layers"])):
            for block in (self._attention, self._mlp):
                states = states + sum(block(self._normed(states), tensors, layer) for tensors in self.ranks)
        return int((self.embedding @ states[-1]).argmax())

    def generate(self, batch, *, max_new_tokens, end_id, pad_id, top_k, output_sequence_lengths, return_dict):
        assert all(np.less_equal([len(batch), len(batch[0]), max_new_tokens], self.limits))
        if mpi_rank():
            return []
        tokens, most = batch[0].tolist(), len(batch[0]) + max_new_tokens
        while len(tokens) < most and (token := self._next(tokens)) != end_id:
            tokens.append(token)
        padded = tokens + [end_id] * (most - len(tokens))
        return {"output_ids": np.array([[padded]]), "sequence_lengths": np.array([[len(tokens)]])}
