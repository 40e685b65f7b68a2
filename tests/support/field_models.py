"""The models of tests/integration/models/plugins: their data, and their mathematics again in NumPy."""

import numpy as np

from support import tensors
from support.command import BUILD
from support.runs import QUIET

FOLDER = BUILD / "tests" / "integration" / "models" / ".libs"
COMMON = [f"--plugin-dir={FOLDER}", *QUIET]
# With a global batch of 12, an epoch has three steps, and the last has 7 samples.
TRAIN, VALIDATION = 31, 17


def cross_entropies(logits, labels):
    shifted = logits - logits.max(-1, keepdims=True)
    return np.log(np.exp(shifted).sum(-1)) - np.take_along_axis(shifted, labels[..., None], -1)[..., 0]


def cut(samples, size):
    """Consecutive batches of a dict of fields."""
    count = len(next(iter(samples.values())))
    return [{name: field[i : i + size] for name, field in samples.items()} for i in range(0, count, size)]


def save(path, samples, validation=None):
    """Writes fields as .npz. One that is a list of arrays is saved with offsets."""
    arrays = {}
    for suffix, fields in (("", samples), ("_val", validation or {})):
        for name, field in fields.items():
            if isinstance(field, list):
                arrays[f"{name}_offsets{suffix}"] = np.cumsum([0, *map(len, field)])
                field = np.concatenate(field)
            arrays[name + suffix] = field
    np.savez(path, **arrays)
    return f"--data={path}"


class Model:
    """A subclass has `samples`, and `forward`, which gives a micro-batch's loss, its weight and its metrics."""

    def __init__(self, levin):
        self.levin = levin
        self.train = self.samples(np.random.default_rng(1), TRAIN)
        self.validation = self.samples(np.random.default_rng(2), VALIDATION)
        self.data = save(levin.folder / "data.npz", self.train, self.validation)
        self.options = [f"--model={type(self).__name__.lower()}", self.data, *COMMON]

    def fit(self, *options, **run):
        return self.levin.json("fit", *self.options, *options, **run)

    def weights(self, report):
        return {name: x.astype(float) for name, x in tensors.weights(self.levin.folder / report["checkpoint"]).items()}

    def mean(self, weights, batches, training):
        """The loss and the metrics of several micro-batches."""
        results = [self.forward(weights, batch, training) for batch in batches]
        weighted = {name: [(each[name], each["weight"]) for each in results] for name in results[0]}
        return {name: sum(x * n for x, n in pairs) / sum(n for _, n in pairs) for name, pairs in weighted.items()}

    def gradient(self, weights, name, batches):
        """By central differences."""
        gradient = np.zeros(weights[name].shape)
        for index in np.ndindex(gradient.shape):
            for sign in (1, -1):
                moved = np.array(weights[name])
                moved[index] += sign * 1e-5
                gradient[index] += sign * self.mean(weights | {name: moved}, batches, True)["loss"] / 2e-5
        return gradient


class Tagger(Model):
    parameters = ("embed.weight", "mix.weight")

    @staticmethod
    def samples(random, count):
        """Most are short and a few are long, so micro-batches differ greatly in their labels."""
        lengths = np.where(np.arange(count) % 13 == 3, random.integers(17, 22, count), random.integers(1, 7, count))
        tokens = [random.integers(1, 7, length) for length in lengths]
        return {"tokens": tokens, "labels": [np.where(each == 6, -100, (each + each[0]) % 7) for each in tokens]}

    @staticmethod
    def outputs(weights, tokens):
        x = weights["embed.weight"][tokens]
        context = np.tanh(weights["mix.weight"] @ x.mean(0))
        scores = (x + context) @ weights["embed.weight"].T * weights["head.scale"]
        return {"context": context, "logits": np.where(weights["head.allowed"] != 0, scores, -30)}

    def forward(self, weights, batch, training):
        logits = np.concatenate([self.outputs(weights, tokens)["logits"] for tokens in batch["tokens"]])
        labels = np.concatenate(batch["labels"])
        losses = cross_entropies(logits[labels != -100], labels[labels != -100])
        return {"loss": losses.mean(), "weight": len(losses)}


class Normed(Model):
    parameters = ("hidden.weight", "norm.weight", "norm.bias", "head.weight", "head.bias")

    @staticmethod
    def samples(random, count):
        x = random.normal(1, 2, (count, 5)).astype(np.float32)
        return {"x": x, "y": x[:, :3].argmax(1)}

    @staticmethod
    def layers(weights, x, training):
        """The input of the batch norm, the hidden layer, and the scores."""
        z = x @ weights["hidden.weight"].T
        running = weights["norm.running_mean"], weights["norm.running_var"]
        mean, variance = (z.mean(0), z.var(0)) if training else running
        hidden = np.tanh((z - mean) / np.sqrt(variance + 1e-5) * weights["norm.weight"] + weights["norm.bias"])
        return z, hidden, hidden @ weights["head.weight"].T + weights["head.bias"]

    def forward(self, weights, batch, training):
        z, hidden, scores = self.layers(weights, batch["x"], training)
        return {
            "loss": cross_entropies(scores, batch["y"]).mean(),
            "weight": len(z),
            "activity": np.abs(hidden).mean(),
            "norm.running_mean": 0.9 * weights["norm.running_mean"] + 0.1 * z.mean(0),
            "norm.running_var": 0.9 * weights["norm.running_var"] + 0.1 * z.var(0, ddof=int(training)),
        }


class Contrastive(Model):
    parameters = ("left.weight", "left.bias", "right.weight", "right.bias", "head.scale")

    @staticmethod
    def samples(random, count):
        left = random.normal(size=(count, 5)).astype(np.float32)
        return {"left": left, "right": (left[:, :3] + random.normal(0, 0.3, (count, 3))).astype(np.float32)}

    @staticmethod
    def tower(weights, batch, name):
        return np.tanh(batch[name] @ weights[f"{name}.weight"].T + weights[f"{name}.bias"])

    def forward(self, weights, batch, training):
        similarities = self.tower(weights, batch, "left") @ self.tower(weights, batch, "right").T
        losses = cross_entropies(similarities * weights["head.scale"], np.arange(len(similarities)))
        return {"loss": losses.mean(), "weight": len(losses), "similarity": similarities.mean()}
