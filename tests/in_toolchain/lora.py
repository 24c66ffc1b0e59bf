"""Save an adapter with random weights through peft."""

import peft
import torch
import transformers


def run(step):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_pretrained(step.inputs["source"], dtype=torch.float32)
    adapted = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", **step.job.params["lora"]))
    with torch.no_grad():
        for weight in (weight for weight in adapted.parameters() if weight.requires_grad):
            weight.add_(torch.randn_like(weight) * 0.02)
    adapted.peft_config["default"].base_model_name_or_path = step.job.params["base"]
    adapted.save_pretrained(step.job.out, save_embedding_layers=False)
