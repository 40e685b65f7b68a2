"""The synthetic, idx and arrays plugins, against what NumPy makes of the same arrays."""

import gzip
import io
import json
import pickle
import re
import struct
import zipfile

import numpy as np
import pytest
from support import tensors
from support.datasets import Reader, idx_bytes, save_idx

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.integers(0, 256, (7, 3, 5), dtype=np.uint8)
LABELS = np.array([0, 3, 1, 2, 3, 0, 1], dtype=np.uint8)
SCALED = IMAGES.reshape(7, -1).astype(np.float32) / np.float32(255)
X = RANDOM.normal(size=(7, 4)).astype(np.float32)


@pytest.fixture
def idx(levin):
    return Reader(levin, "idx")


@pytest.fixture
def arrays(levin):
    return Reader(levin, "arrays")


@pytest.mark.parametrize("dtype", ["i8", "u1", "?", "f4"])
def test_one_hot_targets_bring_a_warning_and_other_rows_of_targets_none(arrays, tmp_path, dtype):
    y = np.eye(4, dtype=dtype)[LABELS]
    np.savez(tmp_path / "a.npz", x=X, y=y)
    assert "4 classes, save their indices instead: y.argmax(-1)" in arrays.train("a.npz").notes
    y[-1, 0] = 1
    np.savez(tmp_path / "a.npz", x=X, y=y)
    assert "one-hot" not in arrays.train("a.npz").notes


@pytest.mark.parametrize("classes", [1, 2])
def test_a_single_class_brings_a_warning_in_any_format(levin, classes):
    labels = LABELS % classes
    np.savez(levin.folder / "a.npz", x=X, y=labels)
    save_idx(levin.folder / "set", "train", IMAGES, labels)
    rows = (f"{x},{('fine', 'poor')[label]}\n" for x, label in zip(X[:, 0], labels))
    (levin.folder / "a.csv").write_text("x,remark\n" + "".join(rows))
    for name in ("a.npz", "set", "a.csv"):
        stderr = levin.run("fit", f"--data={name}", "--model.hidden=2", "--fast-dev-run").stderr
        assert ("every training sample has the same class" in stderr) == (classes == 1)


def test_synthetic_samples_depend_on_seed_and_index_alone(levin):
    reader = Reader(levin, "synthetic")
    options = ("--data.shape=2,3", "--data.val-samples=9", "--data.test-samples=0")
    train, val, test = reader.sets(*options, "--data.samples=9", "train", "", "val", "", "test", "")
    assert (train.shape, train.classes, test.count) == ([2, 3], 10, 0)
    np.testing.assert_array_equal(reader.train("", *options, "--data.samples=50").x[:9], train.x)
    assert not np.any(val.x == train.x)
    assert not np.any(reader.train("", *options, "--data.samples=9", "--seed=1").x == train.x)


@pytest.mark.parametrize("shape", ["3", "100"])
def test_synthetic_classes_learned_in_training_hold_in_testing(levin, shape):
    options = (f"--data.shape={shape}", "--data.classes=3", "--data.samples=300", "--data.test-samples=100")
    train, test = Reader(levin, "synthetic").sets(*options, "train", "", "test", "")
    means = np.stack([train.x[train.y[:, 0] == label].mean(0) for label in range(3)])
    nearest = np.linalg.norm(test.x[:, None] - means, axis=2).argmin(1)
    assert np.mean(nearest == test.y[:, 0]) > 0.9


def test_synthetic_tokens_mostly_follow_from_the_one_before(levin):
    found = Reader(levin, "synthetic").train("", "--model.context=50", "--data.samples=200")
    assert (found.shape, found.vocabulary, found.classes) == ([50], 256, 256)
    np.testing.assert_array_equal(found.x[:, 1:], found.y[:, :-1])
    pairs = np.zeros((256, 256))
    np.add.at(pairs, (found.x, found.y), 1)
    assert 0.8 < pairs.max(1).sum() / pairs.sum() < 0.95


