"""A classifier with one hidden layer, trained in NumPy: what plugins' results are held against."""

import numpy as np

from support import tensors

SAMPLES, BATCH, EPOCHS, HIDDEN = 24, 8, 2, 7
STEPS = EPOCHS * SAMPLES // BATCH
RATE = 0.05


def softmax(logits):
    exponentials = np.exp(logits - logits.max(1, keepdims=True))
    return exponentials / exponentials.sum(1, keepdims=True)


def cross_entropy(logits, labels):
    return -np.log(softmax(logits)[np.arange(len(labels)), labels]).mean()


def forward(weights, x):
    hidden = np.maximum(x @ weights["layers.0.weight"].T + weights["layers.0.bias"], 0)
    return hidden, hidden @ weights["layers.1.weight"].T + weights["layers.1.bias"]


def gradients(weights, x, y):
    hidden, logits = forward(weights, x)
    outer = (softmax(logits) - np.eye(logits.shape[1])[y]) / len(y)
    inner = outer @ weights["layers.1.weight"] * (hidden > 0)
    return {
        "layers.0.weight": inner.T @ x,
        "layers.0.bias": inner.sum(0),
        "layers.1.weight": outer.T @ hidden,
        "layers.1.bias": outer.sum(0),
    }


def sgd(weight, gradient, state):
    return weight - RATE * gradient, state


class Problem:
    """Data and initial weights, written into `folder`. `options` trains the built-in mlp on them."""

    def __init__(self, folder):
        draw = np.random.default_rng(4)
        self.x = draw.normal(size=(SAMPLES, 5)).astype("f4")
        self.y = self.x[:, :3].argmax(1)
        shapes = {"0.weight": (HIDDEN, 5), "0.bias": HIDDEN, "1.weight": (3, HIDDEN), "1.bias": 3}
        self.initial = {f"layers.{name}": draw.normal(0, 0.5, shape).astype("f4") for name, shape in shapes.items()}
        parts = {"x_train": self.x, "y_train": self.y, "x_test": self.x, "y_test": self.y}
        self.folder = folder
        self.options = [
            f"--data={tensors.save(folder / 'data.safetensors', parts)}",
            f"--init-weights={tensors.save(folder / 'initial.safetensors', self.initial)}",
            f"--model.hidden={HIDDEN}",
            f"--global-batch-size={BATCH}",
            f"--max-epochs={EPOCHS}",
            "--optimizer=sgd",
            f"--optimizer.lr={RATE}",
            "--shuffle=false",
            "--log-every-n-steps=1",
            "--threads=1",
        ]

    def batches(self):
        for start in list(range(0, SAMPLES, BATCH)) * EPOCHS:
            yield self.x[start : start + BATCH].astype("f8"), self.y[start : start + BATCH]

    def train(self, update=sgd):
        """The final weights, and each step's loss. `update` gives a new weight and state."""
        weights, states, losses = dict(self.initial), dict.fromkeys(self.initial, 0), []
        for x, y in self.batches():
            losses.append(cross_entropy(forward(weights, x)[1], y))
            for name, gradient in gradients(weights, x, y).items():
                weights[name], states[name] = update(weights[name], gradient, states[name])
        return weights, losses

    def check(self, report, weights=None):
        """The run must have ended with those weights, by default SGD's."""
        tensors.assert_same(tensors.weights(self.folder / report["checkpoint"]), weights or self.train()[0], 1e-5)
