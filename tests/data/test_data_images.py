"""The images plugin, against Pillow and torchvision."""

import csv
import itertools
import json
import os
import struct

import numpy as np
import pytest
from PIL import Image
from support import tensors
from support.datasets import Reader
from support.pictures import centre_crop, encoded, picture, png_chunk, raw_png, save_files, upright, variants

RANDOM = np.random.default_rng(0)
PHOTO = picture(RANDOM, 40, 30)
JPEG, PNG, WEBP = (encoded(PHOTO, kind) for kind in ("JPEG", "PNG", "WEBP"))
BYTES = ("--data.mean=0", "--data.std=1")
TINY = ("--data.size=1", "--data.augment=none")
MODEL = ("--model.hidden=4", "--data.size=6", "--threads=1")


@pytest.fixture
def images(levin):
    return Reader(levin, "images")


def as_bytes(found):
    return np.rint(found.x * 255).astype(np.uint8).reshape(-1, *found.shape)


def photos(folder, classes=("bird", "cat"), count=6):
    names = [f"{name}/{i}.jpg" for name in classes for i in range(count)]
    return save_files(folder, {name: encoded(picture(RANDOM, *RANDOM.integers(9, 30, 2)), "JPEG") for name in names})


@pytest.mark.parametrize(
    ("width", "height", "size", "crop_pct", "interpolation", "channels"),
    [
        (37, 37, 37, 1, "bilinear", 3),
        (131, 70, 11, 0.875, "bicubic", 3),
        (90, 140, 16, 0.3, "bilinear", 3),
        (5, 3, 12, 0.95, "bicubic", 3),
        (1, 1, 2, 0.5, "bicubic", 3),
        (50, 33, 9, 0.8, "bicubic", 1),
    ],
)
def test_every_kind_of_file_gives_pillows_bytes(
    images, tmp_path, width, height, size, crop_pct, interpolation, channels
):
    files = variants(RANDOM, width, height)
    save_files(tmp_path / "a", files)
    options = (f"--data.size={size}", f"--data.crop-pct={crop_pct}", f"--data.interpolation={interpolation}")
    (found,) = images.sets(*BYTES, *options, f"--data.channels={channels}", "predict", "a")
    for name, pixels in zip(sorted(files), as_bytes(found), strict=True):
        image = upright(tmp_path / "a" / name).convert("L" if channels == 1 else "RGB")
        np.testing.assert_array_equal(pixels, centre_crop(image, size, crop_pct, interpolation), name)


@pytest.mark.parametrize("seed", range(6))
def test_any_region_is_decoded_as_in_the_whole(images, tmp_path, seed):
    random = np.random.default_rng(seed)
    files = {
        f"{i:02}.jpg": encoded(
            picture(random, *random.integers(1, 120, 2)),
            "WEBP" if i % 5 == 0 else "PNG" if i % 7 == 0 else "JPEG",
            int(random.integers(1, 9)),
            method=0,
            subsampling=i % 3,
            progressive=i % 4 == 0,
        )
        for i in range(40)
    }
    save_files(tmp_path / "a", files)
    size, crop_pct = int(random.integers(4, 20)), round(random.uniform(0.05, 0.9), 2)
    (found,) = images.sets(*BYTES, f"--data.size={size}", f"--data.crop-pct={crop_pct}", "predict", "a")
    for name, pixels in zip(files, as_bytes(found), strict=True):
        expected = centre_crop(upright(tmp_path / "a" / name), size, crop_pct, "bilinear")
        np.testing.assert_array_equal(pixels, expected, name)


def test_files_that_mean_the_same_give_the_same(images, tmp_path):
    def segment(data):
        return JPEG[:2] + b"\xff\xe1" + struct.pack(">H", len(data) + 2) + data + JPEG[2:]

    grey, turned = np.asarray(PHOTO)[..., :1], encoded(PHOTO, "JPEG", 6)
    pairs = [
        (raw_png(grey, 0), raw_png(grey.astype(np.uint16) * 257, 0)),  # Pillow would clip this one to white.
        (turned, segment(b"Exif\0\0II*\0" + struct.pack("<IHHHIII", 8, 1, 0x112, 3, 1, 6, 0))),
        (turned, segment(b'http://ns.adobe.com/xap/1.0/\0<rdf:Description tiff:Orientation="6"/>')),
        (JPEG, segment(b"Exif\0\0II*\0\xff\xff\xff\xff")),
    ]
    save_files(tmp_path / "a", {f"{i}.jpg": data for i, data in enumerate(itertools.chain(*pairs))})
    (found,) = images.sets("--data.size=8", "predict", "a")
    np.testing.assert_array_equal(found.x[::2], found.x[1::2])


