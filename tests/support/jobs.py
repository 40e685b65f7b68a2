"""The job files of a launcher's page in the manual, set up to train a recorded case."""

import os
import sys
from pathlib import Path

from support import pages
from support.command import PROGRAM
from support.parity import Case
from support.ranks import TROUBLE, places


class JobFiles:
    """Saves the page's files as they are, beside the `run.yaml` that they name. Run them with `env`."""

    def __init__(self, levin, page, *options):
        self.levin = levin
        self.case = Case(levin.folder, "mlp")
        # torchrun lies beside the Python that has PyTorch.
        self.env = {"PATH": os.pathsep.join(map(str, [PROGRAM.parent, Path(sys.executable).parent, levin.env["PATH"]]))}
        for block in pages.blocks(pages.DOCS / page):
            if block.title:
                pages.save(block, levin.folder)
        config = levin.run("fit", *self.case.arguments, *TROUBLE, *options, "--print-config").stdout
        (levin.folder / "run.yaml").write_text(config)

    def check(self, ranks_by_node):
        """The first run in the folder had this layout, and ended with the weights of one process."""
        expected = [(node, rank) for node, count in enumerate(ranks_by_node) for rank in range(count)]
        assert len(list(self.levin.folder.glob("rank-*"))) == len(expected)
        assert [(place["node_rank"], place["local_rank"]) for place in places(self.levin, len(expected))] == expected
        report = {"run_dir": "levin_logs/version_0", "checkpoint": "levin_logs/version_0/checkpoints/last.safetensors"}
        report["global_step"] = int(self.levin.rows(report)[-1]["step"])
        self.case.check(self.levin, report)
