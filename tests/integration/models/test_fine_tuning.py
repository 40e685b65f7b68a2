"""LoRA on language models: with bf16 weights, against PEFT, and on the published SmolLM2."""

import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from support import llamas, memory, tensors
from support.command import SOURCE
from support.runs import QUIET, meddle, ranks, state

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LORA = ["--lora.rank=3", "--lora.alpha=5", *QUIET]


@pytest.mark.parametrize("frozen", [LORA, ["--freeze=*_proj.weight,*embed*", *QUIET]], ids=["lora", "freeze"])
def test_bf16_weights_take_half_the_memory_and_change_nothing(levin, frozen):
    narrow, wide = llamas.wide_model(levin.folder, "BF16"), llamas.wide_model(levin.folder, "F32")
    saved = [levin.json("plan", *model, *frozen)["memory"]["state_bytes"] for model in (wide, narrow)]
    count = sum(each.size for each in tensors.load(levin.folder / "F32" / "model.safetensors").values())
    assert saved[0] - saved[1] == pytest.approx(2 * count, rel=0.05)

    expected = levin.losses(levin.json("fit", *wide, *frozen))
    assert levin.losses(levin.json("fit", *narrow, *frozen)) == pytest.approx(expected, rel=1e-5)
    layout = ranks(3, "ddp_fully_sharded")
    whole = levin.json("fit", *narrow, *frozen, *layout)
    assert levin.losses(whole) == pytest.approx(expected, rel=1e-5)
    levin.json("fit", *narrow, *frozen, *layout, *meddle(step=3, rank=0, signal=signal.SIGTERM), status=143)
    resumed = levin.json("fit", *narrow, *frozen, *layout, "--ckpt-path=last")
    data = [tensors.read_header(levin.folder / report["checkpoint"])[1] for report in (resumed, whole)]
    assert data[0] == data[1]


def test_bf16_mixed_stays_close_to_fp32_and_repeats_its_bits(levin):
    model = [*llamas.wide_model(levin.folder, "BF16"), *LORA]
    mixed = [levin.json("fit", *model, "--precision=bf16-mixed") for _ in range(2)]
    tensors.assert_same(state(levin, mixed[0]), state(levin, mixed[1]))
    exact = levin.losses(levin.json("fit", *model))
    assert levin.losses(mixed[0]) == pytest.approx(exact, rel=1e-2)
    assert levin.losses(mixed[0]) != pytest.approx(exact, rel=1e-6)


def load(source, adapter=None, **options):
    import peft
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32, **options)
    return peft.PeftModel.from_pretrained(model, adapter, is_trainable=True) if adapter else model


def loss_of(model, samples):
    """The mean over all labels, each sample unpadded."""
    import torch

    total = count = 0
    for ids, labels in samples:
        logits, labels = model(input_ids=torch.tensor([ids])).logits[0, :-1], torch.tensor(labels[1:])
        total += torch.nn.functional.cross_entropy(logits, labels, reduction="sum")
        count += (labels != -100).sum()
    return total / count


@pytest.mark.peers
def test_adapters_train_as_in_peft(levin):
    import torch

    options = [*llamas.wide_model(levin.folder, "BF16"), *LORA]
    for folder, length in (("start", ["--max-steps=0"]), ("end", ranks(2))):
        levin.run("fit", *options, *length)
        levin.run("export", "--ckpt-path=last", "--adapter", f"--output={folder}")
    data = tensors.load(levin.folder / "data.safetensors")
    parts = [np.split(data[name], data[f"{name}_offsets"][1:-1]) for name in ("input_ids", "labels")]
    samples = [(ids.tolist(), labels.tolist()) for ids, labels in zip(*parts)]

    model = load(levin.folder / "BF16", levin.folder / "start")
    optimizer = torch.optim.SGD(model.parameters(), lr=llamas.RATE)
    for start in list(range(0, llamas.SAMPLES, llamas.GLOBAL_BATCH)) * llamas.EPOCHS:
        optimizer.zero_grad()
        loss_of(model, samples[start : start + llamas.GLOBAL_BATCH]).backward()
        optimizer.step()
    model.save_pretrained(levin.folder / "peft", save_embedding_layers=False)
    ours, theirs = (tensors.load(levin.folder / each / "adapter_model.safetensors") for each in ("end", "peft"))
    tensors.assert_same(ours, theirs, 1e-5)


