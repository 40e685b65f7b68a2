"""`levin predict`, against the same weights run in NumPy."""

import csv

import numpy as np
import pytest
from support import tensors

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(23, 4)).astype(np.float32)
CYCLE = "one, two, three! "


def train(levin, *options):
    """The options that load the result, and its weights."""
    report = levin.json("fit", "--threads=1", *options)
    return f"--ckpt-path={report['checkpoint']}", tensors.weights(levin.folder / report["checkpoint"])


def forward(weights, x):
    hidden = np.maximum(x @ weights["layers.0.weight"].T + weights["layers.0.bias"], 0)
    return hidden @ weights["layers.1.weight"].T + weights["layers.1.bias"]


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.fixture
def classifier(levin, tmp_path):
    np.savez(tmp_path / "train.npz", x=X, y=X[:, :3].argmax(1))
    np.save(tmp_path / "new.npy", X[::-1])
    checkpoint, weights = train(levin, "--data=train.npz", "--model.hidden=9", "--optimizer.lr=0.1", "--max-epochs=5")
    return ("predict", checkpoint, "--data=new.npy"), forward(weights, X[::-1])


@pytest.mark.parametrize(
    "layout",
    [
        ["--batch-size=5"],
        ["--strategy=ddp", "--devices=3", "--global-batch-size=11", "--batch-size=2"],
        ["--strategy=fsdp", "--devices=2", "--global-batch-size=22", "--num-workers=2"],
        ["--strategy=dp", "--devices=2", "--batch-size=3"],
    ],
    ids=lambda layout: layout[0],
)
def test_predictions_keep_the_input_order_on_any_layout(levin, tmp_path, classifier, layout):
    command, scores = classifier
    levin.run(*command, *layout, "--output=out.csv", "--probabilities")
    header, *rows = read_csv(tmp_path / "out.csv")
    assert header == ["prediction", "probability_0", "probability_1", "probability_2"]
    assert [int(row[0]) for row in rows] == scores.argmax(1).tolist()
    expected = np.exp(scores) / np.exp(scores).sum(1, keepdims=True)
    np.testing.assert_allclose(np.array(rows, float)[:, 1:], expected, atol=1e-5)


def test_npy_holds_classes_or_their_probabilities(levin, tmp_path, classifier):
    command, scores = classifier
    levin.run(*command, "--output=classes.npy")
    levin.run(*command, "--output=probabilities.npy", "--probabilities")
    classes, probabilities = np.load(tmp_path / "classes.npy"), np.load(tmp_path / "probabilities.npy")
    assert (classes.dtype, classes.tolist()) == (np.int64, scores.argmax(1).tolist())
    np.testing.assert_allclose(probabilities, np.exp(scores) / np.exp(scores).sum(1, keepdims=True), atol=1e-5)


def test_values_keep_the_shape_of_the_targets(levin, tmp_path):
    np.savez(tmp_path / "a.npz", x=X, y=2 * X[:, :2])
    checkpoint, weights = train(levin, "--data=a.npz", "--model.hidden=9")
    levin.run("predict", checkpoint, "--output=out.npy")
    levin.run("predict", checkpoint, "--output=out.csv")
    values = np.load(tmp_path / "out.npy")
    np.testing.assert_allclose(values, forward(weights, X), atol=1e-5)
    header, *rows = read_csv(tmp_path / "out.csv")
    assert header == ["prediction_0", "prediction_1"]
    np.testing.assert_array_equal(np.array(rows, np.float32), values)


def test_class_names_come_from_the_checkpoint_and_never_become_formulas(levin, tmp_path):
    names = ["=1+1", "@SUM(A1)", "-5", 'a,"b"', "+x;=y"]
    with open(tmp_path / "train.csv", "w", newline="") as file:
        csv.writer(file).writerows([["shape", "size", "kind"], *([f"s{i}", i, name] for i, name in enumerate(names))])
    checkpoint, _ = train(levin, "--data=train.csv", "--model.hidden=16", "--optimizer.lr=0.05", "--max-steps=30")
    (tmp_path / "train.csv").unlink()
    (tmp_path / "new.csv").write_text("Size;Shape\n4;S4\n0;S0\n1;S1\n2;S2\n3;S3\n", encoding="utf-16")
    levin.run("predict", checkpoint, "--data=new.csv", "--output=out.csv", "--strategy=ddp", "--devices=2")
    assert read_csv(tmp_path / "out.csv") == [["prediction"], ["'+x;=y"], ["'=1+1"], ["'@SUM(A1)"], ["-5"], ['a,"b"']]


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_a_table_gets_predictions_in_its_own_units(levin, tmp_path, task):
    prices = np.array([235000, 410000, 199000])
    (tmp_path / "a.csv").write_text("rooms,price\n" + "".join(f"{i},{price}\n" for i, price in enumerate(prices)))
    checkpoint, weights = train(levin, "--data=a.csv", f"--data.task={task}", "--model.hidden=9")
    levin.run("predict", checkpoint, "--output=out.npy")
    outputs = forward(weights, np.array([[-1], [0], [1]]) / np.std([0, 1, 2]))
    expected = (
        outputs[:, 0] * prices.std() + prices.mean() if task == "regression" else np.sort(prices)[outputs.argmax(1)]
    )
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), expected, rtol=1e-5)


