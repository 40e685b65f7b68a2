"""--metrics, the table of classes, and the options of the loss, on a linear model whose scores NumPy knows."""

import numpy as np
import pytest
from support import tensors
from support.field_models import cross_entropies
from support.runs import QUIET, ranks, state

SAMPLES = 61


def identity(levin, width):
    """Options for a model whose scores are its inputs."""
    weights = {"layers.0.weight": np.eye(width, dtype=np.float32), "layers.0.bias": np.zeros(width, np.float32)}
    tensors.save(levin.folder / "identity.safetensors", weights)
    return ["--model.hidden=", "--init-weights=identity.safetensors", "--data=data.npz", *QUIET]


def evaluate(levin, scores, targets, *options, count=1):
    np.savez(levin.folder / "data.npz", x=scores.astype(np.float32), y=targets)
    return levin.json("test", *identity(levin, scores.shape[1]), "--batch-size=4", *options, *ranks(count))


def classified(classes, seed):
    """Coarse scores, so that many are tied. Of more than two classes, none has class 1 or 2, and none is given 2."""
    random = np.random.default_rng(seed)
    labels = random.choice([c for c in range(classes) if classes == 2 or c not in (1, 2)], SAMPLES)
    labels[0] = classes - 1
    scores = random.integers(0, 2, (8, classes)).astype(float)[random.integers(0, 8, SAMPLES)]
    scores[np.arange(SAMPLES), labels] += random.integers(0, 2, SAMPLES)
    scores[:, 2:3] = -1
    return scores, labels


def probabilities(scores):
    """Summed in sorted order, so that rows with the same scores in another order stay tied."""
    powers = np.exp(scores - scores.max(1, keepdims=True))
    return powers / np.sort(powers).sum(1, keepdims=True)


def ordered_pairs(scores, positive):
    differences = scores[positive, None] - scores[~positive]
    return ((differences > 0) + (differences == 0) / 2).mean()


def test_the_metrics_of_a_small_table_are_as_counted_on_paper(levin):
    scores = np.array([[2, 0], [1, 0], [0, 1], [0, 0], [0, 2], [0, 1], [1, 0]])
    report = evaluate(levin, scores, np.array([0, 0, 0, 0, 1, 1, 1]), "--metrics=f1,precision,recall,auroc")
    expected = {"acc": 5 / 7, "precision": 2 / 3, "recall": 2 / 3, "f1": 2 / 3, "auroc": 9 / 12}
    assert {name: report["metrics"][f"test_{name}"] for name in expected} == pytest.approx(expected)
    assert report["classes"][0] == {
        "name": "0",
        "support": 4,
        "correct": 3,
        "precision": 0.75,
        "recall": 0.75,
        "f1": 0.75,
    }
    assert levin.json("validate", *identity(levin, 2))["classes"] == report["classes"]


@pytest.mark.parametrize("seed", range(3))
def test_the_metrics_do_not_depend_on_the_layout(levin, seed):
    scores, labels = classified(7, seed)
    option = "--metrics=f1,precision,recall,auroc,top5"
    alone, spread = (evaluate(levin, scores, labels, option, count=count) for count in (1, 3))
    assert alone["classes"] == spread["classes"]
    assert spread["metrics"] == alone["metrics"] | {"test_loss": pytest.approx(alone["metrics"]["test_loss"])}
    areas = [ordered_pairs(probabilities(scores)[:, c], labels == c) for c in np.unique(labels)]
    assert spread["metrics"]["test_auroc"] == pytest.approx(np.mean(areas))


@pytest.mark.peers
@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("classes", [2, 7])
def test_the_metrics_of_classes_are_scikit_learns(levin, classes, count):
    from sklearn import metrics

    scores, labels = classified(classes, 5)
    answers, chances, every = scores.argmax(1), probabilities(scores), range(classes)
    averaging = {"average": "binary" if classes == 2 else "macro", "zero_division": 0}
    expected = {
        "acc": metrics.accuracy_score(labels, answers),
        "f1": metrics.f1_score(labels, answers, **averaging),
        "precision": metrics.precision_score(labels, answers, **averaging),
        "recall": metrics.recall_score(labels, answers, **averaging),
        "auroc": np.mean([metrics.roc_auc_score(labels == c, chances[:, c]) for c in np.unique(labels)]),
        "top5": metrics.top_k_accuracy_score(labels, scores, k=5, labels=every) if classes > 5 else 1,
        "perplexity": np.exp(metrics.log_loss(labels, chances, labels=every)),
    }
    report = evaluate(levin, scores, labels, f"--metrics={','.join(list(expected)[1:])}", count=count)
    for name, value in expected.items():
        assert report["metrics"][f"test_{name}"] == pytest.approx(value, rel=1e-6 if name == "perplexity" else 1e-12)
    table = metrics.classification_report(labels, answers, output_dict=True, zero_division=0)
    assert [row["name"] for row in report["classes"]] == [name for name in table if name.isdigit()]
    for row in report["classes"]:
        assert [row[key] for key in ("precision", "recall", "f1", "support")] == pytest.approx(
            list(table[row["name"]].values())
        )