@pytest.mark.parametrize("compress", [False, True])
def test_idx_gives_scaled_images_with_a_channel(idx, tmp_path, compress):
    save_idx(tmp_path / "set", "train", IMAGES, LABELS, compress)
    save_idx(tmp_path / "set", "t10k", IMAGES[:2], LABELS[:2], compress)
    (tmp_path / "set" / "train-labels.csv").write_text("not the labels")
    train, val, test, named = idx.sets("train", "set", "val", "set", "test", "set", "val+", "set")
    assert (train.shape, train.target_shape, train.classes) == ([1, 3, 5], [], 4)
    assert (val.count, test.count, named.count) == (0, 2, 2)
    np.testing.assert_array_equal(train.x, SCALED)
    np.testing.assert_array_equal(train.y[:, 0], LABELS)


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "f4", "f8"])
def test_idx_reads_big_endian_values_unscaled(idx, tmp_path, dtype):
    images = (IMAGES.astype(int) - 128).astype(dtype)
    np.testing.assert_array_equal(idx.train(save_idx(tmp_path, "train", images, LABELS)).x, images.reshape(7, -1))


def test_idx_finds_the_labels_beside_a_file_of_images(idx, tmp_path):
    save_idx(tmp_path, "extra", IMAGES, LABELS)
    np.testing.assert_array_equal(idx.train("extra-images-idx3-ubyte").y[:, 0], LABELS)


def flip(data, position):
    return data[:position] + bytes([data[position] ^ 1]) + data[position:][1:]


PLAIN, PACKED = idx_bytes(IMAGES), gzip.compress(idx_bytes(IMAGES))
IDX_FAULTS = {
    "is truncated: the images, of shape [7, 3, 5], should take 105 bytes, but there are 104": PLAIN[:-1],
    "is damaged: the images, of shape [7, 3, 5], should take 105 bytes, but there are 106": PLAIN + b"x",
    "ends within its header": PLAIN[:9],
    "compressed data ends early": PACKED[:-3],
    "does not check out": flip(PACKED, -6),
    "longer than its shape": gzip.compress(PLAIN + b"x"),
    "not an IDX file": b"<html>404</html>",
    "has 7 axes; the limit is 6": b"\0\0\x08\x07" + bytes(28),
    "values per sample": struct.pack(">4I", 0x803, 1, 1 << 31, 1 << 31),
    "cannot inflate to the 784000000": gzip.compress(struct.pack(">4I", 0x803, 10**6, 28, 28)),
    "has 6 samples in the images, but": idx_bytes(IMAGES[:6]),
    "is empty": idx_bytes(IMAGES[:0]),
    "mixed up": idx_bytes(LABELS),
}


@pytest.mark.parametrize("message", IDX_FAULTS)
def test_idx_names_the_fault_and_the_file(idx, tmp_path, message):
    save_idx(tmp_path, "train", IMAGES, LABELS)
    (tmp_path / "train-images-idx3-ubyte").write_bytes(IDX_FAULTS[message])
    refusal = idx.refusal("train", ".")
    assert message in refusal
    assert "train-images-idx3-ubyte" in refusal


def test_idx_names_a_missing_file_and_a_label_out_of_range(idx, tmp_path):
    save_idx(tmp_path, "train", IMAGES, LABELS)
    save_idx(tmp_path, "t10k", IMAGES, LABELS + 1)
    assert "sample 1 of the labels has the label 4, which is out of range" in idx.refusal("train", ".", "test", ".")
    assert idx.sets("--data.classes=5", "train", ".", "test", ".")[1].classes == 5
    (tmp_path / "t10k-labels-idx1-ubyte").unlink()
    assert "t10k-labels-idx1-ubyte" in idx.refusal("train", ".", "test", ".")
    assert idx.sets("train", ".", "predict", ".")[1].count == 7


@pytest.mark.parametrize("dtype", ["<f2", "<f4", ">f4", ">f8", "i1", ">i2", "<i4", "<i8", "<u2", ">u4", "<u8", "?"])
def test_npz_reads_every_type_in_either_order_stored_or_deflated(arrays, tmp_path, dtype):
    x = RANDOM.normal(0, 40, (5, 2, 3, 4)).clip(0 if np.dtype(dtype).kind in "ub" else -120, 120).astype(dtype)
    np.savez(tmp_path / "a.npz", x=x, y=LABELS[:5])
    np.savez_compressed(tmp_path / "b.npz", x=np.asfortranarray(x), y=LABELS[:5])
    stored, deflated = arrays.sets("train", "a.npz", "val+", "b.npz")
    assert stored.shape == [2, 3, 4]
    np.testing.assert_array_equal(stored.x, x.astype(np.float32).reshape(5, -1))
    np.testing.assert_array_equal(deflated.x, stored.x)


