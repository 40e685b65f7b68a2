"""A script for launchers. Each rank leaves what it ended with in rank_N.json.

script.py levin|lightning ARGUMENTS [TROUBLE], with the Trainer's arguments as JSON."""

import json
import os
import sys
from pathlib import Path

import levin
import torch
from lightning_modules import NO_FILES, Classifier, L, Points


class Troubled(Points):
    def prepare_data(self):
        with open("prepared", "a") as file:
            print(os.getpid(), file=file)

    def setup(self, stage):
        assert Path("prepared").exists()
        if trouble == "setup" and self.trainer.global_rank == 1:
            raise KeyError("no such column")
        super().setup(stage)


which, arguments, trouble = [*sys.argv[1:], None][:3]
L.seed_everything(3, verbose=False)
trainer = (levin if which == "levin" else L).Trainer(**NO_FILES | json.loads(arguments))
# Only rank 0's initial weights count.
torch.manual_seed(3 + trainer.global_rank)
module = Classifier()
trainer.fit(module, Troubled(num_workers=1, persistent_workers=True) if trouble == "workers" else Troubled())
result = {"weights": torch.nn.utils.parameters_to_vector(module.parameters()).tolist()}
[result["test"]] = trainer.test(module, Troubled(), verbose=False)
result["predicted"] = torch.cat(
    [each["class"] for each in trainer.predict(module, Points().test_dataloader())]
).tolist()
if which == "levin":
    result["strategy"] = {name: str(value) for name, value in vars(trainer.strategy).items()}
Path(f"rank_{trainer.global_rank}.json").write_text(json.dumps(result))