def random_crops(images, tmp_path, image, *options):
    """Each sample as the (left, top, width, height, flipped) from which Pillow gives its very bytes."""
    save_files(tmp_path, {"a/c/0.png": encoded(image, "PNG")})
    for i in range(1, 600):
        os.link(tmp_path / "a/c/0.png", tmp_path / f"a/c/{i}.png")
    known = {}
    spans = [itertools.combinations(range(length + 1), 2) for length in image.size]
    for (left, right), (top, bottom) in itertools.product(*spans):
        pixels = np.asarray(image.crop((left, top, right, bottom)).resize((4, 4), Image.Resampling.BILINEAR))
        for flipped in (1, 0):
            key = pixels[:, :: 1 - 2 * flipped].transpose(2, 0, 1).tobytes()
            known[key] = (left, top, right - left, bottom - top, flipped)
    found = images.train("a", *BYTES, "--data.size=4", *options)
    return np.array([known[pixels.tobytes()] for pixels in as_bytes(found)])


def test_a_random_crop_is_pillows_crop_and_resize(images, tmp_path):
    left, top, width, height, flipped = random_crops(images, tmp_path, picture(RANDOM, 12, 9)).T
    assert 0.44 < flipped.mean() < 0.56
    assert (left.min(), top.min(), (left + width).max(), (top + height).max()) == (0, 0, 12, 9)
    assert 6 <= (width * height).min() <= 12
    assert (width * height).max() > 90
    assert np.all(((width + 0.5) / (height - 0.5) >= 3 / 4) & ((width - 0.5) / (height + 0.5) <= 4 / 3))


def test_a_crop_that_cannot_fit_is_central(images, tmp_path):
    crops = random_crops(images, tmp_path, picture(RANDOM, 20, 3), "--data.crop-scale=0.9", "--data.augment=crop")
    assert np.unique(crops, axis=0).tolist() == [[8, 0, 4, 3, 0]]


@pytest.mark.peers
def test_crops_and_defaults_are_those_of_torchvision(images, tmp_path):
    import torch
    from torchvision import transforms

    image = picture(RANDOM, 14, 9)
    torch.manual_seed(0)
    drawn = [transforms.RandomResizedCrop.get_params(image, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(3000)]
    theirs, ours = np.array(drawn)[:, [1, 0, 3, 2]], random_crops(images, tmp_path, image)[:, :4]
    assert np.all(abs(ours.mean(0) - theirs.mean(0)) < 3.5 * theirs.std(0) / np.sqrt(500))
    np.testing.assert_allclose(ours.std(0), theirs.std(0), rtol=0.1)

    files = {name: data for name, data in variants(RANDOM, 301, 422).items() if name[:2] in ("42", "cm", "pa")}
    save_files(tmp_path / "b", files)
    normalise = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    steps = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor(), normalise])
    expected = [steps(upright(tmp_path / "b" / name)).numpy().ravel() for name in sorted(files)]
    np.testing.assert_array_equal(images.sets("predict", "b")[0].x, expected)


def test_classes_are_the_sorted_folders_and_clutter_is_passed_over(images, tmp_path):
    clutter = [".DS_Store", "b/Thumbs.db", "b/._1.jpg", ".ipynb_checkpoints/1.jpg", "__MACOSX/b/1.jpg", "labels.csv"]
    kept = ["B/1.JPG", "b/1.jpg", "b/deep/er/2.Jpeg", "train/1.png", "é/1.webp"]
    save_files(tmp_path / "a", dict.fromkeys(clutter, b"\0") | dict.fromkeys(kept, JPEG))
    (tmp_path / "a/linked").symlink_to("B")
    clean = images.train("a", *TINY)
    assert (clean.names, clean.y.ravel().tolist()) == (["B", "b", "linked", "train", "é"], [0, 1, 1, 2, 3, 4])
    assert "warning" not in clean.notes

    save_files(tmp_path / "a", {"b/3.bmp": b"", "b/4.gif": b"", "cover.jpg": JPEG, "notes/read.txt": b""})
    found = images.train("a", *TINY)
    assert (found.names, found.fingerprint) == (clean.names, clean.fingerprint)
    for warning in (": 3, first b/3.bmp", "no class's folder are left out: 1, first cover.jpg", ": 1, first notes"):
        assert warning in found.notes
    (tmp_path / "a/b/loop").symlink_to("..")
    assert "b/loop/ is a link to a folder above it" in images.refusal("train", "a")


