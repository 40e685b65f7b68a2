"""`resnet` and `bert`: their arithmetic, their folders and their exports."""

import csv
import json
import signal

import numpy as np
import pytest
from support import tensors
from support.classifiers import CLASSES, FAMILIES, RECORDED, Case, write_lines
from support.pictures import raw_png
from support.runs import QUIET, meddle, ranks, state


def loss_of(levin, *options):
    return levin.json("test", *options, *QUIET)["metrics"]["test_loss"]


def predicted(levin, *options):
    levin.run("predict", *options, "--output=out.npy", *QUIET)
    return np.load(levin.folder / "out.npy")


@pytest.mark.parametrize("family", FAMILIES)
def test_training_gives_the_recorded_losses_and_the_export_keeps_the_last(levin, family):
    case = Case(levin, family)
    losses = levin.losses(levin.json("fit", "--model=./base", *case.arguments))
    levin.run("export", "--ckpt-path=last", "--output=tuned")
    assert [*losses, loss_of(levin, "--model=./tuned", case.data)] == pytest.approx(RECORDED[family], rel=1e-4)


@pytest.mark.peers
@pytest.mark.parametrize("family", FAMILIES)
def test_training_on_one_and_three_ranks_is_pytorchs_and_the_export_loads_there(levin, family):
    case = Case(levin, family)
    model = case.load(case.base)
    expected = [*case.train(model), case.loss(model.eval()).item()]
    print(family, [round(each, 6) for each in expected])
    weights = {name: each.numpy() for name, each in model.state_dict().items() if "num_batches" not in name}
    for layout in ([], ranks(3, "ddp_fully_sharded")):
        report = levin.json("fit", "--model=./base", *case.arguments, *layout)
        assert levin.losses(report) == pytest.approx(expected[:-1], rel=1e-4)
        tensors.assert_same(tensors.weights(levin.folder / report["checkpoint"]), weights, 1e-4)
    levin.run("export", "--ckpt-path=last", "--output=tuned")
    tuned = case.load(levin.folder / "tuned").eval()
    assert case.loss(tuned).item() == pytest.approx(loss_of(levin, "--ckpt-path=last"), rel=1e-5)
    assert not case.is_text or list(tuned.config.id2label.values()) == CLASSES
    assert expected == pytest.approx(RECORDED[family], rel=1e-4)


def test_a_new_head_with_dropout_resumes_exactly(levin):
    case = Case(levin, "bert")
    options = ["--model=./base", *case.arguments, write_lines(levin.folder / "two.jsonl", case.texts, ["x", "y"] * 10)]
    options.append("--model.dropout=0.2")
    whole = state(levin, levin.json("fit", *options))
    levin.json("fit", *options, *meddle(step=1, rank=0, signal=signal.SIGTERM), status=143)
    tensors.assert_same(state(levin, levin.json("fit", *options, "--ckpt-path=last")), whole)
    levin.run("export", "--ckpt-path=last", "--output=tuned")
    assert json.loads((levin.folder / "tuned" / "config.json").read_text())["id2label"] == {"0": "x", "1": "y"}


def test_a_pretrained_encoder_in_an_old_file_embeds_and_gets_a_head(levin):
    case = Case(levin, "bert")
    old = {
        name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta"): value
        for name, value in case.weights.items()
        if "classifier" not in name
    }
    bare = {name.removeprefix("bert."): value for name, value in old.items() if "pooler" not in name}
    old |= {"cls.predictions.bias": np.zeros(12, np.float32), "bert.embeddings.position_ids": np.arange(12)}
    plain = {"id2label": None, "label2id": None, "problem_type": None}
    masked = case.variant("masked", plain | {"architectures": ["BertForMaskedLM"]}, old)
    encoder = case.variant("encoder", plain | {"architectures": ["BertModel"]}, bare)

    expected = predicted(levin, "--model=./base", case.data, "--prediction=embedding")
    assert expected.shape == (20, 8)
    unlabelled = write_lines(levin.folder / "new.jsonl", case.texts)
    for folder, data in ((masked, case.data), (encoder, unlabelled)):
        np.testing.assert_allclose(predicted(levin, f"--model={folder}", data), expected, atol=1e-6)
    assert "has no head for this data: it lacks classifier.weight" in levin.refusal(
        "test", f"--model={masked}", case.data
    )

    start = [case.data, "--max-steps=0", *QUIET]
    for model in ([f"--model={masked}"], ["--model=bert", f"--init-weights={masked}"]):
        result = levin.run("fit", *model, *start, "--json")
        assert "starts anew" in result.stderr and "classifier.weight" in result.stderr
        found = tensors.weights(levin.folder / json.loads(result.stdout)["checkpoint"])
        changed = {name for name, value in case.weights.items() if (found[name] != value).any()}
        assert changed == {"classifier.weight", "classifier.bias"}
    warning = levin.run("fit", f"--model={encoder}", *start, "--train-only=classifier").stderr
    assert "bert.pooler.dense.weight starts anew, but it is frozen" in warning


