"""Save a small random model of any class, as transformers itself would."""

import torch
import transformers


def run(step):
    for job in step.jobs:
        params = job.params
        torch.manual_seed(0)
        model_class = getattr(transformers, params["class"])
        model = model_class(model_class.config_class(**params["config"]))
        with torch.no_grad():
            for name, factor in params.get("scale", {}).items():
                model.get_parameter(name).mul_(factor)
        if params.get("untie"):
            model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight) * 0.1)
        model.to(getattr(torch, params.get("dtype", "float32"))).save_pretrained(job.out)
        if "pickle" in params:
            (job.out / "model.safetensors").unlink()
            weights = {**model.state_dict(), **{name: torch.tensor(value) for name, value in params["pickle"].items()}}
            torch.save(weights, job.out / "pytorch_model.bin")
        if "vocab_size" in str(params["config"]):
            transformers.AutoTokenizer.from_pretrained(step.inputs["tokenizer"]).save_pretrained(job.out)
