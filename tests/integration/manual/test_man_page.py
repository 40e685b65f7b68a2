"""The installed man page keeps in step with `levin --help`."""

import re
import shutil

import pytest


@pytest.fixture
def man_page(prefix):
    return prefix.root / "share" / "man" / "man1" / "levin.1"


def section(man_page, title):
    return man_page.read_text().partition(f".SH {title}\n")[2].partition("\n.SH ")[0].replace("\\-", "-")


def test_it_has_the_commands_of_the_help(levin, man_page):
    listed = levin.run("--help").stdout.partition("Commands:\n")[2].partition("\n\n")[0]
    commands = [line.split()[0] for line in listed.splitlines()]
    assert "fit" in commands
    assert re.findall(r"^\.TP\n\.BI? (\S+)", section(man_page, "COMMANDS"), re.MULTILINE) == commands


def test_it_has_the_cores_options_with_their_defaults(levin, man_page):
    # The plugins' options come last, under titles such as "The mlp model:".
    helped = re.findall(r"^  (--\S+)", levin.run("fit", "--help").stdout.partition("\nThe ")[0], re.MULTILINE)
    assert "--seed=0" in helped
    tags = re.findall(r"^\.TP\n\.BI? (.*)", section(man_page, "OPTIONS"), re.MULTILINE)
    assert sorted(tag.replace(" ", "") for tag in tags) == sorted(helped)


def test_it_has_the_version_and_no_placeholder(levin, man_page):
    assert f'"Levin {levin.run("--version").stdout.split()[1]}"' in man_page.read_text()
    assert not re.search("@[a-z]+@", man_page.read_text())


def test_its_examples_succeed(levin, prefix, man_page):
    (example,) = re.findall(r"\.EX\n(.*?)\.EE", section(man_page, "EXAMPLES"), re.DOTALL)
    levin.run("-ec", example, program="sh", env=prefix.env)
    assert (levin.folder / "weights.safetensors").exists()


def test_groff_has_no_complaint(levin, man_page, require):
    require(shutil.which("groff"), "groff is missing (Debian: groff-base)")
    assert levin.run("-man", "-ww", "-z", "-Tutf8", man_page, program="groff").stderr == ""
