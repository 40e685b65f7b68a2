"""Small random ResNets and BERTs as model folders, with data, and their training in `timm` and `transformers`."""

import json

import numpy as np

from support import llamas, tensors
from support.runs import QUIET

CLASSES, SAMPLES, GLOBAL_BATCH, MICRO_BATCH, EPOCHS = ["ant", "bee", "cat"], 20, 12, 4, 2
LETTERS = "abcdefgh"
VOCAB = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *LETTERS]
BERT = ["--model=bert", "--model.layers=2", "--model.heads=2", "--model.width=8", "--model.context=12"]
RESNET = ["--model=resnet", "--model.channels=4,6,6,8"]
FAMILIES = {
    "basic": [*RESNET, "--model.blocks=2,1,1,1"],
    "bottleneck": [*RESNET, "--model.depth=50", "--model.blocks=1,2,1,1"],
    "bert": [*BERT, "--model.dropout=0"],
    "distilbert": [*BERT, "--model.dropout=0", "--model.distilled"],
}
# From `timm` and `transformers`, as the live test of test_classifiers.py prints them:
# each step's loss, and then the loss in evaluation.
RECORDED = {
    "basic": [1.261958, 1.344167, 1.18007, 1.25633, 1.099866],
    "bottleneck": [1.357569, 1.146145, 1.265915, 1.024439, 1.152626],
    "bert": [1.528177, 1.567881, 1.14302, 1.113599, 1.100714],
    "distilbert": [1.167448, 1.190572, 1.176879, 1.128017, 1.08104],
}


def write_tokenizer(folder):
    """BERT's kind, with a token for each letter."""
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    document = {
        "version": "1.0",
        "added_tokens": [{"id": i, "content": token} | flags for i, token in enumerate(VOCAB[:4])],
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
        "model": {
            "type": "WordPiece", "vocab": {token: i for i, token in enumerate(VOCAB)}, "unk_token": "[UNK]",
            "continuing_subword_prefix": "##", "max_input_chars_per_word": 100,
        },
    }  # fmt: skip
    (folder / "tokenizer.json").write_text(json.dumps(document))


def write_lines(path, texts, labels=None):
    lines = [{"text": text} | ({"label": labels[i]} if labels else {}) for i, text in enumerate(texts)]
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return f"--data={path}"


class Case:
    """A family's folder, `base`, as Levin exports it but with random values in every tensor; and data for it."""

    def __init__(self, levin, family):
        self.levin, self.is_text, self.base = levin, "bert" in family, levin.folder / "base"
        random = np.random.RandomState(0)
        self.labels = np.arange(SAMPLES) % len(CLASSES)
        if self.is_text:
            self.texts = [" ".join(random.choice(list(LETTERS), random.randint(1, 11))) for _ in range(SAMPLES)]
            self.data = write_lines(levin.folder / "data.jsonl", self.texts, [CLASSES[i] for i in self.labels])
            write_tokenizer(levin.folder)
        else:
            self.images = random.randn(SAMPLES, 3, 37, 34).astype(np.float32)
            np.savez(levin.folder / "data.npz", x=self.images, y=self.labels)
            self.data = "--data=data.npz"
        tokenizer = ["--tokenizer=tokenizer.json"] if self.is_text else []
        levin.run("fit", *FAMILIES[family], *tokenizer, self.data, "--max-steps=0", *QUIET)
        levin.run("export", "--ckpt-path=last", "--output=base")
        self.config = json.loads((self.base / "config.json").read_text())
        self.weights = {}
        for name, tensor in sorted(tensors.load(self.base / "model.safetensors").items()):
            is_scale = tensor.ndim == 1 and name.endswith(("weight", "running_var"))
            values = random.randn(*tensor.shape) / np.sqrt(tensor[0].size if tensor.ndim > 1 else 25)
            self.weights[name] = (values + is_scale).astype(np.float32)
        tensors.save(self.base / "model.safetensors", self.weights, {"format": "pt"})
        self.rate = 0.1 if self.is_text else 0.001
        self.arguments = [
            self.data, "--optimizer=sgd", f"--optimizer.lr={self.rate}", f"--global-batch-size={GLOBAL_BATCH}",
            f"--batch-size={MICRO_BATCH}", f"--max-epochs={EPOCHS}", "--shuffle=false", "--log-every-n-steps=1", *QUIET,
        ]  # fmt: skip

    def variant(self, name, changes=None, weights=None):
        """Another folder. A change to None leaves the key out."""
        config = {key: value for key, value in (self.config | (changes or {})).items() if value is not None}
        folder = llamas.write_folder(self.levin.folder / name, config, weights or self.weights)
        if self.is_text:
            write_tokenizer(folder)
        return folder

    def load(self, folder):
        import timm
        from transformers import AutoModelForSequenceClassification

        if not self.is_text:
            return timm.create_model(f"local-dir:{folder}", pretrained=True)
        model, found = AutoModelForSequenceClassification.from_pretrained(folder, output_loading_info=True)
        assert not any(found.values()), found
        return model

    def loss(self, model, chosen=slice(None)):
        """The mean over those samples. Each text goes through alone, and so without padding."""
        import torch

        if self.is_text:
            ids = [[2, *map(VOCAB.index, text.split()), 3] for text in self.texts[chosen]]
            logits = torch.cat([model(input_ids=torch.tensor([each])).logits for each in ids])
        else:
            logits = model(torch.tensor(self.images[chosen]))
        return torch.nn.functional.cross_entropy(logits, torch.tensor(self.labels[chosen]))

    def train(self, model):
        """Returns each step's loss. As in Levin, a step leaves the mean of its micro-batches' running statistics."""
        import torch

        optimizer = torch.optim.SGD(model.train().parameters(), lr=self.rate)
        running = [buffer for name, buffer in model.named_buffers() if "running" in name]
        losses = []
        for first in list(range(0, SAMPLES, GLOBAL_BATCH)) * EPOCHS:
            optimizer.zero_grad()
            starts = range(first, min(first + GLOBAL_BATCH, SAMPLES), MICRO_BATCH)
            before, after, total = [each.clone() for each in running], [], 0
            for start in starts:
                loss = self.loss(model, slice(start, start + MICRO_BATCH)) / len(starts)
                loss.backward()
                total += loss.item()
                after.append([each.clone() for each in running])
                for buffer, value in zip(running, before):
                    buffer.copy_(value)
            for buffer, values in zip(running, zip(*after)):
                buffer.copy_(torch.stack(values).mean(0))
            optimizer.step()
            losses.append(total)
        return losses
