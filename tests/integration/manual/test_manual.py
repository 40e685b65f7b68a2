"""The manual's commands work, and what it quotes is true. docs/internals/development.md has the convention."""

import os
import re
import shlex
import sys
from pathlib import Path

import option_list
import pytest
from support import pages
from support.command import SOURCE
from support.installed import CC, CXX, MAKE_VARIABLES, SANITIZERS
from support.ranks import has_plugin

FASHION_MNIST = "/usr/share/datasets/fashion-mnist"
RUNNABLE = [page for page in pages.PAGES if any(block.language == "sh" for block in pages.blocks(page))]
SEPARATOR = "--- the next block ---"
# What depends on the machine.
VARYING = r"-?\d+\.\d+(?:e-?\d+)?|\d+ threads?|[\d.]+ samples/s|[\d:]+ left"


def name_of(page):
    return str(page.relative_to(SOURCE))


def script_of(page, language):
    """A script of the blocks in that language, and the output that the page shows for each."""
    lines, outputs, ran = ["set -eu", "trap 'echo \"failed: $BASH_COMMAND\" >&3' ERR", "exec 3>&2 2>&1"], [], False
    for block in pages.blocks(page):
        if block.title:
            title = shlex.quote(block.title)
            lines.append(f'mkdir -p "$(dirname {title})"; printf %s {shlex.quote(block.text)} >{title}')
        elif block.language == language:
            lines += [f"echo '{SEPARATOR}'", block.text]
            outputs.append("")
        elif block.language == "output" and ran:
            outputs[-1] = block.text
        ran = block.language == language
    return "\n".join(lines), outputs


def shows(shown, printed):
    """Whether the lines of an `output` block were printed in that order."""
    rest = " ".join(re.sub(VARYING, "#", printed).split()) + " "
    for line in re.split(r"\n|\.\.\.", shown):
        words = " ".join(re.sub(VARYING, "#", line).split())
        if words:
            _, found, rest = rest.partition(words + " ")
            if not found:
                return False
    return True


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


@pytest.fixture
def follow(levin, prefix, require, tmp_path_factory):
    """Runs a page's blocks as a user of the installed Levin would, on the CPU, and checks their output."""

    def run(page, language):
        script, outputs = script_of(page, language)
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
        path = f"{home / 'bin'}:{prefix.program.parent}:{Path(sys.executable).parent}:{os.environ['PATH']}"
        env = prefix.env | {"HOME": home, "PATH": path, "CUDA_VISIBLE_DEVICES": ""}
        done = levin.run("-c", script, program="bash", env=env, timeout=600, status=None)
        _, *printed = done.stdout.split(SEPARATOR)
        assert done.returncode == 0, done.stderr + printed[-1]
        for shown, real in zip(outputs, printed, strict=True):
            assert shows(shown, real), f"The page shows:\n{shown}\nThe commands printed:{real}"

    return run


@pytest.mark.parametrize("page", RUNNABLE, ids=name_of)
def test_the_commands_of_a_page_succeed_and_print_what_it_shows(follow, page):
    follow(page, "sh")


def test_shown_output_may_differ_only_in_what_depends_on_the_machine():
    printed = "2 ranks of 8 threads\nloss   0.25\nstep   100\n"
    assert shows("2 ranks of 1 thread\n...\nloss 1.5e-3\nstep 100\n", printed)
    assert not shows("step 10\n", printed)
    assert not shows("step 100\nloss 0.25\n", printed)


@pytest.mark.peers
def test_the_tutorial_takes_a_pytorch_model_to_two_ranks_and_back(levin, follow, torch):
    follow(pages.DOCS / "tutorials/own-model.md", "bash")
    assert levin.json("test", "--ckpt-path=last")["metrics"]["test_acc"] > 0.8


@pytest.mark.release
@pytest.mark.parametrize("name", ["fine-tune", "classify-images"])
def test_a_tutorial_tunes_a_published_model(follow, name):
    """This needs the network."""
    follow(pages.DOCS / f"tutorials/{name}.md", "bash")


def test_the_reference_has_the_options_of_the_code(levin):
    page = option_list.PAGE.read_text()
    assert option_list.updated(levin, page) == page, "run `make option-list`"


def test_the_messages_of_the_troubleshooting_page_are_levins():
    sources = "".join(path.read_text() for top in ("core", "plugins") for path in (SOURCE / top).rglob("*.c"))
    joined = re.sub(r'"\s+"', "", sources)
    messages = re.findall(r"^\| `(.*?)` \|", (pages.DOCS / "guides/troubleshooting.md").read_text(), re.MULTILINE)
    assert len(messages) > 20
    patterns = {message: '[^"]*'.join(map(re.escape, message.split("..."))) for message in messages}
    assert [message for message, pattern in patterns.items() if not re.search(pattern, joined)] == []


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
