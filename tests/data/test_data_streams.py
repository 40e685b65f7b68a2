"""The text and tokens plugins."""

import os
import re

import numpy as np
import pytest
from support.datasets import Reader, llmc_header

TOKENS = np.random.default_rng(0).integers(0, 900, 31).astype("<u2")
TEXT = "Grüße aus Köln,\r\nund so weiter.\n"


@pytest.fixture
def tokens(levin):
    return Reader(levin, "tokens")


def assert_windows(found, stream, context):
    count = (len(stream) - 1) // context
    np.testing.assert_array_equal(found.x, stream[: count * context].reshape(count, context))
    np.testing.assert_array_equal(found.y, stream[1 : count * context + 1].reshape(count, context))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_text_is_its_bytes_in_utf8(levin, tmp_path, encoding):
    (tmp_path / "a.txt").write_bytes(TEXT.encode(encoding))
    found = Reader(levin, "text").train("a.txt", "--model.context=7")
    assert found.vocabulary == 256
    assert_windows(found, np.frombuffer(TEXT.encode(), np.uint8), 7)


@pytest.mark.parametrize("context", [1, 6, 30])
@pytest.mark.parametrize(
    "data",
    [
        TOKENS.tobytes(),
        llmc_header(31) + TOKENS.tobytes(),
        llmc_header(31, 20240801, 7) + TOKENS.astype("<u4").tobytes(),
    ],
    ids=["bare", "gpt2", "llama3"],
)
def test_tokens_are_cut_into_shifted_windows(tokens, tmp_path, data, context):
    (tmp_path / "a.bin").write_bytes(data)
    found = tokens.train("a.bin", f"--model.context={context}")
    assert found.vocabulary == found.classes == TOKENS.max() + 1
    assert_windows(found, TOKENS, context)


@pytest.mark.parametrize(
    ("dtype", "largest", "guess"),
    [
        ("<i8", 50256, "int64"),
        ("<i8", 3, "int64"),
        ("<u8", 200000, "int64"),
        ("<i4", 50256, "uint32 or int32"),
        ("<u4", 262143, "uint32 or int32"),
        ("<f4", 99, "floats"),
        (">i4", 50256, "floats or big-endian"),
        ("<u2", 3, None),
        ("<i2", 30000, None),
        ("u1", 255, None),
    ],
)
def test_bare_tokens_of_another_type_need_its_name(tokens, tmp_path, dtype, largest, guess):
    stream = np.r_[np.random.default_rng(0).integers(0, largest, 63), largest].astype(dtype)
    stream.tofile(tmp_path / "a.bin")
    if guess:
        assert re.search(f"hold {guess}.*--data.dtype", tokens.refusal("--model.context=5", "train", "a.bin"))
    else:
        tokens.train("a.bin", "--model.context=5")
    if "floats" not in str(guess):
        found = tokens.train("a.bin", "--model.context=5", f"--data.dtype={stream.dtype.name}")
        assert found.vocabulary == largest + 1
        assert_windows(found, stream, 5)


@pytest.mark.parametrize(("dtype", "token"), [("int64", -1), ("int64", 2**32), ("int32", -100)])
def test_a_wide_token_is_checked_whole(tokens, tmp_path, dtype, token):
    np.array([1, 2, token], dtype).tofile(tmp_path / "a.bin")
    refusal = tokens.refusal("--model.context=1", f"--data.dtype={dtype}", "train", "a.bin")
    assert f"position 2 is {token}, which is out of range" in refusal


def test_bytes_are_not_taken_for_a_tokenizers_ids(levin, tmp_path):
    text, options = Reader(levin, "text"), ["--model.context=7", "--init-weights=."]
    (tmp_path / "a.txt").write_text(TEXT)
    assert "a vocabulary of 50257" in text.refusal(*options, "--model.vocab=50257", "train", "a.txt")
    assert "warning" in text.train("a.txt", options[0], "--model.vocab=50257").notes
    assert "warning" in text.train("a.txt", *options, "--model.vocab=320").notes
    (tmp_path / "tokenizer.json").write_text("{}")
    assert "tokenize the text" in text.refusal(*options, "--model.vocab=320", "train", "a.txt")
    assert text.train("a.txt", *options, "--model.vocab=256").notes == ""


