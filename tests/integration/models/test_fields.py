"""Data with named fields and variable lengths, on its way into a model and out of `predict`."""

import csv
import json

import numpy as np
import pytest
from support import tensors
from support.command import PLUGINS
from support.field_models import COMMON, FOLDER, Contrastive, Normed, Tagger, save
from support.runs import ranks, state


def sequences(lengths):
    tokens = [np.arange(length) % 5 + 1 for length in lengths]
    return {"tokens": tokens, "labels": tokens}


def padded(samples, length):
    fill = {"tokens": 0, "labels": -100}
    return {
        name: np.stack([np.pad(each, (0, length - len(each)), constant_values=fill[name]) for each in field])
        for name, field in samples.items()
    }


@pytest.mark.parametrize("layout", [[], [*ranks(2), "--num-workers=2"]], ids=["1", "2"])
def test_a_step_is_padded_to_the_bucket_of_its_longest_sample(levin, layout):
    data = save(levin.folder / "data.npz", sequences([1, 2, 9, 3, 4, 16, 17, 1, 2, 29]), sequences([40, 2, 3, 3]))
    options = ["--model=tagger", data, "--shuffle=false", "--global-batch-size=2", "--log-every-n-steps=1"]
    report = levin.json("fit", *options, *COMMON, *layout)
    assert [float(row["train_padded"]) for row in levin.rows(report) if row["train_padded"]] == [8, 12, 16, 24, 29]
    assert report["metrics"]["val_padded"] == (40 + 8) / 2


def test_padding_changes_neither_the_result_nor_the_dropout(levin):
    model = Tagger(levin)
    options = ["--optimizer=sgd", "--optimizer.lr=0.1", "--batch-size=6", "--model.dropout=0.3"]
    dense = save(levin.folder / "dense.npz", padded(model.train, 33), padded(model.validation, 33))
    tensors.assert_same(state(levin, model.fit(*options, dense)), state(levin, model.fit(*options)), 1e-5)


def test_other_data_may_differ_in_order_lengths_and_unread_fields(levin):
    model = Tagger(levin)
    dense = padded(model.validation, 26)
    other = save(
        levin.folder / "other.npz", {"id": np.arange(17), "labels": dense["labels"], "tokens": dense["tokens"]}
    )
    report = model.fit()
    again = model.fit(other.replace("--data", "--val-data"))
    assert again["metrics"]["val_loss"] == pytest.approx(report["metrics"]["val_loss"], rel=1e-5)
    # A model that was built for a fixed length has shorter samples padded to it.
    fixed = model.fit(other, model.data.replace("--data", "--val-data"))
    assert fixed["metrics"]["val_padded"] == 26
    assert "does not read the data's id" in levin.run("fit", *model.options, other).stderr


def test_each_file_may_be_padded_to_a_length_of_its_own(levin):
    model = Tagger(levin)
    options = ["--optimizer=sgd", "--optimizer.lr=0.1", "--batch-size=6"]
    expected = model.fit(*options)
    train = save(levin.folder / "train.npz", padded(model.train, 22))
    save(levin.folder / "longer.npz", padded(model.validation, 30))
    report = model.fit(*options, train, "--val-data=longer.npz")
    assert (report["metrics"]["train_padded"], report["metrics"]["val_padded"]) == (22, 30)
    assert report["metrics"]["val_loss"] == pytest.approx(expected["metrics"]["val_loss"], rel=1e-5)

    # So may data that a checkpoint of one fixed length meets later, with or without its labels.
    report = model.fit(*options, train)
    later = levin.json("validate", *COMMON, "--ckpt-path=last", "--data=longer.npz")
    assert later["metrics"]["val_loss"] == pytest.approx(expected["metrics"]["val_loss"], rel=1e-5)
    context = Tagger.outputs(model.weights(report), np.arange(40) % 5 + 1)["context"]
    np.testing.assert_allclose(predict(levin, report, {"tokens": sequences([2, 40])["tokens"]})[1], context, atol=1e-5)


@pytest.mark.parametrize(
    ("right", "words"),
    [
        ({"rihgt": np.ones((4, 3))}, "has no field named right, which the model reads. It has left, rihgt."),
        ({"right": np.ones((4, 2))}, "right is float32 [2] in {}, but the model was built for float32 [3]."),
        ({"right": np.ones((4, 3, 1))}, "right is float32 [3,1]"),
        ({"right": np.ones((4, 3), int)}, "right is int64 [3]"),
    ],
)
def test_data_that_does_not_fit_is_refused_before_training(levin, right, words):
    path = levin.folder / "other.npz"
    save(path, {"left": np.ones((4, 5))} | right)
    assert words.format(path) in levin.refusal("fit", *Contrastive(levin).options, f"--test-data={path}")
    assert not (levin.folder / "levin_logs").exists()


def test_a_model_that_takes_an_input_and_a_target_refuses_other_fields(levin):
    assert "left" in levin.refusal("fit", Contrastive(levin).data, "--model=mlp")


def test_a_fixed_length_that_another_field_exceeds_is_refused(levin):
    data = save(levin.folder / "data.npz", sequences([3, 5]))
    save(levin.folder / "other.npz", sequences([3, 27]) | {"labels": np.ones((2, 26), int)})
    refusal = levin.refusal("fit", *COMMON, "--model=tagger", data, "--val-data=other.npz")
    assert "other.npz has a sample of length 27" in refusal
    assert "fixes the length at 26" in refusal