def test_a_folders_classes_are_matched_by_name(levin):
    case = Case(levin, "distilbert")
    order = [2, 0, 1]
    head = {name: case.weights[name][order] for name in ("classifier.weight", "classifier.bias")}
    names = {str(i): CLASSES[each].upper() for i, each in enumerate(order)}
    other = f"--model={case.variant('other', {'id2label': names, 'label2id': None}, case.weights | head)}"

    logits = predicted(levin, "--model=./base", case.data, "--prediction=logits")
    each = np.log(np.exp(logits).sum(1)) - logits[np.arange(20), case.labels]
    assert loss_of(levin, other, case.data) == pytest.approx(each.mean(), rel=1e-5)
    cats = write_lines(levin.folder / "cats.jsonl", case.texts[2::3], ["cat"] * 6)
    assert loss_of(levin, other, cats) == pytest.approx(each[2::3].mean(), rel=1e-5)
    numbered = write_lines(levin.folder / "numbered.jsonl", case.texts, [order.index(i) for i in case.labels])
    assert loss_of(levin, other, numbered) == pytest.approx(each.mean(), rel=1e-5)
    assert levin.losses(levin.json("fit", other, *case.arguments)) == pytest.approx(RECORDED["distilbert"][:-1], 1e-4)

    dogs = write_lines(levin.folder / "dogs.jsonl", case.texts[:2], ["cat", "dog"])
    assert "2 classes (cat, dog), which are not all among the 3 classes (CAT, ANT, BEE)" in levin.refusal(
        "test", other, dogs
    )
    levin.run("predict", other, write_lines(levin.folder / "new.jsonl", case.texts), "--output=out.csv", *QUIET)
    with open(levin.folder / "out.csv", newline="") as file:
        assert [row["prediction"] for row in csv.DictReader(file)] == [CLASSES[i].upper() for i in logits.argmax(1)]


def test_lora_trains_the_head_in_full(levin):
    case = Case(levin, "distilbert")
    data = write_lines(levin.folder / "two.jsonl", case.texts, ["x", "y"] * 10)
    found = state(levin, levin.json("fit", "--model=./base", *case.arguments, data, "--lora.rank=2"))
    head = {f"{layer}.{name}" for layer in ("pre_classifier", "classifier") for name in ("weight", "bias")}
    assert {name for name in found if "lora" not in name} == head
    assert {name for name in found if "classifier" in name} == head
    assert (found["pre_classifier.weight"] != case.weights["pre_classifier.weight"]).any()
    levin.run("export", "--ckpt-path=last", "--output=tuned")
    assert loss_of(levin, "--model=./tuned", data) == pytest.approx(loss_of(levin, "--ckpt-path=last"), rel=1e-5)


@pytest.mark.peers
def test_adapters_and_their_head_load_in_peft(levin):
    import peft

    case = Case(levin, "bert")
    levin.run("fit", "--model=./base", *case.arguments, "--lora.rank=2")
    levin.run("export", "--ckpt-path=last", "--output=adapter", "--adapter")
    model = peft.PeftModel.from_pretrained(case.load(case.base), levin.folder / "adapter").eval()
    assert case.loss(model).item() == pytest.approx(loss_of(levin, "--ckpt-path=last"), rel=1e-5)


def test_a_resnet_repeats_grey_images_and_takes_torchvisions_file_for_other_classes(levin):
    case = Case(levin, "basic")
    np.savez(levin.folder / "grey.npz", x=case.images[:, 0], y=case.labels)
    np.savez(levin.folder / "three.npz", x=case.images[:, [0, 0, 0]], y=case.labels)
    losses = [loss_of(levin, "--model=./base", f"--data={name}.npz") for name in ("grey", "three")]
    assert losses[0] == pytest.approx(losses[1], rel=1e-6)

    np.savez(levin.folder / "five.npz", x=case.images, y=np.arange(20) % 5)
    tensors.save(levin.folder / "tv.safetensors", case.weights | {"bn1.num_batches_tracked": np.array(7)})
    for model in (["--model=./base"], [*FAMILIES["basic"], "--init-weights=tv.safetensors"]):
        result = levin.run("fit", *model, "--data=five.npz", "--max-steps=0", "--json", *QUIET)
        assert "has 3 classes and the data has 5 classes, so the head (fc.weight) starts anew" in result.stderr
        found = tensors.weights(levin.folder / json.loads(result.stdout)["checkpoint"])
        assert found.pop("fc.weight").shape == (5, 8) and found.pop("fc.bias").shape == (5,)
        tensors.assert_same(found, {name: value for name, value in case.weights.items() if "fc" not in name})


def test_named_arrays_keep_the_head_of_the_initial_weights_through_a_checkpoint(levin):
    case = Case(levin, "bert")
    ids = np.arange(40).reshape(8, 5) % 12
    np.savez(levin.folder / "ids.npz", input_ids=ids, token_type_ids=ids % 2, labels=np.arange(8) % 3)
    levin.run("fit", "--model=bert", "--init-weights=base", "--data=ids.npz", "--max-steps=0", *QUIET)
    levin.run("export", "--ckpt-path=last", "--output=same")
    tensors.assert_same(tensors.load(levin.folder / "same" / "model.safetensors"), case.weights)
    assert levin.json("plan", "--model=./same")["memory"]["total_bytes"] > 0


