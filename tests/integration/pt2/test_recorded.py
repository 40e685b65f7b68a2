"""Small recorded exports, which need no PyTorch, and what Levin says when they are changed."""

import copy
import random
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support.command import BUILD, SOURCE
from support.recordings import FIXTURES, QUIET, Recording, read_archive, write_archive

PROGRAM, WEIGHTS = "models/model.json", "data/weights/model_weights_config.json"
TOWERS = Recording(FIXTURES / "two_tower")


@pytest.fixture
def entries():
    return read_archive(TOWERS.folder / "model.pt2")


def nodes_of(entries):
    return entries[PROGRAM]["graph_module"]["graph"]["nodes"]


def refusal(levin, entries):
    return levin.refusal("fit", f"--model={write_archive(levin.folder / 'model.pt2', entries)}", TOWERS.data)


def refusal_of_data(levin, **changes):
    arrays = {**np.load(TOWERS.folder / "data.npz"), **changes}
    np.savez(levin.folder / "data.npz", **{name: array for name, array in arrays.items() if array is not None})
    return levin.refusal("fit", TOWERS.arguments()[0], "--data=data.npz")


@pytest.mark.parametrize("name", sorted(path.name for path in FIXTURES.iterdir()))
def test_a_recorded_export_trains_as_in_pytorch(levin, name):
    Recording(FIXTURES / name).check(levin)


def test_an_export_that_was_renamed_and_zipped_again_is_the_same(levin):
    zipfile.ZipFile(TOWERS.folder / "model.pt2").extractall(levin.folder / "unpacked")
    path = Path(shutil.make_archive(levin.folder / "again", "zip", levin.folder / "unpacked"))
    TOWERS.check(levin, model=path.rename(levin.folder / "my modèle.PT"))


def test_layers_become_units(levin):
    graph = levin.run("plan", *Recording(FIXTURES / "llama").arguments(), "--dump-graph").stdout
    units = re.findall(r"^unit \d+ 'model\.model\.(.*)', forward", graph, re.MULTILINE)
    assert units == ["embed_tokens", "layers.0", "layers.1", "norm"]


def test_the_manual_lists_the_operators_of_the_code():
    listed = subprocess.run([BUILD / "tests/integration/pt2/operator_list"], capture_output=True, text=True, check=True)
    assert listed.stdout == (SOURCE / "docs/reference/pytorch-operators.md").read_text(), "run `make operator-list`"


def test_unknown_operators_are_all_listed_however_many(levin, entries):
    computing = [node for node in nodes_of(entries) if "as_tensor" in node["outputs"][0]]
    for number, node in enumerate(computing):
        node["target"] = f"torch.ops.custom.operator_{number}.default"
    message = refusal(levin, entries)
    assert all(f"custom.operator_{number}.default is not supported." in message for number in range(len(computing)))
    assert "zoo.py:" in message and "self.users(user)" in message


def test_an_unknown_argument_is_refused(levin, entries):
    linear = next(node for node in nodes_of(entries) if "linear" in node["target"])
    linear["inputs"].append({"name": "negate", "arg": {"as_bool": True}})
    assert "aten.linear.default is not supported with the argument `negate`" in refusal(levin, entries)


def test_a_result_of_another_shape_than_declared_is_refused(levin, entries):
    entries[PROGRAM]["graph_module"]["graph"]["tensor_values"]["cat"]["sizes"][1] = {"as_int": 17}
    assert "gives the shape [batch,16] here, and the archive says [batch,17]" in refusal(levin, entries)


def test_missing_and_misshapen_fields_are_listed_together(levin):
    message = refusal_of_data(levin, item=None, history=np.zeros((11, 5), int), user=np.full(11, 0.5))
    assert "the data has no field for the input `item`" in message
    assert "the input `history` has the shape [batch,12], and the data has [batch,5]" in message
    assert "the input `user` takes integers" in message


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda record: record.update(use_pickle=True), "is pickled"),
        (lambda record: record.update(path_name="absent"), "lacks data/weights/absent"),
        (lambda record: record["tensor_meta"].update(storage_offset={"as_int": 1}), "reaches outside its storage"),
        (lambda record: record["tensor_meta"].update(strides=[{"as_int": 2**62}] * 2), "reaches outside its storage"),
        (lambda record: record["tensor_meta"].update(sizes=[{"as_int": 2**30}] * 2), "over 2^40 elements"),
        (lambda record: record["tensor_meta"].update(dtype=6), "two types or shapes"),
    ],
)
def test_a_faulty_weight_is_refused(levin, entries, change, message):
    change(entries[WEIGHTS]["config"]["users.weight"])
    assert message in refusal(levin, entries)


def test_another_schema_is_refused(levin, entries):
    entries[PROGRAM]["schema_version"]["major"] = 9
    assert "has the export schema 9" in refusal(levin, entries)


def test_a_damaged_or_truncated_file_is_refused(levin, entries):
    path = write_archive(levin.folder / "model.pt2", entries)
    whole = path.read_bytes()
    at = whole.index(entries["data/weights/weight_0"]) + 5
    for data, message in (whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :], "damaged"), (whole[:-30], "truncated"):
        path.write_bytes(data)
        assert message in levin.refusal("fit", "--model=model.pt2", TOWERS.data)


def test_a_program_too_large_is_refused_unread(levin, entries):
    entries[PROGRAM] = b" " * (257 << 20)
    write_archive(levin.folder / "model.pt2", entries, zipfile.ZIP_DEFLATED)
    assert "257 MiB, and the limit is 256" in levin.refusal("fit", "--model=model.pt2", TOWERS.data)


def places_in(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(value, dict | list) and key != "metadata":
            yield from places_in(value)


def try_mutations(levin, folder, seeds):
    """Each seed replaces some part of the program by another of its kind, or an extreme number."""
    for seed in seeds:
        choose, entries = random.Random(seed).choice, read_archive(folder / "model.pt2")
        graph = entries[PROGRAM]["graph_module"]["graph"]
        places = list(places_in(choose([graph["nodes"], graph["nodes"], graph["tensor_values"]])))
        key = choose(["as_int", "as_ints", "name", "target", "arg", "inputs", "sizes", "outputs", "dtype"])
        alike = [place for place in places if place[1] == key] or places
        (tree, key), (other, other_key) = choose(alike), choose(alike)
        extreme = choose([-(2**63), -7, -1, 0, 1, 9, 2**31, 2**63 - 1])
        tree[key] = extreme if isinstance(tree[key], int) else copy.deepcopy(other[other_key])
        write_archive(levin.folder / "model.pt2", entries)
        words = ["--model=model.pt2", f"--data={folder / 'data.npz'}", "--fast-dev-run", *QUIET]
        result = levin.run("fit", *words, status=None)
        assert result.returncode in (0, 1, 2) and "Sanitizer" not in result.stderr, f"seed {seed}: {result.stderr}"


@pytest.mark.parametrize("name", ["llama", "mutation"])
def test_a_mutated_program_runs_or_gets_a_message(levin, name):
    try_mutations(levin, FIXTURES / name, range(15))
