"""The manual's commands work and its links lead somewhere. docs/internals/development.md has the convention."""

import os
import re
import shlex
from pathlib import Path

import pytest
from support import pages
from support.command import SOURCE
from support.installed import CC, CXX, MAKE_VARIABLES, SANITIZERS
from support.ranks import has_plugin

FASHION_MNIST = "/usr/share/datasets/fashion-mnist"
RUNNABLE = [page for page in pages.PAGES if any(block.language == "sh" for block in pages.blocks(page))]


def name_of(page):
    return str(page.relative_to(SOURCE))


def script_of(page):
    lines = ["set -eux"]
    for block in pages.blocks(page):
        if block.title:
            title = shlex.quote(block.title)
            lines.append(f'mkdir -p "$(dirname {title})"; printf %s {shlex.quote(block.text)} >{title}')
        elif block.language == "sh":
            lines.append(block.text)
    return "\n".join(lines)


def write_compilers(folder):
    """Makes `cc` and `c++` the build's own, since a sanitized library links with no other."""
    folder.mkdir()
    for name, (program, *flags) in {"cc": CC, "c++": CXX}.items():
        # With this folder on its PATH, ccache would call the script again.
        words = ["env", f"PATH={os.environ['PATH']}", program, *flags, *SANITIZERS]
        (folder / name).write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
        (folder / name).chmod(0o755)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)$", pages.prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    """Each relative link, as its file and its anchor."""
    targets = re.findall(r"\]\(([^)\s]+)\)", pages.prose(page))
    parts = (target.partition("#") for target in targets if "://" not in target)
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in parts]


@pytest.mark.parametrize("page", RUNNABLE, ids=name_of)
def test_the_commands_of_a_page_succeed(levin, prefix, require, tmp_path_factory, page):
    script = script_of(page)
    if "--gpus" in script and not has_plugin("accelerator_cuda"):
        pytest.skip("Levin was built without CUDA")
    if "SLURM_NNODES" in script:
        require(has_plugin("collective_gloo"), "Levin was built without Gloo")
    if FASHION_MNIST in script:
        require(Path(FASHION_MNIST).exists(), "Fashion-MNIST is missing (Debian: dataset-fashion-mnist)")
    home = tmp_path_factory.mktemp("home")
    write_compilers(home / "bin")
    for name in (*MAKE_VARIABLES, "CC", "CXX", "XDG_DATA_HOME"):
        levin.env.pop(name, None)
    env = prefix.env | {"HOME": home, "PATH": f"{home / 'bin'}:{prefix.env['PATH']}"}
    levin.run("-c", script, program="bash", env=env, timeout=600)


@pytest.mark.parametrize("page", pages.PAGES, ids=name_of)
def test_the_links_of_a_page_resolve(page):
    assert "```" not in pages.prose(page), "a fence is not closed, or has words that the tests do not know"
    assert [path for path, _ in links_of(page) if not path.exists()] == []
    assert [(path, anchor) for path, anchor in links_of(page) if anchor and anchor not in anchors_of(path)] == []


def test_every_page_is_reached_from_the_readme():
    reached = [SOURCE / "README.md"]
    for page in reached:
        reached += {path for path, _ in links_of(page) if path in pages.PAGES and path not in reached}
    assert sorted(reached) == sorted(pages.PAGES)


def test_the_manual_is_installed_as_it_lies_in_the_source(prefix):
    for page in pages.PAGES:
        assert (prefix.examples.parent / page.relative_to(SOURCE)).read_text() == page.read_text()
