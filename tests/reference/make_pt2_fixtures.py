"""Records the small exports that the pt2 plugin's quick tests and its fuzzer start from:

python tests/reference/make_pt2_fixtures.py
"""

import json
import lzma
import re
import sys
import tempfile
import zipfile
from pathlib import Path

import operator_cases
import recording
import torch
import zoo

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from support.recordings import FIXTURES, read_archive, write_archive


def shrink(path):
    """Compresses an export, without its pickled example and the folders of the machine that made it."""
    entries = read_archive(path)
    del entries["data/sample_inputs/model.pt"]
    text = re.sub(r'(?<=File \\")[^"]*/(?=site-packages/|tests/)', "", json.dumps(entries["models/model.json"]))
    write_archive(path, entries | {"models/model.json": text.encode()}, zipfile.ZIP_DEFLATED)


def record(name, module, samples):
    shrink(recording.record(FIXTURES / name, module, samples, with_random=False) / "model.pt2")


def without(tree, keys):
    if isinstance(tree, dict):
        return {key: without(value, keys) for key, value in tree.items() if key not in keys}
    return [without(item, keys) for item in tree] if isinstance(tree, list) else tree


def fuzz_seed(case):
    """One operator case alone, in the form that tests/fuzz/pt2.c takes, without what Levin does not read."""
    module, samples = operator_cases.build([case], 3)
    used = {name: x for name, x in samples["inputs"].items() if re.search(rf"\b{name}\b", "c " + module.cases[0].text)}
    with tempfile.TemporaryDirectory() as folder:
        recording.export(module, dict(inputs=used), f"{folder}/model.pt2")
        entries = read_archive(f"{folder}/model.pt2")
    texts = "models/model.json", "data/weights/model_weights_config.json", "data/constants/model_constants_config.json"
    unread = "metadata", "device", "kind", "guards_code", "is_hop_single_tensor_return", "is_param", "verifiers"
    return "\f".join(json.dumps(without(entries[name], unread), separators=",:") for name in texts)


if __name__ == "__main__":
    for name in "llama", "two_tower":
        record(name, *zoo.build(name, recording.SAMPLES))
    torch.manual_seed(0)
    record("mutation", *operator_cases.build(operator_cases.FAMILIES["mutation"](), recording.SAMPLES))
    seeds = [fuzz_seed(case) for family in operator_cases.FAMILIES.values() for case in family()]
    (FIXTURES.parent / "operator-programs.xz").write_bytes(lzma.compress("\n".join(seeds).encode()))
