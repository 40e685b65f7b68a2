"""The plugin templates and the library example of each release still build and train.

The other examples of a release are built against its headers in tests/integration/sdk/test_examples.py.
"""

import functools
import re

import pytest
from support import by_numpy, tensors
from support.abi import RELEASES
from support.by_numpy import Problem
from support.command import SOURCE
from support.installed import CC, CFLAGS, build_plugin, call
from support.runs import SMALL, state
from support.templates import USES

# A release's own headers stand for its binaries, and today's for its sources rebuilt.
HEADERS = ["old headers", "new headers"]
TEMPLATES = [(version, path.stem) for version in RELEASES for path in sorted(RELEASES[version].glob("templates/*.c"))]


def include_folder(version, headers):
    return (RELEASES[version] if headers == "old headers" else SOURCE / "sdk") / "include"


def install_template(version, headers, levin, kind, name="mine", edit=("", "")):
    text = (RELEASES[version] / "templates" / f"{kind}.c").read_text()
    source = levin.folder / f"{name}.c"
    source.write_text(text.replace("@NAME@", name).replace("@UPPER@", name.upper().replace("-", "_")).replace(*edit))
    build_plugin(source, source.with_suffix(".so"), "-lm", include=include_folder(version, headers))
    levin.env["LEVIN_PLUGIN_PATH"] = str(levin.folder)


@pytest.mark.parametrize("headers", HEADERS)
@pytest.mark.parametrize(("version", "kind"), TEMPLATES)
def test_a_template_of_each_kind_trains(levin, version, headers, kind):
    install = functools.partial(install_template, version, headers)
    install(levin, kind)
    USES[kind](levin, Problem(levin.folder), install)


@pytest.mark.parametrize("headers", HEADERS)
def test_an_old_accelerator_is_given_only_what_it_understands(levin, headers):
    """The template claims every operation from 100 up, and casts every tensor to floats."""
    install_template("1.0", headers, levin, "accelerator")
    options = [option for option in SMALL if "dropout" not in option]
    options += ["--gradient-clip-val=0.1", "--accumulate-grad-batches=2", "--freeze=layers.1", "--threads=1"]
    options += ["--strategy=ddp_fully_sharded", "--devices=2", "--activation-checkpointing"]
    old, built_in = (levin.json("fit", *options, f"--accelerator={name}") for name in ("mine", "cpu"))
    tensors.assert_same(state(levin, old), state(levin, built_in), 1e-5)
    assert old["metrics"] == pytest.approx(built_in["metrics"], rel=1e-4)
    for model in ("cnn", "gpt"):
        assert "mine" in levin.refusal("fit", "--accelerator=mine", f"--model={model}", "--max-steps=1")


@pytest.mark.parametrize("headers", HEADERS)
@pytest.mark.parametrize("version", RELEASES)
def test_the_library_example_trains_on_two_ranks(levin, prefix, version, headers):
    program, source = levin.folder / "train", RELEASES[version] / "examples" / "train.c"
    libraries = prefix.flags("--libs", "levin")
    call(*CC, *CFLAGS, f"-I{include_folder(version, headers)}", source, "-o", program, *libraries)
    problem = Problem(levin.folder)
    run = levin.run(*problem.options, "--strategy=ddp", "--accelerator=cpu", program=program)
    weights = problem.train()[0]
    accuracy = (by_numpy.forward(weights, problem.x)[1].argmax(1) == problem.y).mean()
    assert run.stdout.startswith(f"ddp on cpu, 2 ranks, {by_numpy.STEPS} steps seen here\ntest accuracy {accuracy:.4f}")
    name, first = re.search(r"(\S+) starts with (\S+)", run.stdout).groups()
    assert float(first) == pytest.approx(weights[name].flat[0], abs=1e-5)