def test_column_major_order_holds_across_pieces(arrays, tmp_path):
    x = RANDOM.normal(size=(30011, 2, 5)).astype(np.float32)
    np.savez(tmp_path / "a.npz", x=np.asfortranarray(x), y=np.zeros(len(x), np.int64))
    np.testing.assert_array_equal(arrays.train("a.npz").x, np.r_[x[:10], x[-10:]].reshape(20, -1))


def test_every_finite_half_converts_exactly(arrays, tmp_path):
    halves = np.arange(1 << 16).astype(np.uint16).view(np.float16)
    x = halves[np.isfinite(halves)][None]
    np.testing.assert_array_equal(arrays.train(tensors.save(tmp_path / "a.safetensors", {"x": x, "y": X[:1]})).x, x)


def test_formats_agree_to_the_fingerprint(arrays, idx, tmp_path):
    np.savez(tmp_path / "a.npz", x=IMAGES, y=LABELS)
    np.savez(tmp_path / "other.npz", x=IMAGES[::-1], y=LABELS)
    tensors.save(tmp_path / "a.safetensors", {"y": LABELS, "x": IMAGES})
    zipped, mapped, other = arrays.sets("train", "a.npz", "val+", "a.safetensors", "val+", "other.npz")
    np.testing.assert_array_equal(mapped.x, SCALED)
    assert zipped.fingerprint == mapped.fingerprint != other.fingerprint
    assert idx.train(save_idx(tmp_path, "train", IMAGES, LABELS, compress=True)).fingerprint == mapped.fingerprint


@pytest.mark.parametrize("names", [("x_{}", "y_{}"), ("X_{}", "Y_{}"), ("{}_images", "{}_labels")])
def test_parts_are_found_by_name(arrays, tmp_path, names):
    sizes = {"train": 7, "val": 3, "test": 2}
    found = {name.format(part): each[:size] for part, size in sizes.items() for name, each in zip(names, (X, LABELS))}
    np.savez(tmp_path / "a.npz", **found, notes=np.array(["never read"]))
    sets = arrays.sets("train", "a.npz", "val", "a.npz", "test", "a.npz", "predict", "a.npz")
    assert [each.count for each in sets] == [7, 3, 2, 2]


def test_the_type_of_the_targets_chooses_classes_or_values(arrays, tmp_path):
    np.savez(tmp_path / "classes.npz", x=X, y=LABELS[:, None])
    np.savez(tmp_path / "values.npz", x=X, y=LABELS.astype(float))
    classes, later = arrays.sets("train", "classes.npz", "val+", "values.npz")
    assert (classes.classes, classes.target_shape, later.classes) == (4, [], 4)
    values = arrays.train("values.npz")
    assert (values.classes, values.target_shape) == (0, [1])


def test_float_labels_are_classes_by_option_and_otherwise_bring_a_warning(arrays, tmp_path):
    np.savez(tmp_path / "a.npz", x=X, y=LABELS.astype("f4"))
    found = arrays.train("a.npz", "--data.classes=5")
    assert (found.classes, found.y[:, 0].tolist(), found.notes) == (5, LABELS.tolist(), "")
    assert "If they are classes, give --data.classes" in arrays.train("a.npz").notes
    np.savez(tmp_path / "a.npz", x=X, y=LABELS * 1000.0 + np.arange(7))
    assert arrays.train("a.npz").notes == ""
    np.savez(tmp_path / "a.npz", x=X, y=LABELS / 2)
    assert "the label 1.5, which is out of range" in arrays.refusal("--data.classes=5", "train", "a.npz")


@pytest.mark.parametrize("blanks", [b" ", b"\n\t\r  "])
def test_a_safetensors_header_may_start_with_blanks(arrays, tmp_path, blanks):
    data = tensors.save(tmp_path / "a.safetensors", {"x": X, "y": LABELS}).read_bytes()
    size = struct.unpack("<Q", data[:8])[0] + len(blanks)
    (tmp_path / "a.safetensors").write_bytes(struct.pack("<Q", size) + blanks + data[8:])
    np.testing.assert_array_equal(arrays.train("a.safetensors").x, X)


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_the_checksum_notices_an_edit_that_the_fingerprint_misses(arrays, tmp_path, dtype):
    x = np.zeros((5000, 1000), dtype)
    tensors.save(tmp_path / "a.safetensors", {"x": x, "y": np.arange(5000) % 2})
    x[10, 10] = 1
    tensors.save(tmp_path / "b.safetensors", {"x": x, "y": np.arange(5000) % 2})
    before, after = arrays.sets("train", "a.safetensors", "val+", "b.safetensors")
    assert (before.fingerprint == after.fingerprint, before.checksum == after.checksum) == (True, False)


