"""The installed bash completion offers what the installed command knows."""

import re

import pytest
from support.ranks import TROUBLE

# Calls the function that the script registers, as Bash would for a line that ends at the cursor.
TAB = """
source "$1"
COMP_WORDBREAKS=$2 COMP_LINE=$3 COMP_POINT=${#3}
[[ $(complete -p levin) =~ -F\\ ([^ ]+) ]] && "${BASH_REMATCH[1]}" levin
printf '%s\\n' "${COMPREPLY[@]}"
"""


@pytest.fixture
def offers(levin, prefix):
    def complete(line, breaks=" \t\n\"'><=;|&(:"):
        script = prefix.root / "share" / "bash-completion" / "completions" / "levin"
        done = levin.run("-c", TAB, "bash", script, breaks, line, program="bash", env=prefix.env)
        assert done.stderr == ""
        return sorted(done.stdout.split())

    return complete


def test_every_command_is_offered(levin, offers):
    assert offers("levin ") == sorted(re.findall(r"^  ([a-z-]+)  +[A-Z]", levin.run("--help").stdout, re.MULTILINE))


@pytest.mark.parametrize("words", ["fit", "predict --model=gpt --optimizer sgd --callbacks=early_stopping"])
def test_every_option_is_offered_with_those_of_the_plugins_named(levin, offers, words):
    helped = re.findall(r"^  (--[^= ]+=?)", levin.run(*words.split(), "--help").stdout, re.MULTILINE)
    assert offers(f"levin {words} --") == sorted(helped)


def test_every_strategy_is_offered(levin, offers):
    strategies = [plugin["name"] for plugin in levin.json("plugins") if plugin["kind"] == "strategy"]
    assert offers("levin fit --strategy=") == sorted(strategies)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("levin pl", "plan plugins"),
        ("levin --v", "--version"),
        ("levin help pr", "predict"),
        ("levin new-plugin st", "store strategy"),
        ("levin plugins --", "--json --plugin-dir="),
        ("levin fit --max_st", "--max-steps="),
        ("levin fit --model=gpt --model.he", "--model.heads="),
        ("levin fit --model=misspelt --see", "--seed="),
        ("levin fit --optimizer ad", "adam adamw"),
        ("levin fit --logger=csv,t", "csv,tensorboard"),
        ("levin fit --collective=a", "auto"),
        ("levin fit --shuffle=", "false true"),
        ("levin fit --lr_scheduler=", "constant cosine linear one_cycle plateau step"),
        ("levin fit --data=t", "table.csv text tokens"),
        ("levin test --ckpt-path=l", "last"),
        ("levin fit --config=t", ""),  # Which leaves it to Bash's own completion of files.
    ],
)
def test_a_line_is_completed(levin, offers, line, expected):
    (levin.folder / "table.csv").touch()
    assert offers(line) == expected.split()


def test_a_plugin_from_outside_is_offered_with_its_options(offers):
    assert offers("levin fit --callbacks=tr") == []
    assert offers(f"levin fit {TROUBLE[0]} --callbacks=tr") == ["trouble"]
    assert offers(f"levin fit {' '.join(TROUBLE)} --trouble.deed=f") == ["fail"]


def test_the_option_is_kept_where_bash_does_not_split_at_the_equals_sign(offers):
    assert offers("levin fit --model=g", breaks=" ") == ["--model=gpt"]
