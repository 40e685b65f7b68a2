"""The commands of docs/guides/pytorch.md work, and train."""

import os
import sys
from pathlib import Path

import pytest
from support import pages
from support.command import PROGRAM


@pytest.mark.peers
def test_the_tutorial_takes_a_model_to_two_ranks_and_back(levin, torch, require):
    require(Path("/usr/share/datasets/fashion-mnist").exists(), "Fashion-MNIST is missing")
    blocks = pages.blocks(pages.DOCS / "guides/pytorch.md")
    for block in blocks:
        if block.title:
            pages.save(block, levin.folder)
    script = "".join(block.text for block in blocks if block.language == "bash")
    path = f"{PROGRAM.parent}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    assert levin.run("-ec", script, program="bash", env={"PATH": path}).stdout.endswith("tensor(200)\n")
    assert levin.json("test", "--ckpt-path=last")["metrics"]["test_acc"] > 0.8
