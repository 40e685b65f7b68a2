"""Real architectures, and less usual steps, under both Trainers."""

import pytest
import torch
import torch.nn.functional as F
from lightning_modules import L, assert_as_lightning
from torch import nn
from torch.utils.data import DataLoader

pytestmark = [pytest.mark.peers, pytest.mark.release, pytest.mark.filterwarnings("ignore")]


class Wrapper(L.LightningModule):
    def __init__(self, model, loss):
        super().__init__()
        self.model, self.loss = model, loss

    def training_step(self, batch, batch_idx):
        return self.loss(self, batch)

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.loss(self, batch))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01, weight_decay=0.1)


def check(make, sample, **arguments):
    class Data(L.LightningDataModule):
        def train_dataloader(self):
            torch.manual_seed(0)
            return DataLoader([sample(index) for index in range(15)], 6)

        val_dataloader = train_dataloader

    _, ours, _, theirs = assert_as_lightning(make, Data, max_epochs=1, **arguments)
    torch.testing.assert_close(ours.callback_metrics, theirs.callback_metrics, rtol=1e-4, atol=1e-5)


def test_a_frozen_resnet_in_evaluation_mode_on_bytes():
    import torchvision

    def make():
        net = torchvision.models.resnet18().eval().requires_grad_(False)
        net.fc = nn.Linear(512, 3)
        return Wrapper(net, lambda self, batch: F.cross_entropy(self.model(batch[0].float() / 255), batch[1]))

    check(make, lambda index: (torch.randint(256, (3, 32, 32), dtype=torch.uint8), index % 3))


def test_a_language_model_with_ignored_labels_and_accumulation():
    import transformers

    def make():
        sizes = dict(vocab_size=20, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
        config = transformers.GPT2Config(**sizes, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, use_cache=False)
        return Wrapper(transformers.GPT2LMHeadModel(config), lambda self, batch: self.model(**batch).loss)

    def sample(index):
        ids, mask = torch.randint(20, (10,)), torch.arange(10) < 3 + index % 7
        return {"input_ids": ids, "attention_mask": mask.long(), "labels": ids.masked_fill(~mask, -100)}

    check(make, sample, accumulate_grad_batches=2)


def test_tensors_of_the_module_itself_a_shared_layer_and_an_lstm():
    def make():
        shared = nn.Linear(4, 4)
        module = Wrapper(nn.Sequential(shared, nn.Tanh(), shared), loss)
        module.lstm, module.unused = nn.LSTM(3, 4, batch_first=True), nn.Linear(2, 2)
        module.gain, module.plain = nn.Parameter(torch.ones(())), torch.arange(4.0)
        module.register_buffer("mean", torch.zeros(4))
        return module

    def loss(self, batch):
        (x, y), start = batch, torch.zeros(1, batch[0].shape[0], 4, device=self.device)
        features = self.model(self.lstm(x, (start, start))[0][:, -1]) * self.gain + self.plain
        if self.training:
            self.mean.mul_(0.9).add_(0.1 * features.detach().mean(0))
        self.log("size", 3.0, batch_size=x.shape[0])
        return F.mse_loss((features - self.mean).sum(1), y.float())

    check(make, lambda index: (torch.randn(5, 3), index / 10))
