"""Hands programs and weights to the library, and takes the weights back.

A checkpoint names the program that it was trained with, and all ranks must name the same. So a program is stored
without its weights, under the hash of its contents: the same code gives the same path in every process and every run.
"""

import hashlib
import io
import json
import os
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from levin._errors import LevinError


def _without_addresses(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key != "from_node"}


def without_weights(program: torch.export.ExportedProgram) -> bytes:
    """The program as if on the meta device, but with a byte for each storage, so that ties still show."""
    whole, stripped = io.BytesIO(), io.BytesIO()
    torch.export.save(program, whole)
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(stripped, "w") as target:
        for entry in source.namelist():
            name = entry.partition("/")[2]
            if name == "data/weights/model_weights_config.json":
                weights = json.loads(source.read(entry))
                for weight in weights["config"].values():
                    weight["tensor_meta"]["device"] = {"type": "meta", "index": None}
                content = json.dumps(weights).encode()
            elif name == "models/model.json":
                content = json.dumps(json.loads(source.read(entry), object_hook=_without_addresses)).encode()
            elif name.startswith(("data/weights/", "data/sample_inputs/", ".data/")):
                content = b"0"
            else:
                content = source.read(entry)
            target.writestr(zipfile.ZipInfo(f"program/{name}"), content)
    return stripped.getvalue()


def store(program: bytes) -> Path:
    cache = os.environ.get("LEVIN_CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "levin")
    path = Path(cache, "programs", f"{hashlib.sha256(program).hexdigest()[:32]}.pt2").absolute()
    staged = path.with_suffix(f".{os.urandom(8).hex()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        staged.write_bytes(program)
        staged.replace(path)
    except OSError as error:
        raise LevinError(f"cannot keep the exported program ({error}). Set LEVIN_CACHE to another folder.") from None
    return path


def _tensors(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    return dict([*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)])


def save_weights(module: torch.nn.Module, program: torch.export.ExportedProgram) -> bytes:
    """A safetensors file. A tied weight is in it once."""
    unique = {id(tensor): name for name, tensor in _tensors(module).items() if name in program.state_dict}
    tensors = _tensors(module)
    names = [name for name in unique.values() if tensors[name].numel()]
    saved: bytes = safetensors.torch.save({name: tensors[name].detach().cpu().contiguous() for name in names})
    return saved


def load_weights(module: torch.nn.Module, weights: Iterable[tuple[str, torch.Tensor]], source: object) -> None:
    tensors = _tensors(module)
    found = {name: values for name, values in weights if name in tensors and values.shape == tensors[name].shape}
    loaded = {id(tensors[name]) for name in found}
    for name in module.state_dict().keys() & tensors.keys():
        if id(tensors[name]) not in loaded and tensors[name].numel():
            raise LevinError(f"{source} is of another model: it has no {name} of shape {list(tensors[name].shape)}.")
    with torch.no_grad():
        for name, values in found.items():
            tensors[name].copy_(values)


def load_checkpoint(module: torch.nn.Module, path: Path) -> None:
    """Takes the weights of a checkpoint of Levin's, or of Lightning's."""
    if zipfile.is_zipfile(path):
        weights = torch.load(path, map_location="cpu", weights_only=True)["state_dict"]
    else:
        weights = safetensors.torch.load_file(path)
    load_weights(module, weights.items(), path)