def test_parts_are_folders_whose_classes_are_matched_by_name(images, tmp_path):
    names = ["Train/cat/1.jpg", "Train/dog/1.jpg", "Train/eel/1.jpg", "valid/eel/1.jpg", "test/1.jpg", "test/2.jpg"]
    save_files(tmp_path / "a", dict.fromkeys(names, JPEG))
    parts = images.sets(*TINY, "train", "a", "val", "a", "test", "a", "predict", "a")
    assert [part.count for part in parts] == [3, 1, 0, 2]
    assert parts[1].y.tolist() == [[2]]
    assert "a/test/ has no JPEG, PNG or WebP images in folders that name" in images.refusal("test+", "a")
    save_files(tmp_path / "a", {"valid/fox/1.jpg": JPEG})
    assert "'fox', but the model's classes are 'cat', 'dog', 'eel'" in images.refusal(*TINY, "train", "a", "val", "a")
    save_files(tmp_path / "flat", {"train/1.jpg": JPEG, "test/1.jpg": JPEG})
    assert "in folders that name their classes" in images.refusal("train", "flat")


BOMB = PNG[:8] + png_chunk(b"IHDR", struct.pack(">IIBBBBB", 60000, 60000, 8, 2, 0, 0, 0)) + PNG[33:]
BROKEN = {
    "bomb.png": (BOMB, "has 60000 by 60000 pixels"),
    "cut.jpg": (encoded(picture(RANDOM, 20, 200), "JPEG")[:-20], "is a broken JPEG image: it is cut short"),
    "cut.png": (PNG[:-40], "is a broken PNG image: it is cut short"),
    "cut.webp": (WEBP[:-40], "is a broken WebP image"),
    "empty.jpg": (b"", "is empty"),
    "flipped.png": (PNG[:200] + bytes([PNG[200] ^ 1]) + PNG[201:], "is a broken PNG image: a checksum is wrong"),
    "gif.jpg": (encoded(PHOTO, "GIF"), "is a GIF image"),
    "page.jpg": (b"<!DOCTYPE html>", "is a web page"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_image_is_named_with_its_fault(levin, tmp_path, name):
    save_files(tmp_path / "a", {"b/1.jpg": JPEG, f"c/{name}": BROKEN[name][0]})
    message = levin.refusal("fit", "--data=a", "--data.augment=none", *MODEL)
    assert f"a/c/{name} {BROKEN[name][1]}" in message
    assert "--data.skip-broken" in message


def test_skipping_broken_images_equals_a_clean_folder(levin, tmp_path):
    photos(tmp_path / "a")
    fit = ("fit", "--data=a", "--max-epochs=1", "--global-batch-size=4", "--json", *MODEL)
    clean = json.loads(levin.run(*fit).stdout)
    save_files(tmp_path / "a/cat", {name: data for name, (data, _) in BROKEN.items()})
    os.mkfifo(tmp_path / "a/cat/pipe.jpg")
    (tmp_path / "a/cat/gone.jpg").symlink_to("nowhere")
    skipped = levin.run(*fit, "--data.skip-broken", "--threads=2")
    assert "skipped 10 of 22 images" in skipped.stderr
    assert all(name in skipped.stderr for name in BROKEN)
    assert json.loads(skipped.stdout)["metrics"] == pytest.approx(clean["metrics"])


def test_augmentation_is_the_same_on_any_layout_and_after_a_resume(levin, tmp_path):
    photos(tmp_path / "a")
    fit = ("fit", "--data=a", "--global-batch-size=5", "--val-split=2", "--log-every-n-steps=1", *MODEL)
    whole = levin.json(*fit, "--max-steps=6", "--num-workers=0")
    ranks = levin.json(*fit, "--max-steps=6", "--strategy=ddp", "--devices=3")
    np.testing.assert_allclose(levin.losses(ranks), levin.losses(whole), rtol=1e-5)
    levin.run(*fit, "--max-steps=3")
    resumed = levin.json("fit", "--ckpt-path=last", "--max-steps=6", "--threads=1")
    np.testing.assert_equal(*(tensors.weights(tmp_path / run["checkpoint"]) for run in (resumed, whole)))


def test_each_epoch_is_augmented_anew_and_held_out_images_never(levin, tmp_path):
    photos(tmp_path / "a")
    still = ("fit", "--data=a", "--val-split=4", "--optimizer=sgd", "--optimizer.lr=0", "--max-epochs=2", *MODEL)
    plain, augmented = (levin.json(*still, "--log-every-n-steps=1", *more) for more in (["--data.augment=none"], []))
    assert augmented["metrics"]["val_loss"] == plain["metrics"]["val_loss"]
    assert np.ptp(levin.losses(plain)) < 1e-6 < 1e-3 < np.ptp(levin.losses(augmented))


def test_the_pretrained_recipe_is_the_default_and_stays_with_the_checkpoint(levin, tmp_path):
    photos(tmp_path / "a")
    first = levin.json("fit", "--data=a", "--max-steps=1", *MODEL)
    mean, deviation = np.array([0.1, 0.5, 0.9]), np.array([0.3, 0.2, 0.1])
    recipe = {
        "input_size": [3, 6, 6],
        "crop_pct": 0.6,
        "interpolation": "bicubic",
        "mean": [*mean],
        "std": [*deviation],
    }
    save_files(tmp_path / "model", {"config.json": json.dumps({"pretrained_cfg": recipe}).encode()})
    tensors.save(tmp_path / "model/model.safetensors", tensors.weights(tmp_path / first["checkpoint"]))
    report = levin.json("fit", "--data=a", "--init-weights=model", "--model.hidden=4", "--max-steps=1")
    (tmp_path / "model/config.json").unlink()

    names = ["=1+1.jpg", "a,b.png", "z/1.webp"]
    save_files(tmp_path / "new", dict(zip(names, (JPEG, PNG, WEBP), strict=True)))
    weights = tensors.weights(tmp_path / report["checkpoint"])
    pixels = np.array([centre_crop(upright(tmp_path / "new" / name), 6, 0.6, "bicubic") for name in names])
    x = ((pixels / 255 - mean[:, None, None]) / deviation[:, None, None]).reshape(3, -1)
    hidden = np.maximum(x @ weights["layers.0.weight"].T + weights["layers.0.bias"], 0)
    scores = np.exp(hidden @ weights["layers.1.weight"].T + weights["layers.1.bias"])

    def predict(path, *layout):
        levin.run("predict", "--ckpt-path=last", f"--data={path}", "--output=out.csv", "--probabilities", *layout)
        return list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))

    header, *rows = predict("new/", "--strategy=ddp", "--devices=2", "--global-batch-size=2")
    assert header == ["path", "prediction", "probability_bird", "probability_cat"]
    assert [row[:2] for row in rows] == [
        [f"new/{name}", ["bird", "cat"][best]] for name, best in zip(names, scores.argmax(1), strict=True)
    ]
    np.testing.assert_allclose(np.array(rows)[:, 2:].astype(float), scores / scores.sum(1, keepdims=True), atol=1e-5)
    (tmp_path / "=1+1.jpg").write_bytes(JPEG)
    assert [row[:2] for row in predict("=1+1.jpg")[1:]] == [["'=1+1.jpg", rows[0][1]]]


def test_weights_without_a_recipe_bring_one_warning_unless_the_size_is_given(levin, tmp_path):
    photos(tmp_path / "a")
    fit = ["fit", "--data=a", "--max-steps=1", "--val-split=1", "--model.hidden=1", "--threads=1"]
    checkpoint = levin.json(*fit)["checkpoint"]
    levin.run("export", "--ckpt-path=last", "--output=bare.safetensors")
    for command, warnings in [
        ([*fit, "--init-weights=bare.safetensors"], 1),
        ([*fit, "--init-weights=bare.safetensors", "--data.size=224"], 0),
        (["test", "--data=a", f"--init-weights={checkpoint}"], 0),
    ]:
        assert levin.run(*command).stderr.count("supplies no image size") == warnings