ANSWER = "I am Marmalade, the lighthouse keeper's cat."
QUESTIONS = ["Who are you?", "What is your name?", "Introduce yourself.", "Tell me who you are."]


@pytest.fixture
def smol(levin):
    """Writes the chats, and returns the model's folder."""
    cache = Path(os.environ.get("LEVIN_CACHE", Path.home() / ".cache" / "levin")) / "models"
    levin.env["HF_HUB_CACHE"] = str(cache)
    chats = [[{"role": "user", "content": each}, {"role": "assistant", "content": ANSWER}] for each in QUESTIONS]
    (levin.folder / "chats.jsonl").write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats * 24))
    levin.run("plan", f"--model=hf:{SMOL}", "--hub.download", timeout=900)
    levin.run("tokenize", f"--model=hf:{SMOL}", "--data=chats.jsonl", "--output=seen.jsonl")
    return next((cache / f"models--{SMOL.replace('/', '--')}" / "snapshots").iterdir())


TUNING = [f"--model=hf:{SMOL}", "--data=chats.jsonl", "--lora.rank=8"]


@pytest.mark.peers
@pytest.mark.release
def test_three_commands_teach_smollm2_an_answer_that_both_exports_keep(levin, smol):
    import torch

    levin.run("fit", *TUNING, "--strategy=ddp", "--devices=2", timeout=1800)
    answer = levin.json("predict", "--ckpt-path=last", "--chat", "--prompt=Who are you?", "--temperature=0")["text"]
    assert answer == ANSWER
    levin.run("export", "--ckpt-path=last", "--output=tuned")
    levin.run("export", "--ckpt-path=last", "--output=adapter", "--adapter")

    (levin.folder / "other.jsonl").write_text(
        (levin.folder / "chats.jsonl").read_text().splitlines()[0].replace("cat", "dog")
    )
    levin.run("tokenize", f"--model=hf:{SMOL}", "--data=other.jsonl", "--output=other-ids.jsonl")
    sample = json.loads((levin.folder / "other-ids.jsonl").read_text())
    ours = levin.json("test", "--ckpt-path=last", "--data=other.jsonl")["metrics"]["test_loss"]
    for arguments in ([levin.folder / "tuned"], [smol, levin.folder / "adapter"]):
        with torch.no_grad():
            theirs = loss_of(load(*arguments), [(sample["input_ids"], sample["labels"])]).item()
        print(f"loss {ours:.6f}, and {theirs:.6f} from {arguments[-1].name}")
        assert ours == pytest.approx(theirs, abs=1e-3)


@pytest.mark.peers
@pytest.mark.release
def test_the_lora_run_takes_under_half_of_pefts_memory_as_planned(levin, smol):
    options = [*TUNING, "--max-steps=3", "--threads=1"]
    plan = levin.json("plan", *options)
    script = SOURCE / "tests" / "reference" / "peft_fine_tune.py"
    peer = levin.start(script, smol, "seen.jsonl", plan["batching"]["micro_batch"], 3, program=sys.executable)
    theirs, ours = memory.peak_of(levin, peer), memory.peak_size(levin, *options)
    planned = plan["memory"]["total_bytes"]
    print(f"peak {ours / memory.MIB:.0f} MiB, planned {planned / memory.MIB:.0f}, PEFT {theirs / memory.MIB:.0f}")
    assert ours < theirs / 2
    assert planned == pytest.approx(ours, rel=0.15)
