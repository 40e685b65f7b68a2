"""Where a run's tokenizer comes from, how checkpoints pin it, and what `export` and `tokenize` write."""

import json
import shutil

import numpy as np
import pytest
from support import tokenizer_files as files
from support.datasets import llmc_header
from support.tokenizer_files import SAMPLE, Plugin

GPT = ["--model=gpt", "--model.layers=1", "--model.width=32", "--model.heads=2", "--model.context=8"]
CYCLE = "The tokenizer's job isn't hard, 世界. "


@pytest.fixture
def ours(levin):
    """A tokenizer in ./ours, and a.bin with the ids of a text."""
    plugin = Plugin(files.write(levin.folder / "ours", "llama2", {"eos_token": "</s>"}))
    np.uint16(plugin.encode([CYCLE * 40])[0]).tofile(levin.folder / "a.bin")
    return plugin


def fit(levin, plugin, *options, steps=2):
    size = f"--model.vocab={plugin.open()['vocabulary']}"
    return levin.json("fit", *GPT, size, "--data=a.bin", "--batch-size=16", f"--max-steps={steps}", *options)


def test_a_checkpoint_generates_through_its_tokenizer_from_any_folder(levin, ours):
    report = fit(levin, ours, "--tokenizer=ours", "--optimizer.lr=0.01", steps=100)
    checkpoint = f"--ckpt-path={levin.folder / report['checkpoint']}"
    options = ["--prompt=The", "--temperature=0", "--max-new-tokens=60"]
    (levin.folder / "elsewhere").mkdir()
    levin.folder /= "elsewhere"
    assert CYCLE * 2 in levin.json("predict", checkpoint, *options)["text"]
    assert "Give its tokenizer.json" in levin.refusal("predict", checkpoint, *options, "--tokenizer=none")


def test_a_run_cannot_resume_with_another_tokenizer(levin, ours):
    fit(levin, ours, "--tokenizer=ours/tokenizer.json")
    resume = ["fit", "--ckpt-path=last", "--max-steps=4"]
    files.write(levin.folder / "other", "mistral", {"eos_token": "</s>"})
    assert "trained with another tokenizer" in levin.refusal(*resume, "--tokenizer=other")
    assert "trained with another tokenizer" in levin.refusal("predict", *resume[1:2], "--prompt=a", "--tokenizer=other")
    assert "this run has none" in levin.refusal(*resume, "--tokenizer=none")
    (levin.folder / "ours").rename(levin.folder / "moved")
    assert "say where it is now" in levin.refusal(*resume)
    shutil.copytree(levin.folder / "other", levin.folder / "ours")
    assert "trained with another tokenizer" in levin.refusal(*resume)
    assert "no exact resume" not in levin.run(*resume, "--tokenizer=moved").stderr


def test_a_checkpoint_without_a_tokenizer_takes_one_to_generate_but_not_to_resume(levin, ours):
    fit(levin, ours)
    assert "trained without a tokenizer" in levin.refusal("fit", "--ckpt-path=last", "--tokenizer=ours")
    assert levin.json("predict", "--ckpt-path=last", "--tokenizer=ours", "--prompt=é")["text"].startswith("é")


def test_an_exported_folder_has_the_tokenizer_and_gives_it_to_later_runs(levin, ours):
    fit(levin, ours, "--tokenizer=ours")
    (levin.folder / "out").mkdir()
    (levin.folder / "out/chat_template.jinja").write_text("of an earlier export")
    levin.run("export", "--ckpt-path=last", "--output=out")
    assert Plugin(levin.folder / "out").open() == ours.open()
    generate = ["--prompt=The", "--max-new-tokens=20"]
    text = levin.json("predict", "--ckpt-path=last", *generate)["text"]
    shutil.rmtree(levin.folder / "ours")
    assert levin.json("predict", "--model=out", *generate)["text"] == text
    levin.run("fit", "--model=gpt", "--init-weights=out", "--data=a.bin", "--max-steps=1", "--optimizer.lr=1e-12")
    assert levin.json("predict", "--ckpt-path=last", *generate)["text"] == text


def test_a_folders_unreadable_tokenizer_stops_only_a_run_that_names_it(levin, ours):
    fit(levin, ours)
    levin.run("export", "--ckpt-path=last", "--output=out")
    files.write(levin.folder / "out", "gpt2", model={"type": "Unigram"})
    command = ["fit", "--model=gpt", "--init-weights=out", "--data=a.bin", "--max-steps=1"]
    assert "this run has no tokenizer. out/tokenizer.json: the model 'Unigram'" in levin.run(*command).stderr
    assert "'Unigram' is not implemented" in levin.refusal(*command, "--tokenizer=out")
    assert "no tokenizer plugin recognises" in levin.refusal(*command, "--tokenizer=a.bin")


def test_tokenize_writes_a_stream_whole_or_in_the_models_samples(levin):
    stream = np.arange(70_000, dtype=np.uint32)[::-1]
    (levin.folder / "a.bin").write_bytes(llmc_header(len(stream), 20240801, 7) + stream.tobytes())
    command = ["tokenize", "--tokenizer=none", "--data=a.bin"]
    assert levin.json(*command, "--output=out.npy") == {"tokens": 70_000, "output": "out.npy"}
    np.testing.assert_array_equal(np.load(levin.folder / "out.npy"), stream, strict=True)
    levin.run(*command, *GPT, "--output=out.jsonl")
    lines = (levin.folder / "out.jsonl").read_text().splitlines()
    assert len(lines) == 8749 and json.loads(lines[1]) == {"x": stream[8:16].tolist(), "y": stream[9:17].tolist()}
    (levin.folder / "a.txt").write_text(SAMPLE, newline="")
    levin.run("tokenize", "--tokenizer=none", "--data=a.txt", "--output=out.bin")
    assert np.fromfile(levin.folder / "out.bin", np.uint16).tolist() == list(SAMPLE.encode())


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["--data=a.bin", "--output=b.bin"], "there is no tokenizer"),
        (["--tokenizer=ours", "--output=b.bin"], "tokenize needs --data"),
        (["--tokenizer=ours", "--data=a.bin", "--output=b.csv"], "ends in .npy, .bin or .jsonl"),
        (["--tokenizer=ours", "--data=a.bin", "--output=./a.bin"], "would replace the data"),
        (["--tokenizer=ours", "--data=a.csv", "--output=b.npy"], "not one stream of tokens"),
        (["--tokenizer=ours", "--data=a.csv", "--output=b.jsonl"], "not a list of tokens"),
    ],
)
def test_a_wrong_request_to_tokenize_writes_nothing(levin, ours, options, reason):
    (levin.folder / "a.csv").write_text("x,y\n0.5,a\n1.5,b\n")
    assert reason in levin.refusal("tokenize", *options)
    assert sorted(path.name for path in levin.folder.iterdir()) == ["a.bin", "a.csv", "ours"]
