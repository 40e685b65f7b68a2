"""Records the small exports that the pt2 plugin's quick tests use. Run it again after changing their models:

python tests/reference/make_pt2_fixtures.py
"""

import json
import re
import sys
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


if __name__ == "__main__":
    for name in "llama", "two_tower":
        record(name, *zoo.build(name, recording.SAMPLES))
    torch.manual_seed(0)
    record("mutation", *operator_cases.build(operator_cases.FAMILIES["mutation"](), recording.SAMPLES))
