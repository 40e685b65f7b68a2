"""The llama model against live `transformers`: small random models, and the published SmolLM2."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
from support import llamas
from support.command import SOURCE

pytestmark = pytest.mark.peers

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS = [
    "The quick brown fox jumps over the lazy dog, and then it rests beneath an old oak tree.",
    "<|im_start|>user\nWhat is 17 times 3?<|im_end|>\n<|im_start|>assistant\nIt is 51.<|im_end|>\n",
    "def mean(values):\n    return sum(values) / len(values)\n",
]


@pytest.fixture
def reference(monkeypatch):
    monkeypatch.setattr(sys, "path", [str(SOURCE / "tests" / "reference"), *sys.path])
    import make_llama_fixtures

    return make_llama_fixtures


def load(source, **options):
    import torch
    from transformers import AutoModelForCausalLM

    model, loading = AutoModelForCausalLM.from_pretrained(
        source, dtype=torch.float32, output_loading_info=True, **options
    )
    assert not loading["missing_keys"] and not loading["unexpected_keys"]
    return model.eval().requires_grad_(False)


def save_samples(path, ids):
    offsets = np.cumsum([0, *map(len, ids)])
    np.savez(
        path,
        input_ids=np.concatenate(ids),
        input_ids_offsets=offsets,
        labels=np.concatenate(ids),
        labels_offsets=offsets,
    )
    return f"--data={path}"


def assert_same_loss(levin, reference, model, ids, *source, tolerance):
    import torch

    data = save_samples(levin.folder / "samples.npz", ids)
    rows = [torch.tensor(row) for row in ids]
    ours, theirs = (
        levin.json("test", *source, data, timeout=600)["metrics"]["test_loss"],
        reference.loss_of(model, rows, rows).item(),
    )
    print(f"loss {ours:.7f}, and {theirs:.7f} in transformers")
    assert ours == pytest.approx(theirs, abs=tolerance)


@pytest.mark.parametrize("name", llamas.CONFIGS)
def test_a_folder_from_save_pretrained_trains_alike_and_its_export_loads(levin, reference, name):
    import torch

    case = llamas.Case(levin.folder, name, reference.record(name, seed=1))
    case.model(name="old")
    model = load(levin.folder / "old")
    model.generation_config.pad_token_id = None  # It would refuse to save one of -1.
    model.to(torch.bfloat16).save_pretrained(levin.folder / "new", max_shard_size=1000)
    assert (levin.folder / "new" / "model.safetensors.index.json").exists()
    case.check(levin, levin.json("fit", "--model=new", *case.arguments, "--strategy=ddp", "--devices=3"))

    levin.run("export", "--ckpt-path=last", "--output=out")
    ids = [np.arange(length) * 5 % llamas.VOCAB for length in (9, 30)]
    assert_same_loss(levin, reference, load(levin.folder / "out"), ids, "--ckpt-path=last", tolerance=1e-5)


def test_a_model_from_scratch_loads_in_transformers(levin, reference):
    sizes = ["--model.layers=2", "--model.width=16", "--model.kv-heads=2", "--model.context=9"]
    levin.run("fit", "--model=llama", *sizes, "--max-steps=30", "--optimizer.lr=0.03", "--data.val-samples=8")
    levin.run("export", "--ckpt-path=last", "--output=out")
    assert_same_loss(levin, reference, load(levin.folder / "out"), [np.arange(9) * 27], "--model=out", tolerance=1e-5)


@pytest.fixture
def smol(levin):
    """The model and its tokenizer, which `transformers` takes from the cache that Levin has filled."""
    from transformers import AutoTokenizer

    cache = Path(os.environ.get("LEVIN_CACHE", Path.home() / ".cache" / "levin")) / "models"
    levin.env["HF_HUB_CACHE"] = str(cache)
    levin.run("plan", f"--model=hf:{SMOL}", "--hub.download", timeout=900)
    options = {"cache_dir": cache, "local_files_only": True}
    return load(SMOL, **options), AutoTokenizer.from_pretrained(SMOL, **options)


def test_the_published_smollm2_has_the_loss_of_transformers(levin, reference, smol):
    model, tokenizer = smol
    ids = [tokenizer(text)["input_ids"] for text in TEXTS]
    assert_same_loss(levin, reference, model, ids, f"--model=hf:{SMOL}", tolerance=1e-3)


def test_the_published_smollm2_writes_the_greedy_text_of_transformers(levin, smol):
    model, tokenizer = smol
    prompt = "The three primary colours are"
    tokens = model.generate(**tokenizer(prompt, return_tensors="pt"), do_sample=False, max_new_tokens=24)[0]
    options = [f"--prompt={prompt}", "--temperature=0", "--max-new-tokens=24"]
    ours = levin.json("predict", f"--model=hf:{SMOL}", *options, timeout=600)["text"]
    print(ours)
    assert ours == tokenizer.decode(tokens, skip_special_tokens=True)
