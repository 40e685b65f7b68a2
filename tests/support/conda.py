"""Programs from conda-forge for the release tests, installed once."""

import os
import shutil
import subprocess
from pathlib import Path

CACHE = Path(os.environ.get("LEVIN_CACHE", Path.home() / ".cache" / "levin"))


def conda_prefix(require, name, *packages, then=None):
    """`then` is called with a new prefix, to add what conda-forge lacks."""
    prefix = CACHE / name
    record = prefix / "levin-packages"
    if not record.exists() or record.read_text() != " ".join(packages):
        require(shutil.which("micromamba"), f"micromamba is needed to install {name}")
        verb = "install" if (prefix / "conda-meta").exists() else "create"
        subprocess.run(["micromamba", verb, "-y", "-q", "-p", prefix, "-c", "conda-forge", *packages], check=True)
        if then:
            then(prefix)
        record.write_text(" ".join(packages))
    return prefix