@pytest.mark.peers
@pytest.mark.parametrize("count", [1, 3])
def test_the_metrics_of_values_and_of_labels_are_scikit_learns(levin, count):
    from sklearn import metrics

    random = np.random.default_rng(1)
    targets = (random.normal(size=(SAMPLES, 3)) * [1, 1, 0] + [0, 1e5, 2]).astype(np.float32)
    scores = (targets + random.normal(0, 0.5, targets.shape)).astype(np.float32)
    found = evaluate(levin, scores, targets, "--metrics=mae,r2", count=count)["metrics"]
    assert found["test_mae"] == pytest.approx(metrics.mean_absolute_error(targets.astype(float), scores), rel=1e-9)
    assert found["test_r2"] == pytest.approx(metrics.r2_score(targets.astype(float), scores), rel=1e-9)
    for width, average in ((1, "binary"), (3, "macro")):
        targets = random.integers(0, 2, (SAMPLES, width)).astype(np.float32)
        scores = random.integers(-2, 2, targets.shape) + targets
        found = evaluate(levin, scores, targets, "--loss=bce", "--metrics=f1,auroc", count=count)["metrics"]
        assert found["test_f1"] == pytest.approx(metrics.f1_score(targets, scores > 0, average=average))
        assert found["test_auroc"] == pytest.approx(metrics.roc_auc_score(targets, scores))


def test_errors_are_in_the_units_of_the_table(levin):
    x = np.random.default_rng(0).normal(size=40)
    np.savetxt(levin.folder / "a.csv", np.c_[x, 1000 * x + 0.5], delimiter=",", header="x,price", comments="")
    levin.run("fit", "--data=a.csv", "--model.hidden=4", *QUIET)
    found = levin.json("test", "--ckpt-path=last", "--metrics=mae,r2", *QUIET)["metrics"]
    levin.run("predict", "--ckpt-path=last", "--data=a.csv", "--output=out.npy", *QUIET)
    miss = np.load(levin.folder / "out.npy").ravel() - (1000 * x + 0.5)
    assert found["test_mae"] == pytest.approx(abs(miss).mean(), rel=1e-5)
    assert found["test_r2"] == pytest.approx(1 - (miss**2).mean() / (1000 * x).var(), abs=1e-5)
    assert "rescales" in levin.refusal("fit", "--data=a.csv", "--loss=bce")


def test_the_options_of_the_loss_follow_their_formulas(levin):
    scores, labels = classified(4, 0)
    weights = np.array([0.5, 1, 2, 3])
    each = np.stack([cross_entropies(scores, np.full(SAMPLES, c)) for c in range(4)], 1) * weights
    expected = (0.9 * each[np.arange(SAMPLES), labels] + 0.1 * each.mean(1)).sum() / weights[labels].sum()
    report = evaluate(levin, scores, labels, "--class-weights=0.5,1,2,3", "--label-smoothing=0.1", count=3)
    assert report["metrics"]["test_loss"] == pytest.approx(expected, rel=1e-6)
    one_hot = evaluate(levin, scores, labels, "--loss=bce")["metrics"]
    assert one_hot["test_loss"] == pytest.approx((np.logaddexp(0, scores) - np.eye(4)[labels] * scores).mean())
    assert one_hot["test_acc"] == report["metrics"]["test_acc"] == (scores.argmax(1) == labels).mean()


