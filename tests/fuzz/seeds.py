"""Writes a small corpus for each fuzz target: seeds.py FOLDER PLUGIN.so"""

import gzip
import io
import json
import lzma
import struct
import sys
from pathlib import Path

import numpy as np
from support import llamas, pictures, tensors, tokenizer_files
from support.chats import STYLES
from support.datasets import idx_bytes, llmc_header
from support.recordings import FIXTURES

IMAGES = np.arange(12, dtype=np.uint8).reshape(3, 2, 2)
LABELS = np.array([0, 2, 1], np.uint8)
ARRAYS = [
    {"x": IMAGES, "y": LABELS},
    {"x": np.asfortranarray(IMAGES, np.float16), "y": LABELS.astype(np.float64)},
    {
        "x_train": IMAGES[:, 0].astype(np.int64),
        "y_train": IMAGES[:, 1],
        "x_test": IMAGES[:1, 0],
        "y_test": IMAGES[:1, 1],
    },
    {"ids": IMAGES.ravel(), "ids_offsets": np.array([0, 5, 5, 12]), "labels": IMAGES, "labels_lengths": LABELS},
]
TABLE = 'a,b,c\n1.5,red,x\n-2e3,"dark, ""blue""",y\n,Grün,X\n'
STATE = {
    "version": 1,
    "classes": ["x", "y"],
    "fields": [{"name": "a", "mean": 1.0, "scale": 2.0}, {"name": "c", "categories": {"x": 0, "y": 1}}],
}
HUB_HEADERS = (
    b'X-Repo-Commit: %s\r\nETag: W/"%s"\r\nx-linked-etag: "%s"\r\nx-linked-size: 12\r\nx-error-code: GatedRepo\r\n'
    % (b"1" * 40, b"a" * 40, b"f" * 64)
)


def saved(save, *positional, **named):
    file = io.BytesIO()
    save(file, *positional, **named)
    return file.getvalue()


def safetensors(scratch):
    return [tensors.save(scratch, arrays, {"format": "pt"}).read_bytes() for arrays in ARRAYS]


def npz():
    archives = [saved(save, **arrays) for arrays in ARRAYS for save in (np.savez, np.savez_compressed)]
    return archives + [saved(np.save, array) for arrays in ARRAYS for array in arrays.values()]


def idx():
    for images in (IMAGES, IMAGES.astype(np.float32)):
        for pack in (bytes, lambda data: gzip.compress(data, mtime=0)):
            labels = pack(idx_bytes(LABELS))
            yield bytes([len(labels)]) + labels + pack(idx_bytes(images))


def tokens():
    stream = np.arange(8, dtype="<u2")
    wide = llmc_header(8, 20240801, 7) + stream.astype("<u4").tobytes()
    return [stream.tobytes(), llmc_header(8) + stream.tobytes(), wide, saved(np.save, stream)]


def jsonl():
    ask, answer = b'{"role":"user","content":"a"}', b'{"role":"assistant","content":"b","weight":1}'
    return [
        b'{"text":"a"}\r\n\n{"prompt":"a","completion":"b"}',
        b'{"messages":[%s,%s,%s,%s],"tools":[]}' % (ask, answer, ask, answer),
        b'{"prompt":[%s],"completion":[%s],"chat_template_kwargs":{}}' % (ask, answer),
        b'{"text":"a","label":"x"}\n{"text":"b","label":"y"}',
        b'{"text":"a","label":2}\n{"text":"b","label":true}',
    ]


def csv():
    texts = [
        TABLE,
        TABLE + "\fB;A\nred;(1.234,5 €)\n",
        "Title\r\n\r\na;b;c\r\n1.000;5%;1\r\n2,5;NA;2\r\nTotal;5;3\r\n",
        "1.5\t2\t3.25\n4\t5\t6\n\f1.5\t2\n",
        json.dumps(STATE) + "\f" + TABLE,
    ]
    tables = [text.encode() for text in texts] + [TABLE.encode(encoding) for encoding in ("utf-16", "cp1252")]
    return [bytes([option]) + table for option in range(9) for table in tables]


def pt2():
    programs = lzma.decompress((FIXTURES.parent / "operator-programs.xz").read_bytes()).split(b"\n")
    return [*programs, (FIXTURES / "two_tower" / "model.pt2").read_bytes()]


def tokenizer():
    vocab = {
        token: i for i, token in enumerate(["<unk>", "<s>", "</s>", *"ae\0Ġ▁", "ae", "aeae", "##e", "<0xC3>", "<0xA9>"])
    }
    small = {"vocab": vocab, "merges": [["a", "e"], ["ae", "ae"]]}
    config = {
        "eos_token": "</s>",
        "pad_token": {"content": "a"},
        "chat_template": [{"name": "default", "template": "a"}],
    }
    for style in tokenizer_files.STYLES:
        document = tokenizer_files.document(style) | config
        document["model"] |= small
        yield f"{json.dumps(document)}\faeae é<s> word, <mask> 12 İ世\n".encode()


def model_folder(scratch):
    index = json.dumps({"weight_map": {"a": "a.safetensors", "b": "b.safetensors"}}).encode()
    for name, config in llamas.CONFIGS.items():
        weights = llamas.Case(scratch.parent, name).initial
        shard = llamas.save_weights(scratch, weights, "F16").read_bytes()
        yield json.dumps(config).encode()
        yield b"\f".join([json.dumps(config).encode(), index, shard])


def frames():
    def blob(data):
        return struct.pack("=Q", len(data)) + data

    key = blob(b"key")
    return [
        b"\0" + struct.pack("=I", 0x3C85F7CE) + b"\1" + key + blob(b"value") + b"\3" + key,
        b"\4" + key + struct.pack("=q", -1) + b"\x0d\1\2\3\4",
        b"\5" + struct.pack("=Q", 2) + 2 * key + b"\6" + struct.pack("=Q", 1) + key,
        struct.pack("=IIiiqq", 0x4C560101, 24, 0, 0, 0, 0) + b"a text".ljust(24, b"\0"),
    ]


def main(folder, plugin):
    folder.mkdir(exist_ok=True)
    corpora = {
        "safetensors": safetensors(folder / "scratch"),
        "npz": npz(),
        "idx": idx(),
        "tokens": tokens(),
        "jsonl": jsonl(),
        "csv": csv(),
        "images": pictures.variants(np.random.default_rng(0), 19, 9).values(),
        "pt2": pt2(),
        "tokenizer": tokenizer(),
        "note": [plugin.read_bytes()],
        "hosts": [b"r[1-2]n[03-04,7],login", b"node07", b"2(x3),1"],
        "frames": frames(),
        "jinja": [template.encode() for template in STYLES.values()],
        "model_folder": model_folder(folder / "scratch"),
        "hub": [b"org/name", b"refs/pr/1", HUB_HEADERS],
    }
    for target, seeds in corpora.items():
        (folder / target).mkdir(exist_ok=True)
        for number, seed in enumerate(seeds):
            (folder / target / f"seed-{number}").write_bytes(seed)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
