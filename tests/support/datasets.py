"""Writes data files, and shows what a data plugin makes of them."""

import gzip
import json
import struct
import types

import numpy as np

from support.command import BUILD, PLUGINS

IDX_TYPES = {"u1": 0x08, "i1": 0x09, "i2": 0x0B, "i4": 0x0C, "f4": 0x0D, "f8": 0x0E}


def idx_bytes(array):
    header = struct.pack(f">HBB{array.ndim}I", 0, IDX_TYPES[array.dtype.str[1:]], array.ndim, *array.shape)
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


def save_idx(folder, prefix, images, labels, compress=False):
    folder.mkdir(exist_ok=True)
    for name, array in (("images-idx3", images), ("labels-idx1", labels)):
        data = idx_bytes(array)
        path = folder / f"{prefix}-{name}-ubyte{'.gz' if compress else ''}"
        path.write_bytes(gzip.compress(data, 1, mtime=0) if compress else data)
    return folder


def llmc_header(count, magic=20240520, version=1):
    return struct.pack("<3I", magic, version, count).ljust(1024, b"\0")


class Reader:
    """Runs one data plugin through tests/data/dump.c, which explains the arguments."""

    def __init__(self, levin, name):
        self.levin, self.plugin = levin, PLUGINS / f"data_{name}.so"

    def run(self, *arguments, status):
        return self.levin.run(self.plugin, *arguments, program=BUILD / "tests/data/dump", status=status)

    def sets(self, *arguments):
        result = self.run(*arguments, status=0)
        found = [types.SimpleNamespace(**json.loads(line), notes=result.stderr) for line in result.stdout.splitlines()]
        for each in found:
            each.x, each.y = np.array(each.x), np.array(each.y)
        return found

    def train(self, path, *options):
        return self.sets(*options, "train", path)[0]

    def fields(self, *arguments):
        """The sets as a model that takes fields sees them. `batch` has each field's samples, collated."""
        found = self.sets("--model.fields=true", *arguments)
        for each in found:
            each.batch = {}
            for name, field in each.fields.items():
                shape = [-1, *field["shape"][1:]] if field["variable_axes"] else field["shape"]
                each.batch[name] = np.array(field["values"], field["type"]).reshape(each.count, *shape)
        return found

    def refusal(self, *arguments):
        return self.run(*arguments, status=2).stderr
