"""--prompt through a tokenizer: the cache, the end token, sampling and streaming."""

import json
import os
import signal
import string

import numpy as np
import pytest
from support import llamas, tensors
from support import tokenizer_files as files

# With "é" in two bytes and an end token, these are the 23 tokens of the small Llamas.
LETTERS = string.ascii_lowercase[:20]
TOKENS = [*LETTERS, "<0xC3>", "<0xA9>", "</s>"]


def logits_of(levin, model, ids):
    """One pass over the whole text, with no cache."""
    tensors.save(levin.folder / "ids.safetensors", {"input_ids": np.array([ids], np.int32)})
    levin.run("predict", model, "--data=ids.safetensors", "--output=logits.npy")
    return np.load(levin.folder / "logits.npy")[0]


@pytest.mark.parametrize("family", llamas.CONFIGS)
def test_greedy_text_is_that_of_passes_over_the_whole_text(levin, family):
    model = llamas.letter_model(levin.folder, family)
    command = ["predict", model, "--prompt=fade", "--temperature=0", "--max-new-tokens=38"]
    text = levin.json(*command)["text"]
    ids = [string.ascii_lowercase.index(letter) for letter in text]
    assert len(ids) == 42 and text.startswith("fade") and len(set(text[4:])) > 2
    assert logits_of(levin, model, ids[:40]).argmax(-1)[3:].tolist() == ids[4:41]
    assert logits_of(levin, model, ids[1:41]).argmax(-1)[-1] == ids[41]
    if family == "llama3":
        assert levin.run(*command, "--strategy=fsdp", "--devices=2").stdout == text + "\n"


def chain(levin, scores, config=None):
    """A model whose scores for the next token are the row of `scores` for the last one."""
    case, width = llamas.Case(levin.folder, "mistral"), 24
    weights = {
        name: np.zeros([width if size == 12 else width // 2 if size == 6 else size for size in value.shape], "f4")
        for name, value in case.initial.items()
    }
    weights["model.embed_tokens.weight"] = np.eye(len(TOKENS), width, dtype="f4")
    weights["model.norm.weight"] += np.float32(width**-0.5)
    weights["lm_head.weight"][:, : len(TOKENS)] = np.transpose(scores)
    model = case.model({"hidden_size": width, "sliding_window": None, "max_position_embeddings": 4000}, weights)
    llamas.write_tokenizer(levin.folder / "base", TOKENS, config)
    return model


def successors(*tokens):
    scores = np.zeros((len(TOKENS), len(TOKENS)))
    ids = [TOKENS.index(token) for token in tokens]
    scores[ids[:-1], ids[1:]] = 50
    return scores


def test_generation_stops_at_the_end_token_on_every_rank(levin):
    model = chain(levin, successors("</s>", "c", "a", "f", "<0xC3>", "<0xA9>", "</s>"), {"eos_token": "</s>"})
    assert levin.run("predict", model, "--prompt=ba", "--output=out.txt").stdout == "bafé\n"
    assert (levin.folder / "out.txt").read_text() == "bafé"
    assert levin.json("predict", model, "--prompt=", "--strategy=fsdp", "--devices=2")["text"] == "café"
    assert levin.json("predict", model, "--prompt=a", "--max-new-tokens=2")["text"] == "af\N{REPLACEMENT CHARACTER}"


def test_a_chat_goes_through_the_template_and_gives_the_answer_alone(levin):
    template = "{{ messages[0].content }}{{ 'c' if add_generation_prompt and messages[0].role == 'user' }}"
    model = chain(levin, successors("c", "a", "f", "</s>"), {"eos_token": "</s>", "chat_template": template})
    assert levin.run("predict", model, "--chat", "--prompt=bad").stdout == "af\n"


def test_text_is_printed_while_it_is_generated(levin):
    model = chain(levin, successors("a", "<0xC3>", "<0xA9>", "a"))
    process = levin.start("predict", model, "--prompt=a", "--max-new-tokens=100000000", "--output=out.txt")
    printed = ""
    while len(printed) < 20:
        printed += os.read(process.stdout.fileno(), 4096).decode()
    assert printed.startswith("aé" * 10)
    process.send_signal(signal.SIGTERM)
    assert levin.finish(process, 128 + signal.SIGTERM).stdout.endswith("\n")
    assert not (levin.folder / "out.txt").exists()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], [0.1, 0.5, 0.25, 0.15]),
        (["--top-k=2"], [0, 2 / 3, 1 / 3, 0]),
        (["--top-p=0.8"], [0, 0.5 / 0.9, 0.25 / 0.9, 0.15 / 0.9]),
        (["--top-p=0.8", "--top-k=3"], [0, 2 / 3, 1 / 3, 0]),
        (["--top-p=0.001"], [0, 1, 0, 0]),
    ],
)
def test_tokens_are_drawn_by_their_probabilities(levin, options, expected):
    row = np.full(len(TOKENS), -60.0)
    row[:4] = 2 * np.log([0.1, 0.5, 0.25, 0.15]) + 2
    command = ["predict", chain(levin, np.tile(row, (len(TOKENS), 1))), "--prompt=t", "--temperature=2"]
    text = levin.json(*command, "--max-new-tokens=1000", *options)["text"]
    shares = [text.count(letter) / 1000 for letter in "abcd"]
    assert shares == pytest.approx(expected, abs=0.05) and [bool(each) for each in shares] == [*map(bool, expected)]


def test_what_cannot_be_generated_is_refused(levin):
    model = chain(levin, successors("a", "a"))
    assert "--chat needs --prompt" in levin.refusal("predict", model, "--chat", "--output=a.npy")
    assert "chat template" in levin.refusal("predict", model, "--chat", "--prompt=a")
    assert "--prompt is not UTF-8" in levin.refusal("predict", model, "--prompt=\udcff")
    larger = f"--tokenizer={files.write(levin.folder / 'larger', 'gpt2')}"
    assert "holds the token 89, but the model's vocabulary is 23" in levin.refusal(
        "predict", model, larger, "--prompt=z"
    )
    warning = levin.run("predict", model, "--prompt=aaaaa", "--model.context=4", "--max-new-tokens=1").stderr
    assert "the prompt has 5 tokens, and the model sees only the last 4" in warning


@pytest.mark.release
@pytest.mark.parametrize(
    ("name", "chat"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", False),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", True),
        ("distilbert/distilgpt2", False),
    ],
)
def test_a_published_model_gives_the_greedy_text_of_transformers(levin, name, chat):
    import torch
    from huggingface_hub import snapshot_download
    from transformers import AutoModelForCausalLM, AutoTokenizer

    folder = snapshot_download(name, allow_patterns=["config.json", "generation*", "model.safetensors", "token*"])
    prompt, tokenizer = "What is the capital of France?", AutoTokenizer.from_pretrained(folder)
    messages = [{"role": "user", "content": prompt}]
    given = tokenizer.apply_chat_template(messages, add_generation_prompt=True) if chat else tokenizer(prompt)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    ids = model.generate(torch.tensor([given["input_ids"]]), max_new_tokens=40, do_sample=False)[0]
    expected = tokenizer.decode(ids[len(given["input_ids"]) * chat :], skip_special_tokens=True)
    options = [f"--prompt={prompt}", f"--chat={json.dumps(chat)}", "--temperature=0", "--max-new-tokens=40"]
    assert levin.json("predict", f"--model={folder}", *options, timeout=600)["text"] == expected