def statuses(levin, plugin, data):
    return [result["status"] for result in json.loads(levin.run("check-plugin", plugin, data, "--json").stdout)]


@pytest.mark.parametrize(("kind", "skipped"), [(Tagger, 0), (Normed, 1), (Contrastive, 1)])
def test_check_plugin_passes_such_models_and_splits_no_coupled_batch(levin, kind, skipped):
    found = statuses(levin, FOLDER / f"model_{kind.__name__.lower()}.so", kind(levin).data)
    assert (found.count("skipped"), found.count("ok")) == (skipped, len(found) - skipped)


def test_check_plugin_passes_data_with_only_fields(levin):
    assert set(statuses(levin, PLUGINS / "data_arrays.so", Tagger(levin).data)) == {"ok"}


def predict(levin, report, samples, *options):
    data = save(levin.folder / "new.npz", samples)
    levin.run("predict", *COMMON, f"--ckpt-path={report['checkpoint']}", data, "--output=out.npy", *options)
    return np.load(levin.folder / "out.npy")


@pytest.mark.parametrize("layout", [[], ["--batch-size=2", *ranks(3, "ddp_fully_sharded")]], ids=["1", "3"])
def test_predict_writes_any_output_for_data_without_labels(levin, layout):
    model = Tagger(levin)
    report = model.fit("--batch-size=4")
    new = {"tokens": [*model.validation["tokens"], np.ones(50, int)]}
    expected = [Tagger.outputs(model.weights(report), tokens) for tokens in new["tokens"]]
    first = predict(levin, report, new, *layout)
    np.testing.assert_allclose(first, [each["context"] for each in expected], atol=1e-5)
    logits = predict(levin, report, new, "--prediction=logits", *layout)
    assert logits.shape == (18, 50, 7)
    for found, each in zip(logits, expected):
        np.testing.assert_allclose(found[: len(each["logits"])], each["logits"], atol=1e-5)


def test_predict_names_a_missing_field_of_variable_length(levin):
    Tagger(levin).fit()
    data = save(levin.folder / "new.npz", {"words": np.ones((2, 3), int)})
    assert "no field named tokens" in levin.refusal("predict", *COMMON, "--ckpt-path=last", data, "--output=out.npy")


def test_predict_needs_only_the_fields_of_the_chosen_output(levin):
    model = Contrastive(levin)
    report = model.fit()
    new = {"right": model.validation["right"]}
    expected = Contrastive.tower(model.weights(report), new, "right")
    np.testing.assert_allclose(predict(levin, report, new, "--prediction=right"), expected, atol=1e-5)
    command = ["predict", *COMMON, "--ckpt-path=last", "--data=new.npz", "--output=out.npy"]
    assert "no field named left" in levin.refusal(*command)
    assert "no such output. It has left, right." in levin.refusal(*command, "--prediction=middle")
    assert "--prompt needs" in levin.refusal("predict", *COMMON, "--ckpt-path=last", "--prompt=a")


def test_probabilities_of_an_output_with_several_axes_say_which_they_take(levin):
    Tagger(levin).fit()
    command = ["predict", *COMMON, "--ckpt-path=last", "--output=out.npy", "--prediction=logits", "--probabilities"]
    assert "last axis, of 7, as the classes" in levin.run(*command).stderr
    np.testing.assert_allclose(np.load(levin.folder / "out.npy").sum(2), 1, rtol=1e-5)


def test_probabilities_take_the_last_axis_as_classes(levin):
    model = Normed(levin)
    report = model.fit()
    scores = Normed.layers(model.weights(report), model.validation["x"], training=False)[2]
    expected = np.exp(scores) / np.exp(scores).sum(1, keepdims=True)
    new = {"x": model.validation["x"]}
    np.testing.assert_allclose(predict(levin, report, new, "--probabilities"), expected, atol=1e-5)
    levin.run("predict", *COMMON, "--ckpt-path=last", "--data=new.npz", "--output=out.csv", "--probabilities")
    with open(levin.folder / "out.csv", newline="") as file:
        assert [int(row["prediction"]) for row in csv.DictReader(file)] == list(scores.argmax(1))


def test_a_model_with_named_outputs_predicts_a_tables_classes_by_name(levin):
    rows = [f"{x},{x % 3},{('low', 'middle', 'high')[x // 10]}" for x in range(30)]
    (levin.folder / "table.csv").write_text("\n".join(["size,noise,kind", *rows]))
    levin.run("fit", *COMMON, "--model=normed", "--data=table.csv", "--max-epochs=150", "--optimizer.lr=0.03")
    (levin.folder / "new.csv").write_text("size,noise\n2,0\n15,1\n28,2\n")
    command = ["predict", *COMMON, "--ckpt-path=last", "--data=new.csv"]
    levin.run(*command, "--output=out.csv")
    assert (levin.folder / "out.csv").read_text().split() == ["prediction", "low", "middle", "high"]
    levin.run(*command, "--output=out.npy", "--prediction=scores")
    assert np.load(levin.folder / "out.npy").shape == (3, 3)
