"""Starting from another model's weights: new heads, class names, --strict-loading and --train-only."""

import json

import numpy as np
import pytest
from support import tensors
from support.runs import QUIET, state

MLP = ["--model.hidden=7,5", *QUIET]
HEAD = {"layers.2.weight", "layers.2.bias"}
X = np.random.default_rng(0).normal(size=(24, 4)).round(3)


def table(levin, name, classes):
    """The same rows each time, with the classes in turn."""
    lines = [",".join([*map(str, row), classes[i % len(classes)]]) for i, row in enumerate(X)]
    (levin.folder / name).write_text("\n".join(["a,b,c,d,kind", *lines]) + "\n")
    return f"--data={name}"


@pytest.fixture
def trained(levin):
    """An mlp's checkpoint, for three named classes. base.safetensors is its export."""
    report = levin.json("fit", *MLP, table(levin, "pets.csv", ["ant", "bee", "cat"]), "--batch-size=4")
    levin.run("export", "--ckpt-path=last", "--output=base.safetensors")
    return levin.folder / report["checkpoint"]


def start(levin, *options):
    """The weights that a fit starts with, and what it says."""
    result = levin.run("fit", *MLP, "--max-steps=0", "--json", *options)
    return tensors.weights(levin.folder / json.loads(result.stdout)["checkpoint"]), result.stderr


def changed(found, before):
    return {name for name, value in found.items() if not np.array_equal(value, before.get(name))}


@pytest.mark.parametrize("classes", [["dog", "elk"], ["ant", "bee"], ["ant", "bee", "cow"], list("abcde")])
def test_other_classes_get_the_head_of_a_new_model(levin, trained, classes):
    data = table(levin, "new.csv", classes)
    fresh, _ = start(levin, data)
    for source in (trained, "base.safetensors"):
        found, notes = start(levin, data, f"--init-weights={source}")
        assert f"has 3 classes (ant, bee, cat) and the data has {len(classes)} classes ({classes[0]}, " in notes
        tensors.assert_same(found, tensors.weights(trained) | {name: fresh[name] for name in HEAD})


def test_the_same_classes_keep_the_head_and_none_of_the_optimizers_state(levin, trained):
    found, notes = start(levin, "--data=pets.csv", f"--init-weights={trained}")
    assert not changed(found, tensors.weights(trained)) and "anew" not in notes
    ends = [
        state(levin, levin.json("fit", *MLP, "--data=pets.csv", f"--init-weights={source}"))
        for source in (trained, "base.safetensors")
    ]
    tensors.assert_same(*ends)


def test_a_cnn_without_class_names_gets_a_head_for_another_number(levin):
    cnn = ["--model=cnn", "--model.channels=2", "--model.hidden=6", "--data.shape=1,4,4", "--data.samples=16", *QUIET]
    first = levin.folder / levin.json("fit", *cnn, "--data.classes=4")["checkpoint"]
    second = state(levin, levin.json("fit", *cnn, "--data.classes=3", f"--init-weights={first}", "--train-only=fc2"))
    assert changed(second, tensors.weights(first)) == {name for name in second if "fc2" in name}
    assert second["fc2.weight"].shape == (3, 6)


def test_any_order_or_subset_of_the_classes_is_evaluated_by_name(levin):
    rng = np.random.default_rng(1)
    inputs = (X - X.mean(0)) / X.std(0)
    for _ in range(6):
        names = [str(each) for each in rng.permutation(["ant", "bee", "cat", "dog", "elk"])]
        present = [str(each) for each in rng.choice(names, rng.integers(2, 6), replace=False)]
        weight, bias = rng.normal(size=(5, 4)).astype(np.float32), rng.normal(size=5).astype(np.float32)
        layer = {"layers.0.weight": weight, "layers.0.bias": bias}
        tensors.save(levin.folder / "linear.safetensors", layer, {"levin.classes": json.dumps(names)})
        logits = inputs @ weight.T + bias
        labels = [names.index(present[i % len(present)]) for i in range(len(X))]
        options = ["--model.hidden=", "--init-weights=linear.safetensors", table(levin, "some.csv", present), *QUIET]
        metrics = levin.json("test", *options)["metrics"]
        loss = np.log(np.exp(logits).sum(1)) - logits[np.arange(len(X)), labels]
        assert metrics["test_loss"] == pytest.approx(loss.mean(), rel=1e-5)
        assert metrics["test_acc"] == pytest.approx(np.mean(logits.argmax(1) == labels))