def test_kept_columns_lead_each_row_as_text_on_any_layout(levin, tmp_path):
    (tmp_path / "a.csv").write_text("size,kind\n" + "".join(f"{i}.5,{'ab'[i > 4]}\n" for i in range(10)))
    checkpoint, _ = train(levin, "--data=a.csv", "--max-steps=2")
    notes = ["007", "=cmd|' /C calc'!A0", "-3", "+x", "@a", 'two\nlines, "quoted"', ""]
    with open(tmp_path / "new.csv", "w", newline="") as file:
        csv.writer(file).writerows([("=Note", "size"), *((note, f"{i}.25") for i, note in enumerate(notes))])
    command = ("predict", checkpoint, "--data=new.csv", "--probabilities")
    levin.run(*command, "--output=plain.csv")
    layout = ("--strategy=ddp", "--devices=3", "--global-batch-size=4")
    levin.run(*command, "--output=kept.csv", "--keep=size,=Note", *layout)
    header, *rows = read_csv(tmp_path / "kept.csv")
    assert header == ["size", "'=Note", "prediction", "probability_a", "probability_b"]
    assert [row[0] for row in rows] == [f"{i}.25" for i in range(len(notes))]
    assert [row[1] for row in rows] == ["007", "'=cmd|' /C calc'!A0", "-3", "'+x", "'@a", 'two\nlines, "quoted"', ""]
    plain = np.array(read_csv(tmp_path / "plain.csv")[1:])
    np.testing.assert_allclose(np.array(rows)[:, 3:].astype(float), plain[:, 1:].astype(float), atol=1e-6)
    assert "no column 'id', which --keep names" in levin.refusal(*command, "--output=kept.csv", "--keep=id")
    assert "--keep needs --output=FILE.csv" in levin.refusal(*command, "--output=kept.npy", "--keep=size")


def test_keep_is_refused_for_data_without_columns(levin, classifier):
    assert "which new.npy does not have" in levin.refusal(*classifier[0], "--output=out.csv", "--keep=id")


def test_a_table_is_never_standardised_in_silence_for_a_model_trained_on_arrays(levin, tmp_path, classifier):
    (_, checkpoint, _), _ = classifier
    (tmp_path / "a.csv").write_text("a,b,c,d,y\n1,2,3,4,0\n2,3,4,5,1\n3,4,5,6,2\n")
    for command in (["predict", "--output=out.csv"], ["test"]):
        assert "the model was not trained on one" in levin.refusal(*command, checkpoint, "--data=a.csv")
    levin.run("export", checkpoint, "--output=bare.safetensors")
    bare = ("--init-weights=bare.safetensors", "--model.hidden=9", "--data=a.csv")
    assert "need the encoding of the training table" in levin.refusal("predict", *bare, "--output=out.csv")
    assert "encoded by its own means" in levin.run("test", *bare).stderr
    assert "in the same order" in levin.run("fit", *bare, "--max-steps=1").stderr
    assert "in the same order" not in levin.run("fit", *bare, "--max-steps=2", "--ckpt-path=last").stderr


def test_a_wrong_request_is_refused_and_loses_nothing(levin, tmp_path, classifier):
    command, _ = classifier
    before = (tmp_path / "new.npy").read_bytes()
    assert "--output=FILE.csv" in levin.refusal(*command)
    assert "--output=FILE.csv" in levin.refusal(*command, "--output=out.json")
    assert "would replace" in levin.refusal(*command, "--output=./new.npy")
    assert "cannot write absent/out.csv" in levin.refusal(*command, "--output=absent/out.csv", "--devices=2")
    assert "predicts the next token" in levin.refusal(*command, "--prompt=a")
    assert (tmp_path / "new.npy").read_bytes() == before

    (tmp_path / "out.csv").write_text("earlier")
    np.save(tmp_path / "new.npy", np.r_[X, np.full((1, 4), 3e38, np.float32) * [1, -1, 1, -1]])
    assert "sample 23 is not finite" in levin.run(*command, "--output=out.csv", "--batch-size=4", status=1).stderr
    assert (tmp_path / "out.csv").read_text() == "earlier"
    assert not list(tmp_path.glob(".*.tmp"))


def test_a_byte_level_model_continues_a_prompt(levin, tmp_path):
    (tmp_path / "a.txt").write_text(CYCLE * 40)
    sizes = ("--model=gpt", "--model.layers=1", "--model.width=32", "--model.heads=2", "--model.context=8")
    checkpoint, _ = train(levin, "--data=a.txt", *sizes, "--batch-size=16", "--optimizer.lr=0.01", "--max-steps=120")
    (tmp_path / "a.txt").unlink()

    def sample(*options):
        return levin.run("predict", checkpoint, "--max-new-tokens=40", *options).stdout

    assert sample("--prompt=one", "--temperature=0") == (CYCLE * 4)[:43] + "\n"
    assert sample(f"--prompt={CYCLE}", "--temperature=9", "--top-k=1", "--output=out.txt") == (CYCLE * 4)[:57] + "\n"
    assert (tmp_path / "out.txt").read_text() == (CYCLE * 4)[:57]

    wild = sample("--prompt=", "--temperature=50")
    assert wild == sample("--prompt=", "--temperature=50", "--strategy=fsdp", "--devices=2")
    assert wild != sample("--prompt=", "--temperature=50", "--seed=1")
    levin.run("predict", checkpoint, "--prompt=", "--temperature=50", "--output=out.txt")
    text = (tmp_path / "out.txt").read_bytes().decode()
    assert "\N{REPLACEMENT CHARACTER}" in text
    assert all(character >= " " or character in "\t\r\n" for character in text)
