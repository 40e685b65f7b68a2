"""The text plugin with a tokenizer: its chunks, its cache and its faults."""

import fcntl

import numpy as np
import pytest
from support import tensors
from support import tokenizer_files as files
from support.tokenizer_files import SAMPLE, Plugin

GPT = ["--model=gpt", "--model.layers=1", "--model.width=8", "--model.heads=2", "--model.context=8"]


@pytest.fixture(autouse=True)
def tokenizer(levin):
    files.write(levin.folder / "ours", "gpt2")


def tokenize(levin):
    levin.run("tokenize", "--tokenizer=ours", "--data=a.txt", "--output=out.npy")
    return np.load(levin.folder / "out.npy")


def entries(levin):
    return {path.name: path.stat().st_ino for path in levin.folder.glob(".cache/tokens/*") if not path.suffix}


@pytest.mark.parametrize("style", ["gpt2", "roberta", "llama3", "llama2", "mistral", "bert", "added", "stripped"])
def test_a_text_of_several_chunks_gets_the_ids_of_the_whole(levin, style):
    text = ("".join(files.random_texts(500)) * 100)[:500_000]
    (levin.folder / "a.txt").write_text(text, newline="")
    expected = Plugin(files.write(levin.folder / "ours", style)).encode([text])[0]
    np.testing.assert_array_equal(tokenize(levin), np.uint16(expected), strict=True)


def test_a_text_is_not_cut_where_a_token_spans_the_white_space(levin):
    tokens = {token: i for i, token in enumerate(["a", " ", "a ", "a a"])} | {"b": 70_000}
    model = {"type": "BPE", "vocab": tokens, "merges": [["a", " "], ["a ", "a"]]}
    files.write(levin.folder / "ours", "gpt2", model=model, pre_tokenizer=None)
    (levin.folder / "a.txt").write_text("a ab" * 200_000)
    np.testing.assert_array_equal(tokenize(levin), np.uint32([3, 70_000] * 200_000), strict=True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_changes_nothing(levin, encoding):
    (levin.folder / "a.txt").write_bytes(SAMPLE.encode(encoding))
    assert tokenize(levin).tolist() == Plugin(levin.folder / "ours").encode([SAMPLE])[0]


def test_the_first_line_that_is_not_utf8_is_named(levin):
    (levin.folder / "a.txt").write_bytes(b"plain words\n" * 30_000 + "Köln\n".encode("cp1252") * 100_000)
    refusal = levin.refusal("fit", *GPT, "--tokenizer=ours", "--data=a.txt")
    assert "a.txt: line 30001 is not UTF-8" in refusal and not entries(levin)


def test_the_cache_serves_until_the_text_or_the_tokenizer_changes(levin):
    (levin.folder / "a.txt").write_text("the left one")
    ids, made = tokenize(levin), entries(levin)
    assert (tokenize(levin).tolist(), entries(levin)) == (ids.tolist(), made) and len(made) == 1
    [entry] = made
    (levin.folder / ".cache/tokens" / entry).write_bytes((levin.folder / ".cache/tokens" / entry).read_bytes()[:-2])
    assert tokenize(levin).tolist() == ids.tolist()
    (levin.folder / "a.txt").write_text("the last one")
    assert tokenize(levin).tolist() == Plugin(levin.folder / "ours").encode(["the last one"])[0]
    assert entries(levin).keys() == made.keys()
    other = Plugin(files.write(levin.folder / "ours", "llama2"))
    assert tokenize(levin).tolist() == other.encode(["the last one"])[0]


def test_a_damaged_entry_is_made_anew(levin):
    (levin.folder / "a.txt").write_text(SAMPLE)
    ids = tokenize(levin).tolist()
    [entry] = [levin.folder / ".cache/tokens" / name for name in entries(levin)]
    entry.write_bytes(bytes(8) + entry.read_bytes()[8:])
    assert tokenize(levin).tolist() == ids


def test_a_lock_whose_holder_makes_no_progress_is_passed_over(levin):
    (levin.folder / "a.txt").write_text(SAMPLE)
    tokenize(levin)
    (levin.folder / "a.txt").write_text(SAMPLE * 2)
    [path] = levin.folder.glob(".cache/tokens/*.lock")
    with open(path) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        levin.run("fit", *GPT, "--tokenizer=ours", "--data=a.txt", "--max-steps=1", "--timeout=1", timeout=20)


def test_a_cache_that_cannot_be_made_is_done_without_and_a_full_one_is_named(levin):
    (levin.folder / "a.txt").write_text(SAMPLE * 100)
    fit = ["fit", *GPT, "--tokenizer=ours", "--data=a.txt", "--fast-dev-run"]
    assert "set LEVIN_CACHE" in levin.run(*fit, env={"LEVIN_CACHE": "a.txt"}).stderr
    full = levin.run(*fit, prefix=["prlimit", "--fsize=4096"], status=1).stderr
    assert "cannot write the tokens of a.txt" in full and not entries(levin)


def test_training_on_text_is_training_on_its_ids(levin):
    (levin.folder / "a.txt").write_text(SAMPLE * 4)
    size = Plugin(levin.folder / "ours").open()["vocabulary"]
    fit = ["fit", *GPT, "--global-batch-size=6", "--max-steps=3", "--optimizer=sgd"]
    on_text = levin.json(*fit, "--tokenizer=ours", "--data=a.txt", "--strategy=ddp", "--devices=3")
    tokenize(levin)
    on_ids = levin.json(*fit, f"--model.vocab={size}", "--data=out.npy")
    tensors.assert_same(*(tensors.weights(levin.folder / each["checkpoint"]) for each in (on_text, on_ids)), 1e-6)


def test_a_folders_model_reads_text_through_its_tokenizer_and_never_as_bytes(levin):
    (levin.folder / "a.txt").write_text(SAMPLE)
    levin.run("fit", *GPT, "--tokenizer=ours", "--data=a.txt", "--max-steps=1")
    levin.run("export", "--ckpt-path=last", "--output=out")
    expected = levin.json("test", "--ckpt-path=last", "--data=a.txt")["metrics"]["test_loss"]
    for model in (["--model=out"], ["--model=gpt", "--init-weights=out"]):
        assert levin.json("test", *model, "--data=a.txt")["metrics"]["test_loss"] == pytest.approx(expected)
    files.write(levin.folder / "out", "gpt2", model={"type": "Unigram"})
    assert "a.txt is read as bytes" in levin.refusal("test", "--model=out", "--data=a.txt")