@pytest.mark.parametrize("names", [["ant", "bee"], ["bee", "ant"]])
@pytest.mark.parametrize("weights", ["--class-weights=1,5", "--class-weights=balanced --class-counts=50,10"])
def test_the_positive_class_and_the_class_weights_follow_the_trained_order(levin, names, weights):
    weight = np.random.default_rng(1).normal(size=(2, 4)).astype(np.float32)
    layer = {"layers.0.weight": weight, "layers.0.bias": np.zeros(2, np.float32)}
    tensors.save(levin.folder / "linear.safetensors", layer, {"levin.classes": json.dumps(names)})
    logits = (X - X.mean(0)) / X.std(0) @ weight.T
    labels = np.resize([0, 1, 1], len(X))
    data = table(levin, "two.csv", [names[label] for label in labels])
    options = ["--model.hidden=", "--init-weights=linear.safetensors", data, "--metrics=recall", *QUIET]
    result = levin.run("test", *options, *weights.split(), "--json")
    assert f'takes "{names[1]}" as the positive class' in result.stderr
    metrics = json.loads(result.stdout)["metrics"]
    loss = np.log(np.exp(logits).sum(1)) - logits[np.arange(len(X)), labels]
    assert metrics["test_loss"] == pytest.approx(np.average(loss, weights=1 + 4 * labels), rel=1e-5)
    assert metrics["test_recall"] == pytest.approx(logits.argmax(1)[labels == 1].mean())


def test_evaluating_on_other_classes_is_refused(levin, trained):
    options = [*MLP, "--init-weights=base.safetensors", table(levin, "new.csv", ["ant", "bee", "cow"])]
    for loading in ("true", "false"):
        message = levin.refusal("test", *options, f"--strict-loading={loading}")
        assert "3 classes (ant, bee, cow), which are not all among the 3 classes (ant, bee, cat)" in message


def test_class_names_are_in_the_checkpoint_and_the_export(levin, trained):
    for path in (trained, levin.folder / "base.safetensors"):
        assert json.loads(tensors.metadata(path)["levin.classes"]) == ["ant", "bee", "cat"]
    tensors.save(levin.folder / "edited.safetensors", tensors.weights(trained), {"levin.classes": '["ant", 2]'})
    assert "no sound levin.classes" in levin.refusal(
        "fit", *MLP, "--data=pets.csv", "--init-weights=edited.safetensors"
    )


def test_loose_loading_lists_each_tensor_that_it_passes_over(levin, trained):
    weights = tensors.weights(trained)
    del weights["layers.0.bias"]
    weights |= {"layers.1.weight": np.ones((5, 6), np.float32), "spare": np.ones(2, np.float32)}
    tensors.save(levin.folder / "odd.safetensors", weights)
    options = ["--data=pets.csv", "--init-weights=odd.safetensors"]
    assert "--strict-loading=false" in levin.refusal("fit", *MLP, *options)

    found, notes = start(levin, *options, "--strict-loading=false")
    fresh, _ = start(levin, "--data=pets.csv")
    tensors.assert_same(
        found, tensors.weights(trained) | {name: fresh[name] for name in ("layers.0.bias", "layers.1.weight")}
    )
    assert notes.count("passing over") == 3
    assert all(each in notes for each in ("lacks layers.0.bias", "holds spare", "layers.1.weight has the shape [5,6]"))

    tensors.save(levin.folder / "odd.safetensors", {"spare": weights["spare"]})
    assert "none of the tensors in odd.safetensors fits" in levin.refusal("fit", *options, "--strict-loading=false")


def test_train_only_is_the_opposite_of_freeze_and_lasts_through_a_resume(levin, trained):
    options = [*MLP, "--data=pets.csv", "--init-weights=base.safetensors"]
    expected = state(levin, levin.json("fit", *options, "--freeze=layers.0.weight,layers.1.weight", "--max-epochs=2"))
    levin.run("fit", *options, "--train-only=layers.2,*.bias")
    tensors.assert_same(state(levin, levin.json("fit", "--ckpt-path=last", "--max-epochs=2", *QUIET)), expected)
    assert "--train-only=fc matches no parameter" in levin.refusal("fit", *options, "--train-only=fc")
    assert "every parameter is frozen" in levin.refusal("fit", *options, "--train-only=layers.2", "--freeze=layers.2")
    _, notes = start(levin, *options, table(levin, "new.csv", ["x", "y"]), "--train-only=layers.1")
    assert "layers.2.weight starts anew, but it is frozen" in notes
