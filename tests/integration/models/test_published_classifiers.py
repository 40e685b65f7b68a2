"""Published ResNets and BERTs on real images and texts, against `timm` and `transformers`.
docs/reference/performance.md has the figures that these print."""

import csv
import gzip
import os
import resource
from pathlib import Path

import numpy as np
import pytest
from support.classifiers import write_lines

pytestmark = [pytest.mark.peers, pytest.mark.release]

RESNET, DISTILBERT = "timm/resnet18.a1_in1k", "distilbert/distilbert-base-uncased"
SENTIMENT = f"{DISTILBERT}-finetuned-sst-2-english"
FASHION, FORTUNES = Path("/usr/share/datasets/fashion-mnist"), Path("/usr/share/games/fortunes")
GARMENTS = ["top", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot"]
TOPICS = ["computers", "politics", "science", "work"]
RECIPE = ["--max-epochs=1", "--lr-scheduler=linear", "--threads=1", "--enable-progress-bar=false"]
LONG = 3000


@pytest.fixture
def fetch(levin):
    """Downloads a model with Levin, and returns its folder."""
    cache = Path(os.environ.get("LEVIN_CACHE", Path.home() / ".cache" / "levin")) / "models"
    levin.env["HF_HUB_CACHE"] = str(cache)

    def folder_of(name):
        # The plan itself may fail, for want of data that suits the model.
        levin.run("plan", f"--model=hf:{name}", "--hub.download", status=None, timeout=LONG)
        return next((cache / f"models--{name.replace('/', '--')}" / "snapshots").iterdir())

    return folder_of


def fortunes(require, each):
    """Short ones as (text, topic), so many of each topic, in a seeded order."""
    require(FORTUNES.is_dir(), "needs Debian's fortunes")
    random, samples = np.random.RandomState(0), []
    for topic in TOPICS:
        texts = [" ".join(text.split("\n\t\t--")[0].split()) for text in (FORTUNES / topic).read_text().split("\n%\n")]
        short = sorted({text for text in texts if 20 <= len(text) <= 90})
        samples += [(short[i], topic) for i in random.permutation(len(short))[:each]]
    return [samples[i] for i in random.permutation(len(samples))]


def write_garments(require, folder, part, count):
    from PIL import Image

    require(FASHION.is_dir(), "needs Debian's dataset-fashion-mnist")
    with gzip.open(FASHION / f"{part}-images-idx3-ubyte.gz") as file:
        pixels = np.frombuffer(file.read(16 + count * 784), "u1", offset=16)
    with gzip.open(FASHION / f"{part}-labels-idx1-ubyte.gz") as file:
        labels = file.read(8 + count)[8:]
    for i, (image, label) in enumerate(zip(pixels.reshape(-1, 28, 28), labels)):
        (folder / GARMENTS[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / GARMENTS[label] / f"{i:05}.png")


def probabilities(levin, *options):
    levin.run("predict", *options, "--probabilities", "--output=out.csv", "--threads=1", timeout=LONG)
    with open(levin.folder / "out.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    return rows, np.array([[float(row[key]) for key in row if key.startswith("probability")] for row in rows])


def transform_of(model):
    import timm

    return timm.data.create_transform(**timm.data.resolve_model_data_config(model))


@pytest.mark.parametrize("name", [RESNET, "timm/resnet50.a1_in1k"])
def test_a_published_resnet_gives_timms_probabilities_for_photographs(levin, fetch, name):
    import timm
    import torch
    from PIL import Image
    from sklearn.datasets import load_sample_images

    photos = levin.folder / "photos"
    photos.mkdir()
    for path in map(Path, load_sample_images().filenames):
        (photos / path.name).write_bytes(path.read_bytes())
        Image.open(path).crop((150, 10, 451, 420)).save(photos / f"{path.stem}-upright.png")
        Image.open(path).convert("L").resize((150, 100)).save(photos / f"{path.stem}-small-grey.png")
    model = timm.create_model(f"local-dir:{fetch(name)}", pretrained=True).eval()
    rows, ours = probabilities(levin, f"--model=hf:{name}", "--data=photos")
    images = [transform_of(model)(Image.open(photos / Path(row["path"]).name).convert("RGB")) for row in rows]
    with torch.no_grad():
        theirs = model(torch.stack(images)).softmax(1).numpy()
    print(f"{name}: {len(rows)} files differ by at most {np.abs(ours - theirs).max():.1e}")
    assert len(rows) == 6
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_a_published_distilbert_gives_the_probabilities_of_transformers(levin, fetch, require):
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    texts = [text for text, _ in fortunes(require, 6)]
    texts.append(" ".join(texts * 3))  # Longer than the model's positions.
    model = AutoModelForSequenceClassification.from_pretrained(fetch(SENTIMENT)).eval()
    tokenizer = AutoTokenizer.from_pretrained(fetch(DISTILBERT))
    data = write_lines(levin.folder / "texts.jsonl", texts)
    rows, ours = probabilities(levin, f"--model=hf:{SENTIMENT}", f"--tokenizer=hf:{DISTILBERT}", data, "--batch-size=1")
    with torch.no_grad():
        logits = [model(**tokenizer(text, truncation=True, return_tensors="pt")).logits for text in texts]
    theirs = torch.cat(logits).softmax(1).numpy()
    print(f"{SENTIMENT}: {len(rows)} texts differ by at most {np.abs(ours - theirs).max():.1e}")
    np.testing.assert_allclose(ours, theirs, atol=1e-3)
    assert [row["prediction"] for row in rows] == [model.config.id2label[i] for i in theirs.argmax(1)]


@pytest.mark.parametrize("name", [DISTILBERT, "google-bert/bert-base-uncased"])
def test_a_published_encoder_gives_the_embeddings_of_transformers(levin, fetch, require, name):
    import torch
    from transformers import AutoModel, AutoTokenizer

    texts, folder = [text for text, _ in fortunes(require, 2)], fetch(name)
    data = write_lines(levin.folder / "texts.jsonl", texts)
    levin.run("predict", f"--model=hf:{name}", data, "--prediction=embedding", "--output=out.npy", timeout=LONG)
    with torch.no_grad():
        batch = AutoTokenizer.from_pretrained(folder)(texts, padding=True, return_tensors="pt")
        theirs = AutoModel.from_pretrained(folder).eval()(**batch).last_hidden_state[:, 0].numpy()
    ours = np.load(levin.folder / "out.npy")
    print(f"{name}: embeddings differ by at most {np.abs(ours - theirs).max():.1e}")
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


def first_epoch(count):
    """The order in which Levin takes the samples with --seed=0, so that PyTorch can take the same."""

    def mix(bits):
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            bits = (bits ^ bits >> shift) * factor % 2**64
        return bits ^ bits >> 31

    def random(key, position):
        return mix((mix(key) + (position + 1) * 0x9E3779B97F4A7C15) % 2**64)

    key, half = random(random(0, 101), 0), max(3, ((count - 1).bit_length() + 1) // 2)

    def permute(value):
        left, right = divmod(value, 2**half)
        for turn in range(8):
            left, right = right, left ^ random(key, right * 8 + turn) % 2**half
        value = left << half | right
        return value if value < count else permute(value)

    return [permute(position) for position in range(count)]


def cpu_seconds(who):
    usage = resource.getrusage(who)
    return usage.ru_utime + usage.ru_stime


def logits_of(model, inputs):
    return model(**inputs).logits if "input_ids" in inputs else model(**inputs)


def score(model, count, load):
    """The loss and the accuracy."""
    import torch

    batches = [load(range(start, min(start + 32, count))) for start in range(0, count, 32)]
    with torch.no_grad():
        logits = torch.cat([logits_of(model.eval(), inputs) for inputs, _ in batches])
    labels = torch.cat([labels for _, labels in batches])
    return torch.nn.functional.cross_entropy(logits, labels).item(), (logits.argmax(1) == labels).double().mean().item()


def train_in_pytorch(model, rate, batch_size, count, load):
    """Levin's RECIPE. `load` gives the model's arguments and the labels for some samples. Returns the CPU time."""
    import torch

    torch.set_num_threads(1)
    torch.manual_seed(0)
    order = first_epoch(count)
    batches = [order[start : start + batch_size] for start in range(0, count, batch_size)]
    begin = cpu_seconds(resource.RUSAGE_SELF)
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=rate)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / len(batches))
    for inputs, labels in map(load, batches):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits_of(model, inputs), labels).backward()
        optimizer.step()
        schedule.step()
    return cpu_seconds(resource.RUSAGE_SELF) - begin


def train_in_levin(levin, *options):
    """Exports the new head's start and the end. Returns the test metrics and the time of the fit."""
    levin.run("fit", *options, "--max-steps=0", timeout=LONG)
    levin.run("export", "--ckpt-path=last", "--output=start", timeout=LONG)
    begin = cpu_seconds(resource.RUSAGE_CHILDREN)
    levin.run("fit", *options, timeout=LONG)
    seconds = cpu_seconds(resource.RUSAGE_CHILDREN) - begin
    levin.run("export", "--ckpt-path=last", "--output=tuned", timeout=LONG)
    return levin.json("test", "--ckpt-path=last", "--threads=1", timeout=LONG)["metrics"], seconds


def compare(name, ours, theirs, exported, seconds):
    print(
        f"{name}: accuracy {ours['test_acc']:.4f}, and {theirs[1]:.4f} in PyTorch; loss {ours['test_loss']:.6f}, and "
        f"{exported[0]:.6f} from the export; {seconds[0]:.0f} s, and {seconds[1]:.0f} s in PyTorch"
    )
    assert ours["test_acc"] == pytest.approx(theirs[1], abs=0.02)
    assert ours["test_loss"] == pytest.approx(exported[0], abs=1e-4)


def test_resnet18_learns_fashion_mnist_as_in_pytorch(levin, fetch, require):
    import timm
    from torch.utils.data import default_collate
    from torchvision.datasets import ImageFolder

    fetch(RESNET)
    write_garments(require, levin.folder / "fashion" / "train", "train", 6400)
    write_garments(require, levin.folder / "fashion" / "test", "t10k", 2000)
    options = [f"--model=hf:{RESNET}", "--data=fashion", "--data.size=64", "--data.augment=none", *RECIPE]
    ours, our_seconds = train_in_levin(levin, *options)

    start, tuned = (timm.create_model(f"local-dir:{levin.folder / name}", True) for name in ("start", "tuned"))
    train, test = (ImageFolder(levin.folder / "fashion" / part, transform_of(tuned)) for part in ("train", "test"))
    assert tuned.pretrained_cfg["label_names"] == train.classes

    def loader(images):
        return lambda chosen: default_collate([({"x": x}, y) for x, y in map(images.__getitem__, chosen)])

    seconds = train_in_pytorch(start, 5e-4, 32, len(train), loader(train))
    scores = [score(model, len(test), loader(test)) for model in (start, tuned)]
    compare("ResNet-18", ours, *scores, (our_seconds, seconds))


def test_distilbert_learns_the_topics_of_fortunes_as_in_pytorch(levin, fetch, require):
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    fetch(DISTILBERT)
    samples = fortunes(require, 250)
    train, test = samples[:640], samples[640:]
    for name, rows in (("train.csv", train), ("test.csv", test)):
        with open(levin.folder / name, "w", newline="") as file:
            csv.writer(file).writerows([("fortune", "topic"), *rows])
    data = ["--data=train.csv", "--test-data=test.csv", "--data.text=fortune", "--data.target=topic"]
    ours, our_seconds = train_in_levin(levin, f"--model=hf:{DISTILBERT}", *data, "--model.dropout=0", *RECIPE)

    start, tuned = (AutoModelForSequenceClassification.from_pretrained(levin.folder / n) for n in ("start", "tuned"))
    tokenizer = AutoTokenizer.from_pretrained(levin.folder / "tuned")

    def loader(rows):
        return lambda chosen: (
            dict(tokenizer([rows[i][0] for i in chosen], padding=True, return_tensors="pt")),
            torch.tensor([tuned.config.label2id[rows[i][1]] for i in chosen]),
        )

    seconds = train_in_pytorch(start, 5e-5, 16, len(train), loader(train))
    scores = [score(model, len(test), loader(test)) for model in (start, tuned)]
    compare("DistilBERT", ours, *scores, (our_seconds, seconds))
