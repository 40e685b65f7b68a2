"""The arrays plugin for a model that takes named fields, against NumPy's own padding."""

import numpy as np
import pytest
from support import tensors
from support.datasets import Reader

RANDOM = np.random.default_rng(0)
IDS = RANDOM.integers(0, 50, (5, 4))
FLAT, OFFSETS = np.arange(1, 8), np.array([0, 3, 3, 7])
TYPES = {
    "float32": ["<f2", "<f4", ">f4", ">f8"],
    "int32": ["i1", ">i2", "<u2", "<i4", ">i4"],
    "int64": ["<u4", "<i8", ">i8", ">u8"],
    "uint8": ["u1"],
    "bool": ["?"],
}


@pytest.fixture
def arrays(levin, tmp_path):
    reader = Reader(levin, "arrays")

    def read(*options, **named):
        np.savez(tmp_path / "a.npz", **named)
        return reader.fields(*options, "train", "a.npz")[0]

    reader.read = read
    return reader


def test_every_array_is_a_field_with_its_exact_values(arrays):
    saved, types = {}, {}
    for field_type, dtypes in TYPES.items():
        for dtype in map(np.dtype, dtypes):
            values = RANDOM.normal(0, 1, (5, 2, 3)).round(1).astype(dtype if dtype.kind in "fb" else "f8")
            if dtype.kind in "iu":
                limits = np.iinfo(dtype)
                values = RANDOM.integers(limits.min, min(limits.max, 2**63 - 1), (5, 2, 3)).astype(dtype)
            saved[f"a{len(saved)}"] = np.asfortranarray(values) if len(saved) % 2 else values
            types[f"a{len(types)}"] = field_type
    found = arrays.read(**saved)
    assert (found.count, found.notes) == (5, "")
    for name, values in saved.items():
        np.testing.assert_array_equal(found.batch[name], values.astype(types[name]), strict=True)


def test_targets_may_be_missing_or_hold_any_value(arrays, tmp_path):
    signs, mask = np.array([-1, 1, 1, -100, 1]), np.where(IDS > 9, 0, -np.inf)
    found = arrays.read(mask=mask, Y=signs, X=IDS.astype("u1"))
    assert list(found.batch) == ["x", "y", "mask"]
    assert [each.tolist() for each in found.batch.values()] == [IDS.tolist(), signs.tolist(), mask.tolist()]
    np.save(tmp_path / "lone.npy", IDS)
    np.testing.assert_array_equal(arrays.fields("train", "lone.npy")[0].batch["x"], IDS)


def test_classes_turn_float_targets_into_labels(arrays):
    assert arrays.read("--data.classes=50", x=IDS, y=IDS / 1).batch["y"].dtype == np.int64
    assert "Raise --data.classes" in arrays.refusal("--model.fields=true", "--data.classes=2", "train", "a.npz")


@pytest.mark.parametrize("seed", range(8))
def test_ragged_and_padded_arrays_give_the_same_batch(arrays, tmp_path, seed):
    random = np.random.default_rng(seed)
    kinds = {"ids": ("i8", 0), "labels": (random.choice(["u1", "i2", "i8"]), -100), "frames": ("f8", 0)}
    kinds |= {"target_mask": ("?", 0), "span_labels": ("i4", -100), "y": ("f4", 0)}
    lengths = {name: np.r_[random.integers(0, 7, 5), 1] for name in kinds}
    longest = max(each.max() for each in lengths.values())
    ragged, padded, expected = {}, {}, {}
    for name, (dtype, fill) in kinds.items():
        values = random.integers(1, 99, (6, 9, *random.integers(1, 4, random.integers(3)))).astype(dtype)
        kept = np.arange(9) < lengths[name][:, None]
        ragged |= {name: values[kept], f"{name}_offsets": np.cumsum([0, *lengths[name]]).astype("u2")}
        expected[name] = np.where(kept.T, values.T.astype(float), fill).T[:, :longest]
        values[~kept] = np.nan if values.dtype.kind == "f" else 7
        padded |= {name: values, f"{name}_lengths": lengths[name]}
    tensors.save(tmp_path / "b.safetensors", ragged)
    for found, extra in ((arrays.read(**padded), len(kinds)), (arrays.fields("train", "b.safetensors")[0], 0)):
        assert (found.count, found.notes, len(found.batch)) == (6, "", len(kinds) + extra)
        for name in kinds:
            np.testing.assert_array_equal(found.batch[name], expected[name])
            assert (found.fields[name]["shape"][0], found.fields[name]["variable_axes"]) == (lengths[name].max(), 1)