@pytest.mark.peers
@pytest.mark.parametrize("count", [1, 3])
def test_balanced_weights_and_smoothing_train_as_in_pytorch(levin, count):
    import torch
    from sklearn.utils.class_weight import compute_class_weight

    random = np.random.default_rng(0)
    x, y = random.normal(size=(60, 3)).astype(np.float32), random.choice(3, 60, p=[0.8, 0.15, 0.05])
    np.savez(levin.folder / "data.npz", x=x, y=y)
    recipe = ["--optimizer=sgd", "--optimizer.lr=0.5", "--shuffle=false", "--global-batch-size=20"]
    loss = ["--class-weights=balanced", "--label-smoothing=0.2"]
    report = levin.json("fit", *identity(levin, 3), *recipe, *loss, *ranks(count))

    layer = torch.nn.Linear(3, 3)
    layer.load_state_dict({"weight": torch.eye(3), "bias": torch.zeros(3)})
    weights = torch.tensor(compute_class_weight("balanced", classes=np.arange(3), y=y)).float()
    optimizer, right = torch.optim.SGD(layer.parameters(), 0.5), []
    for inputs, labels in zip(torch.tensor(x).split(20), torch.tensor(y).split(20), strict=True):
        optimizer.zero_grad()
        right.append((layer(inputs).argmax(1) == labels).double().mean().item())
        torch.nn.functional.cross_entropy(layer(inputs), labels, weights, label_smoothing=0.2).backward()
        optimizer.step()
    np.testing.assert_allclose(state(levin, report)["layers.0.weight"], layer.weight.detach(), atol=1e-6)
    assert report["metrics"]["train_acc"] == pytest.approx(right[-1])
    assert report["metrics"]["train_acc_epoch"] == pytest.approx(np.mean(right))


def imbalanced(levin):
    random = np.random.default_rng(0)
    rare = random.random(400) < 0.1
    rows = (f"{x},{'fraud' if y else 'fine'}\n" for x, y in zip(random.normal(size=400) + rare, rare, strict=True))
    (levin.folder / "a.csv").write_text("x,kind\n" + "".join(rows))
    return ["--data=a.csv", "--model.hidden=", "--val-split=0.25", "--optimizer.lr=0.1", "--metrics=recall", *QUIET]


def test_a_rare_class_that_is_missed_shows_and_weights_find_it(levin):
    options = [*imbalanced(levin), "--max-epochs=10"]
    assert 'commonest class, "fine"' in levin.run("fit", *options).stderr
    rows = levin.run("test", "--ckpt-path=last", *QUIET).stdout.splitlines()[-3:]
    assert [row.split()[-1] for row in rows] == ["class", "fine", "fraud"]
    assert float(rows[2].split()[1]) < 0.2
    levin.run("fit", *options, "--class-weights=balanced")
    assert levin.json("test", "--ckpt-path=last", *QUIET)["metrics"]["test_recall"] > 0.5


def test_a_checkpoint_keeps_balanced_weights_and_the_epochs_accuracy(levin):
    options = [*imbalanced(levin), "--class-weights=balanced", "--global-batch-size=64"]
    whole = levin.json("fit", *options, "--max-steps=5")
    levin.run("fit", *options, "--max-steps=2")
    resumed = levin.json("fit", *options, "--max-steps=5", "--ckpt-path=last")
    assert "train_acc_epoch" in resumed["metrics"]
    assert resumed["metrics"] == whole["metrics"]
    assert levin.json("validate", "--ckpt-path=last", *QUIET)["metrics"]["val_loss"] == whole["metrics"]["val_loss"]


def test_metrics_without_data_to_evaluate_get_a_warning(levin):
    options = [*imbalanced(levin), "--val-split=0"]
    assert "--metrics will have no effect" in levin.run("fit", *options).stderr


def test_a_metric_can_be_monitored_and_higher_is_better(levin):
    options = [*imbalanced(levin), "--class-weights=balanced", "--model-checkpoint.monitor=val_recall"]
    report = levin.json("fit", *options, "--max-epochs=4")
    recalls = [float(row["val_recall"]) for row in levin.rows(report) if row["val_recall"]]
    assert len(set(recalls)) > 1
    assert levin.json("validate", "--ckpt-path=best", *QUIET)["metrics"]["val_recall"] == pytest.approx(max(recalls))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--metrics=f2", "auroc"),
        ("--metrics=mae", "a model that classifies"),
        ("--metrics=perplexity --label-smoothing=0.1", "without label smoothing"),
        ("--class-weights=1,2", "each of the model's 10 classes"),
        ("--class-weights=equal", "--class-weights"),
        ("--class-weights=0,0,0,0,0,0,0,0,0,0", "all 0"),
        ("--loss=bce --label-smoothing=0.1", "only to a cross-entropy"),
        ("--loss=l1", "a target for each number"),
    ],
)
def test_what_cannot_apply_is_refused(levin, options, cause):
    assert cause in levin.refusal("plan", *options.split())