@pytest.mark.parametrize(
    ("name", "start", "message"),
    [
        ("a.parquet", b"PAR1\x15\0", "a.parquet is a Parquet file. Save the table as plain CSV"),
        ("a.xlsx", b"PK\3\4", "such as a workbook"),
        ("a.csv.gz", gzip.compress(b"x,y"), "compressed with gzip. Decompress it"),
        ("a.h5", b"\x89HDF\r\n\x1a\n", "an HDF5 file"),
        ("a.pkl", pickle.dumps({"x": X}, 4), "a pickle"),
        ("a.txt", b"%PDF-1.7", "a PDF file"),
        ("pytorch_model.bin", b"PK\3\4", "torch.save"),
    ],
    ids=range(7),
)
def test_a_binary_format_is_refused_by_name(levin, name, start, message):
    (levin.folder / name).write_bytes(start + bytes(500))
    assert message in levin.refusal("fit", f"--data={name}")


def test_integers_are_tokens_for_a_model_with_a_context(arrays, tmp_path):
    tokens = np.arange(12).reshape(3, 4)
    np.savez(tmp_path / "a.npz", x=tokens, y=tokens + 1)
    found = arrays.train("a.npz", "--model.context=4")
    assert (found.vocabulary, found.classes, found.target_shape) == (13, 13, [4])


def test_a_label_of_minus_100_is_kept_and_is_no_class(arrays, tmp_path):
    labels = np.array([0, -100, 2, -100, 1, 0, 1])
    np.savez(tmp_path / "a.npz", x=X, y=labels)
    np.savez(tmp_path / "b.npz", x=X, y=labels.clip(0))
    found, plain = arrays.sets("train", "a.npz", "val+", "b.npz")
    assert (found.classes, found.ignores_labels, plain.ignores_labels) == (3, True, False)
    np.testing.assert_array_equal(found.y[:, 0], labels)


def test_arrays_that_the_model_cannot_take_bring_one_warning(arrays, tmp_path):
    extra = {f"extra{i}": np.array([np.nan]) for i in range(300)}
    np.savez(tmp_path / "a.npz", x=X, y=LABELS, x_dev=X, x_lengths=np.full(7, 9), **extra)
    np.savez(tmp_path / "b.npz", x=X, y=LABELS)
    found, plain = arrays.sets("train", "a.npz", "val", "a.npz")[0], arrays.train("b.npz")
    assert (found.fingerprint, found.checksum, plain.notes) == (plain.fingerprint, plain.checksum, "")
    assert re.fullmatch(r"warning: .* not used: x_dev, x_lengths, .* and \d+ more\. .* x_val .*\n", found.notes)


def test_a_lone_array_serves_for_prediction_only(arrays, tmp_path):
    np.savez(tmp_path / "a.npz", x=X, y=LABELS)
    np.save(tmp_path / "new.npy", np.asfortranarray(X[:3]))
    np.testing.assert_array_equal(arrays.sets("train", "a.npz", "predict", "new.npy")[1].x, X[:3])
    assert "numpy.savez" in arrays.refusal("train", "new.npy")


def with_value(array, value):
    changed = array.astype(np.result_type(array, type(value)))
    changed[5:6].flat[-1] = value
    return changed