@pytest.mark.parametrize(
    "names",
    [("a_b_{}", "a_b_{}_offsets"), ("a_b_{}", "a_b_offsets_{}"), ("{}_a_b", "{}_a_b_offsets")],
)
def test_splits_are_found_by_name(arrays, tmp_path, names):
    saved = {}
    for part, count in {"train": 3, "valid": 2, "test": 1}.items():
        saved |= {names[0].format(part): FLAT[: OFFSETS[count]], names[1].format(part): OFFSETS[: count + 1]}
    np.savez(tmp_path / "a.npz", **saved)
    sets = arrays.fields("train", "a.npz", "val", "a.npz", "test", "a.npz", "predict", "a.npz")
    assert [(each.count, list(each.batch)) for each in sets] == [(count, ["a_b"]) for count in (3, 2, 1, 1)]


def test_a_name_that_only_resembles_a_split_is_a_field(arrays):
    assert list(arrays.read(valid_mask=IDS, ids=IDS, is_test=IDS).batch) == ["valid_mask", "ids", "is_test"]
    assert arrays.fields("val", "a.npz")[0].count == 0


def test_arrays_that_cannot_be_fields_are_left_out_with_one_warning(arrays):
    found = arrays.read(class_weights=np.ones(3), ids=IDS, text=np.array(list("abcde")), version=np.int8(2))
    assert list(found.batch) == ["ids"]
    assert found.notes.count("\n") == 1
    assert "text has the type '<U1'" in found.notes
    assert "Left out: text, version, class_weights." in found.notes
    assert "has 5 samples in ids, but 4 in labels" in arrays.read(ids=IDS, labels=IDS[:4]).notes


def test_names_values_and_offsets_all_count_in_the_hashes(arrays):
    sets = [
        arrays.read(ids=FLAT, ids_offsets=OFFSETS),
        arrays.read(other=FLAT, other_offsets=OFFSETS),
        arrays.read(ids=FLAT + 1, ids_offsets=OFFSETS),
        arrays.read(ids=FLAT, ids_offsets=[0, 2, 3, 7]),
    ]
    assert len({each.fingerprint for each in sets}) == len({each.checksum for each in sets}) == 4


FAULTS = {
    "ids_offsets[0] is 3. Offsets start at 0": {"ids": FLAT, "ids_offsets": OFFSETS[1:]},
    "ids_offsets[2] is 3. Offsets start at 0, never fall, and end with 7": {"ids": FLAT, "ids_offsets": OFFSETS[:3]},
    "ids_offsets[2] is 2": {"ids": FLAT, "ids_offsets": [0, 3, 2, 7]},
    "ids_offsets[1] is 99": {"ids": FLAT, "ids_offsets": [0, 99, 7]},
    "ids_lengths[1] is 5, but a length is from 0 to 4": {"ids": IDS, "ids_lengths": [4, 5, 1, 1, 1]},
    "ids_lengths[0] is -1": {"ids": IDS, "ids_lengths": [-1, 1, 1, 1, 1]},
    "has 5 samples in ids, but it has 2 in ids_lengths": {"ids": IDS, "ids_lengths": [1, 1]},
    "sample 1 of w holds NaN": {"w": [0, np.nan]},
    "sample 1 of w holds a number too large for int64": {"w": np.array([0, 2**63], "u8")},
    "has both w and w_train": {"w": IDS, "w_train": IDS},
    "never unpickles": {"w": IDS.astype(object)},
    "the limits are 5 axes": {"w": np.ones((1,) * 6), "w_offsets": [0, 1]},
    "holds 257 arrays; the limit is 256": {f"w{i}": IDS for i in range(257)},
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named(arrays, tmp_path, message):
    np.savez(tmp_path / "a.npz", **FAULTS[message])
    assert message in arrays.refusal("--model.fields=true", "train", "a.npz")