def test_a_resnets_export_prepares_and_names_images_as_its_training_did(levin):
    for i in range(6):
        (levin.folder / "photos" / CLASSES[i % 3]).mkdir(parents=True, exist_ok=True)
        pixels = np.random.RandomState(i).randint(0, 256, (20 + i, 30, 3), "u1")
        (levin.folder / "photos" / CLASSES[i % 3] / f"{i}.png").write_bytes(raw_png(pixels, 2))
    prepared = ["--data.size=18", "--data.mean=0.3", "--data.std=0.2,0.3,0.4", "--data.interpolation=bicubic"]
    levin.run("fit", *FAMILIES["basic"], "--data=photos", *prepared, "--data.crop-pct=0.7", *QUIET)
    levin.run("export", "--ckpt-path=last", "--output=tuned")
    config = json.loads((levin.folder / "tuned" / "config.json").read_text())
    assert config["label_names"] == CLASSES
    assert config["pretrained_cfg"] == {
        "input_size": [3, 18, 18], "mean": [0.3] * 3, "std": [0.2, 0.3, 0.4], "interpolation": "bicubic",
        "crop_pct": 0.7, "classifier": "fc",
    }  # fmt: skip
    for name, source in (("ours", "--ckpt-path=last"), ("exported", "--model=./tuned")):
        levin.run("predict", source, "--data=photos/bee", "--probabilities", f"--output={name}.csv", *QUIET)
    assert "probability_cat" in (levin.folder / "ours.csv").read_text()
    assert (levin.folder / "exported.csv").read_text() == (levin.folder / "ours.csv").read_text()


def test_real_targets_get_a_head_that_regresses(levin):
    Case(levin, "bert")
    ids, targets = np.arange(40).reshape(8, 5) % 12, np.linspace(-1, 1, 8, dtype=np.float32)
    np.savez(levin.folder / "scores.npz", input_ids=ids, labels=targets)
    assert "starts anew" in levin.run("fit", "--model=./base", "--data=scores.npz", "--loss=l1", *QUIET).stderr
    levin.run("export", "--ckpt-path=last", "--output=tuned")
    values = predicted(levin, "--model=./tuned", "--data=scores.npz").ravel()
    assert loss_of(levin, "--ckpt-path=last") == pytest.approx(np.abs(values - targets).mean(), rel=1e-5)


REFUSED = {
    "basic": [
        ({"architecture": "resnet18d"}, 'has the architecture "resnet18d", which no model plugin implements'),
        ({"global_pool": "max"}, 'sets global_pool to "max"'),
        ({"model_args": {"stem_type": "deep"}}, "has stem_type among its model_args"),
        ({"model_args": {"layers": [1, 1]}}, "must list a number for each of the 4 stages"),
        ({"model_args": {"layers": {"a": 1}}}, "sets layers"),
        ({"model_args": {}}, "layer1.0.conv1.weight has the shape [4,64,3,3]"),
        ({"num_classes": -1}, "has -1 classes"),
    ],
    "bert": [
        ({"position_embedding_type": "relative_key"}, 'sets position_embedding_type to "relative_key"'),
        ({"hidden_act": "silu"}, 'sets hidden_act to "silu"'),
        ({"is_decoder": True}, "sets is_decoder to true"),
        ({"hidden_dropout_prob": "some"}, "hidden_dropout_prob must be a number"),
        ({"num_attention_heads": 3}, "--model.heads=3 does not divide"),
        ({"num_hidden_layers": 1}, "which is no part of the model"),
    ],
}


@pytest.mark.parametrize("family", REFUSED)
def test_settings_that_are_not_implemented_are_refused_by_name(levin, family):
    case = Case(levin, family)
    for i, (changes, message) in enumerate(REFUSED[family]):
        assert message in levin.refusal("fit", f"--model={case.variant(str(i), changes)}", case.data)


def test_data_of_another_kind_is_refused(levin):
    np.savez(levin.folder / "rows.npz", x=np.ones((4, 9), np.float32), y=np.arange(4))
    np.savez(levin.folder / "last.npz", x=np.ones((4, 9, 9, 3), np.float32), y=np.arange(4))
    np.savez(levin.folder / "ids.npz", input_ids=np.ones((4, 9), np.int64), labels=np.arange(4))
    assert "needs texts" in levin.refusal("fit", "--model=bert", "--data=rows.npz")
    (levin.folder / "book.txt").write_text("a long text " * 20)
    assert "a sequence of labels" in levin.refusal("fit", "--model=bert", "--data=book.txt")
    ids = ["fit", "--model=bert", "--data=ids.npz", "--model.vocab=2"]
    assert "Give --data.classes" in levin.refusal(*ids)
    assert "9 tokens, but the model has 8 positions" in levin.refusal(*ids, "--data.classes=4", "--model.context=8")
    assert "needs images" in levin.refusal("fit", "--model=resnet", "--data=rows.npz")
    assert "needs the channels first" in levin.refusal("fit", "--model=resnet", "--data=last.npz")
