"""The tokenizer plugin's speed against the `tokenizers` library's, and how its time grows with the text.

    LEVIN_BUILD=build python tests/bench/tokenizer.py

Both run on one thread, and both are timed in processor seconds. The library gets the faster of its two forms:
`encode_batch_fast`, which computes no offsets, on the whole texts or on their lines. "x10" is the time for ten times
the input, over that for the input: real text, and one word of random letters, of one letter, or of spaces.
"""

import os
import random
import string
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from support import tokenizer_files as files

WORD = 200_000


def reference_seconds(path, texts):
    tokenizer, times = files.Reference(path).tokenizer, []
    for batch in (texts, [line for text in texts for line in text.splitlines(keepends=True)]):
        began = time.process_time()
        tokenizer.encode_batch_fast(batch, add_special_tokens=False)
        times.append(time.process_time() - began)
    return min(times)


def seconds(plugin, texts):
    """The least of three runs, since a short one is easily disturbed."""
    times = []
    for _ in range(3):
        plugin.call(b"e", [text.encode() for text in texts])
        times.append(plugin.seconds)
    return min(times)


def main():
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    texts = list(files.real_texts(100_000).values())
    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    letters = "".join(random.Random(0).choices(string.ascii_lowercase, k=WORD))
    inputs = {"text": "".join(text[:12_000] for text in texts), "word": letters, "a": "a" * WORD, "spaces": " " * WORD}
    print(f"{megabytes:.1f} MB of text\n{'':18} open s   MB/s  ratio", *(f"x10 {name}" for name in inputs), sep="  ")
    for name in [*files.PUBLISHED, "llama2", "llama3", "qwen"]:
        with tempfile.TemporaryDirectory() as folder:
            plugin = files.Plugin(files.published(name, Path(folder), texts))
            plugin.encode(texts)
            ours, theirs = plugin.seconds, reference_seconds(plugin.path, texts)
            growth = [seconds(plugin, [10 * text]) / seconds(plugin, [text]) for text in inputs.values()]
        row = f"{name:18} {plugin.opening_seconds:6.2f} {megabytes / ours:6.1f} {theirs / ours:6.1f}"
        print(row, *(f"{each:8.1f}" for each in growth), flush=True)


if __name__ == "__main__":
    main()