def test_a_folder_of_shards_is_one_stream_for_each_part(levin, tokens, tmp_path):
    (tmp_path / "set").mkdir()
    (tmp_path / "set/web_train_2.bin").write_bytes(llmc_header(3, 20240801, 7) + TOKENS[:3].astype("<u4").tobytes())
    np.save(tmp_path / "set/web_train_9.npy", TOKENS[3:4].astype(np.int64))
    TOKENS[4:].tofile(tmp_path / "set/web_train_10.bin")
    (TOKENS[:16] // 2).tofile(tmp_path / "set/web_val_0.bin")
    for stray in ("._web_train_2.bin", "README.md"):
        (tmp_path / "set" / stray).write_text("not tokens")
    assert_windows(tokens.train("set", "--model.context=5"), TOKENS, 5)
    sizes = ["--model.context=5", "--model.layers=1", "--model.width=4", "--model.heads=1"]
    assert levin.json("fit", "--model=gpt", *sizes, "--data=set")["samples"] == {"train": 6, "val": 3, "test": None}
    np.save(tmp_path / "set/web_train_9.npy", np.array([1, -2]))
    assert "web_train_9.npy: the token at position 1 is -2" in tokens.refusal("--model.context=5", "train", "set")
    np.save(tmp_path / "set/web_train_9.npy", np.ones((2, 2), np.uint16))
    assert "web_train_9.npy does not hold token ids" in tokens.refusal("--model.context=5", "train", "set")


FAULTS = {
    "61 bytes, is odd": TOKENS.tobytes()[:-1],
    "is truncated: its header promises 32 tokens": llmc_header(32) + TOKENS.tobytes(),
    "ends within its header": llmc_header(31)[:100],
    "in version 2": llmc_header(31, version=2) + TOKENS.tobytes(),
    "has 4 tokens, but one sample needs 5": TOKENS[:4].tobytes(),
    "position 31 is 900, which is out of range for a vocabulary of 900": TOKENS.tobytes() + b"\x84\x03",
    "is empty": b"",
}


@pytest.mark.parametrize("message", FAULTS)
def test_tokens_name_the_fault(tokens, tmp_path, message):
    (tmp_path / "a.bin").write_bytes(FAULTS[message])
    assert message in tokens.refusal("--model.context=4", "--model.vocab=900", "train", "a.bin")


def test_a_stream_needs_a_model_that_takes_tokens(tokens, tmp_path):
    TOKENS.tofile(tmp_path / "a.bin")
    assert "--model=gpt" in tokens.refusal("train", "a.bin")


def test_tokens_past_4_gib_are_reached_and_checked_when_they_are_used(tokens, tmp_path):
    count = 5 << 30 >> 1
    with open(tmp_path / "a.bin", "wb") as file:
        file.seek(2 * count - 2 * 30)
        file.write(TOKENS[:30].tobytes() + bytes(2))
    found = tokens.train("a.bin", "--model.context=10")
    assert (found.count, found.vocabulary) == (count // 10, 65536)
    assert (found.checksum, "64 evenly spaced blocks of 4 KiB" in found.notes) == ("0", True)
    np.testing.assert_array_equal(found.x[-3:].ravel(), TOKENS[:30])
    refusal = tokens.refusal("--model.context=10", "--model.vocab=10", "train", "a.bin")
    assert f"position {count - 30} is {TOKENS[0]}" in refusal
    os.truncate(tmp_path / "a.bin", 5 << 30)
    assert "Give --model.vocab" in tokens.refusal("--model.context=10", "--data.dtype=int64", "train", "a.bin")
    (tmp_path / "a.bin").unlink()
