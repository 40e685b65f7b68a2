"""Safetensors files with NumPy alone, so that the quick tests need no PyTorch."""

import json
import struct
from pathlib import Path

import numpy as np

TYPES = {
    "F64": "<f8", "F32": "<f4", "F16": "<f2", "I64": "<i8", "I32": "<i4", "I16": "<i2", "I8": "i1", "U8": "u1",
    "U16": "<u2", "BOOL": "?",
}  # fmt: skip


def read_header(path):
    data = Path(path).read_bytes()
    (size,) = struct.unpack_from("<Q", data)
    return json.loads(data[8 : 8 + size]), data[8 + size :]


def metadata(path):
    return read_header(path)[0].get("__metadata__", {})


def load(path):
    header, data = read_header(path)
    header.pop("__metadata__", None)
    return {
        name: np.frombuffer(data[slice(*entry["data_offsets"])], TYPES[entry["dtype"]]).reshape(entry["shape"])
        for name, entry in header.items()
    }


def weights(path):
    """A checkpoint's tensors without the optimizer's state."""
    return {name: tensor for name, tensor in load(path).items() if not name.startswith("optimizer.")}


def save(path, tensors, notes=None):
    header, data = {"__metadata__": notes} if notes else {}, b""
    for name, tensor in tensors.items():
        dtype = next(key for key, value in TYPES.items() if np.dtype(value) == tensor.dtype)
        offsets = [len(data), len(data) + tensor.nbytes]
        header[name] = {"dtype": dtype, "shape": list(tensor.shape), "data_offsets": offsets}
        data += tensor.tobytes()
    text = json.dumps(header).encode()
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text + data)
    return path


def assert_same(actual, expected, tolerance=0.0):
    """Compares two sets of tensors: bit for bit, or within an absolute tolerance."""
    assert actual.keys() == expected.keys()
    for name, tensor in expected.items():
        if tolerance:
            np.testing.assert_allclose(actual[name], tensor, rtol=0, atol=tolerance, equal_nan=False, err_msg=name)
        else:
            assert actual[name].tobytes() == tensor.tobytes(), f"{name} differs"