ARRAY_FAULTS = {
    "sample 5 of x holds NaN (at position 3)": {"x": with_value(X, np.nan), "y": LABELS},
    "sample 5 of y holds a value that is infinite": {"x": X, "y": with_value(X, 1e39)},
    "sample 5 of y has the label -1, which is out of range": {"x": X, "y": with_value(LABELS, -1)},
    "the label 1000000000, which is out of range": {"x": X, "y": with_value(LABELS, 10**9)},
    "every label in y is -100": {"x": X, "y": np.full(7, -100)},
    "has 7 samples in x, but it has 6 in y": {"x": X, "y": LABELS[:6]},
    "no array named y or y_train. It holds x, z.": {"x": X, "z": LABELS},
    "no array named x or x_train. It holds arr_0.": {"arr_0": X},
    "has both x and x_train": {"x": X, "x_train": X, "y": LABELS},
    "never unpickles": {"x": X.astype(object), "y": LABELS},
    "the type 'structured'": {"x": np.zeros(7, [("a", "f4")]), "y": LABELS},
    "has 7 axes; the limit is 6": {"x": X.reshape(7, 4, 1, 1, 1, 1, 1), "y": LABELS},
    "a single value": {"x": np.float32(1), "y": LABELS},
    "x_test have the shape [3], but the model was built for [4]": dict(x=X, y=LABELS, x_test=X[:, :3], y_test=LABELS),
}


@pytest.mark.parametrize("message", ARRAY_FAULTS)
def test_arrays_name_the_fault(arrays, tmp_path, message):
    np.savez(tmp_path / "a.npz", **ARRAY_FAULTS[message])
    assert message in arrays.refusal("train", "a.npz", "test", "a.npz")


def zipped(x):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("x.npy", x)
        archive.writestr("y.npy", npy(LABELS))
    return file.getvalue()


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def safetensors(size, **changes):
    header = {"x": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}}
    header["y"] = {"dtype": "U8", "shape": [2], "data_offsets": [8, 10]} | changes
    return struct.pack("<Q", len(text := json.dumps(header).encode())) + text + bytes(size)


FILE_FAULTS = {
    "truncated, or is not an .npz file": ("a.npz", zipped(npy(X))[:-30]),
    "x cannot be read (CRC error)": ("a.npz", flip(zipped(npy(X)), 200)),
    "should take 112 bytes, but there are 108": ("a.npz", zipped(npy(X)[:-4])),
    "the limit is 10000": ("a.npz", zipped(b"\x93NUMPY\2\0" + struct.pack("<I", 1 << 30))),
    "the header of x cannot be read": ("a.npz", zipped(npy(X).replace(b"(7, 4)", b"(7,-4)"))),
    "is truncated: it has": ("a.safetensors", safetensors(9)),
    "is damaged: it has": ("a.safetensors", safetensors(11)),
    "header alone needs": ("a.safetensors", safetensors(0)[:20]),
    "overlaps another": ("a.safetensors", safetensors(8, data_offsets=[6, 8])),
    "follows a gap": ("a.safetensors", safetensors(11, data_offsets=[9, 11])),
    "has 3 values of U8 in 2 bytes": ("a.safetensors", safetensors(10, shape=[3])),
    "impossible shape": ("a.safetensors", safetensors(10, shape=[1 << 40, 1 << 40])),
    "F8_E4M3, which Levin does not read": ("a.safetensors", safetensors(10, dtype="F8_E4M3")),
    "the limit is 32 MiB": ("a.safetensors", struct.pack("<Q", 1 << 30) + b"{}"),
    "Git LFS": ("a.safetensors", b"version https://git-lfs.example/spec/v1\n"),
}


@pytest.mark.parametrize("message", FILE_FAULTS)
def test_damaged_files_are_named(arrays, tmp_path, message):
    name, data = FILE_FAULTS[message]
    (tmp_path / name).write_bytes(data)
    refusal = arrays.refusal("train", name)
    assert message in refusal
    assert name in refusal


@pytest.mark.parametrize("model", ["gpt", "llama"])
def test_a_language_model_trains_on_x_and_y_as_on_the_same_stream_of_tokens(levin, model):
    stream = np.random.default_rng(0).integers(0, 9, 8 * 3 + 1).astype(np.uint16)
    stream.tofile(levin.folder / "tokens.bin")
    np.savez(levin.folder / "pair.npz", x=stream[:-1].reshape(8, 3), y=stream[1:].reshape(8, 3))
    fit = ["fit", f"--model={model}", "--model.layers=1", "--model.heads=1", "--model.width=4", "--model.context=3"]
    fit += ["--batch-size=4", "--max-epochs=1", "--log-every-n-steps=1", "--threads=1"]
    streamed, paired = (levin.losses(levin.json(*fit, f"--data={data}")) for data in ("tokens.bin", "pair.npz"))
    assert len(paired) == 2 and paired == pytest.approx(streamed)
    assert levin.json("test", "--ckpt-path=last")["samples"]["test"] == 8
