"""Save an adapter with random weights through peft."""

import peft
import torch
import transformers


def run(step):
    torch.manual_seed(0)
    settings = {"task_type": "CAUSAL_LM", **step.job.params["lora"]}
    if settings["task_type"] == "SEQ_CLS":
        model = transformers.AutoModelForSequenceClassification.from_pretrained(step.inputs["source"], num_labels=5)
    else:
        model = transformers.AutoModelForCausalLM.from_pretrained(step.inputs["source"], dtype=torch.float32)
    adapted = peft.get_peft_model(model, peft.LoraConfig(**settings))
    with torch.no_grad():
        for weight in (weight for weight in adapted.parameters() if weight.requires_grad):
            weight.add_(torch.randn_like(weight) * 0.02)
    adapted.peft_config["default"].base_model_name_or_path = step.job.params["base"]
    adapted.save_pretrained(step.job.out, save_embedding_layers=False)
