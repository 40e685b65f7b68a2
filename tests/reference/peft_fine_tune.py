"""The LoRA run of the manual in transformers with PEFT, to compare memory with: MODEL SAMPLES.jsonl BATCH STEPS.

It takes PyTorch's leanest way: the frozen weights stay bf16, and there is no Trainer."""

import json
import sys
from pathlib import Path

import peft
import torch
from transformers import AutoModelForCausalLM


def padded(rows, value):
    return torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=value)


def main(name, path, batch, steps):
    samples = [json.loads(line) for line in Path(path).read_text().splitlines()]
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16, local_files_only=True)
    model = peft.get_peft_model(model, peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"))
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad])
    for step in range(int(steps)):
        chosen = [samples[(step * int(batch) + i) % len(samples)] for i in range(int(batch))]
        ids, labels = (
            padded([each["input_ids"] for each in chosen], 0),
            padded([each["labels"] for each in chosen], -100),
        )
        model(input_ids=ids, labels=labels, use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    main(*sys.argv[1:])
