"""The ways to write an option, their checking, and the help."""

import json
import random
import re

import pytest
from support.small import RUN


def config(levin, *options):
    return levin.run("fit", *options, "--print-config").stdout


def write(levin, text, name="run.yaml"):
    (levin.folder / name).write_text(text)
    return f"--config={name}"


PLAIN = ["--max-steps=3", "--optimizer=sgd", "--optimizer.weight-decay=0.5", "--model.hidden=4,2", "--shuffle=true"]


def same(left, right):
    return sorted(left.splitlines()) == sorted(right.splitlines())


@pytest.mark.parametrize(
    "words",
    [
        "--max_steps=3 --optimizer=sgd --optimizer.weight_decay=0.5 --model.hidden=4,2 --shuffle",
        "--max-steps 3 --shuffle --optimizer sgd --optimizer.weight-decay 0.5 --model.hidden 4,2",
        "--trainer.max_steps=9 --max-steps=3 --trainer.optimizer=sgd --trainer.optimizer.weight-decay=0.5 "
        "--model.hidden=4,2 --trainer.shuffle true",
    ],
)
def test_every_spelling_means_the_same(levin, words):
    expected = config(levin, *PLAIN)
    assert {"max-steps: 3", "optimizer.weight-decay: 0.5", "model.hidden: 4,2"} <= set(expected.splitlines())
    assert same(config(levin, *words.split()), expected)


def test_a_plugins_name_takes_either_dash(levin):
    assert levin.json("plan", "--strategy=ddp-fully-sharded")["strategy"] == "ddp_fully_sharded"


@pytest.mark.parametrize(
    "text",
    [
        "max-steps: 3\noptimizer: sgd\noptimizer.weight-decay: 0.5\nmodel.hidden: 4,2\nshuffle: true\n",
        "trainer:\n  max_steps: 3\n  optimizer: sgd\n  shuffle: true\n  max_time: null\n"
        "optimizer:\n  weight_decay: 0.5\nmodel:\n  hidden:\n    - 4\n    - 2\n",
        '{"max-steps": 3, "optimizer": "sgd", "optimizer.weight-decay": 0.5, "model": {"hidden": [4, 2]},'
        ' "shuffle": true}',
    ],
    ids=["dotted", "nested", "json"],
)
def test_a_file_says_what_the_command_line_does(levin, text):
    assert same(config(levin, write(levin, text)), config(levin, *PLAIN))


def test_the_command_line_wins_wherever_it_stands(levin):
    file = write(levin, "max-steps: 3\nseed: 8\ntrainer:\n  batch_size: 5\n")
    lines = config(levin, "--trainer.max_steps=2", file, "--batch-size=6").splitlines()
    assert {"max-steps: 2", "seed: 8", "batch-size: 6"} <= set(lines)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("seed: 1\nmodel: [mlp\n", "run.yaml, line 3: not valid YAML"),
        ("- seed\n", "run.yaml, line 1: expected lines of the form"),
        ("seed: 1\nfreeze: [[a]]\n", "run.yaml, line 2: a list's items"),
        ("a: &loop\n  b: *loop\n", "nested too deeply"),
        ('prompt: "a\\0b"\n', "zero byte"),
        ("trainer:\n  max_epoch: 2\n", "Did you mean --max-epochs?"),
        ("max_steps: 1\ntrainer:\n  max-steps: 2\n", "line 3: trainer.max-steps is given twice"),
        ("optimizer: sgd\noptimizer.betas: 0.9,0.99\n", "on the command line or in --config"),
        ("seed: many\n", "--seed=many"),
    ],
)
def test_a_faulty_file_is_explained(levin, text, words):
    assert words in levin.refusal("fit", write(levin, text))


@pytest.mark.parametrize(
    ("words", "guess"),
    [
        ("fit --stratgey=ddp", "--strategy?"),
        ("fit --lr=0.1", "--optimizer.lr?"),
        ("fit --epochs=2", "--max-epochs?"),
        ("fit --model=gpt --model.layer=2", "--model.layers?"),
        ("fit --print-config --bach-size=2", "--batch-size?"),
        ("fit --optimizer=adamx2", "'adam"),
        ("fit --logger=tensorbord", "'tensorboard'?"),
        ("fit --model=MLP", "'mlp'?"),
        ("fit --MAX-STEPS=2", "--max-steps?"),
        ("valdiate", "'validate'?"),
        ("train", "'fit'?"),
        ("evaluate", "'validate'?"),
        ("fit --learning-rate=0.1", "--optimizer.lr?"),
        ("fit --gradient_accumulation_steps=2", "--accumulate-grad-batches?"),
        ("fit --resume", "--ckpt-path?"),
        ("fit --device=cuda", "--accelerator?"),
        ("fit --lora.r=8", "--lora.rank?"),
        ("fit --weight-decay=0", "--optimizer.weight-decay?"),
        ("fit --warmup-steps=2", "--lr-scheduler.warmup-steps?"),
    ],
)
def test_an_unknown_name_gets_the_nearest(levin, words, guess):
    assert f"Did you mean {guess}" in levin.refusal(*words.split())


@pytest.mark.parametrize(
    "words", ["fit --notify", "fit --verbose", "fit --model.depth=2", "serve", "new-plugin loss a"]
)
def test_a_name_like_no_other_gets_no_guess(levin, words):
    message = levin.refusal(*words.split())
    assert "Did you mean" not in message and "nearest" not in message


def test_an_argument_that_only_lightning_has_points_to_the_manual(levin):
    assert "lightning.md" in levin.refusal("fit", "--deterministic")


@pytest.mark.parametrize("name", ["config", "callbacks", "freeze", "train-only", "no-decay", "plugin-dir"])
def test_repeating_an_option_that_others_would_add_up_is_refused(levin, name):
    assert f"--{name} is given twice" in levin.refusal("fit", f"--{name}=a", f"--trainer.{name}", "b")


def test_a_hubs_url_points_to_levins_spelling(levin):
    assert "hf:ORG/NAME" in levin.refusal("fit", "--model=hf://a/b", env={"HF_HUB_OFFLINE": 1})


def test_a_later_document_of_a_file_wins(levin):
    lines = config(levin, write(levin, "seed: 1\nmax-steps: 3\n---\nseed: 2\n")).splitlines()
    assert {"seed: 2", "max-steps: 3"} <= set(lines)


def test_lightnings_spellings_are_understood(levin):
    lines = config(levin, "--precision=32-true", "--logger=True", "--devices=auto").splitlines()
    assert {"precision: 32", "logger: csv"} <= set(lines)


def test_no_heading_stands_twice_in_the_help(levin):
    headings = [line for line in levin.run("fit", "--help").stdout.splitlines() if line.endswith(":")]
    assert len(headings) == len(set(headings))


def test_a_piped_configuration_is_refused_where_ranks_would_read_it_again(levin):
    write(levin, "max-steps: 1\nmodel.hidden: 4\ndevices: 2\n")
    piped = ["bash", "-c", '"$@" --config=<(cat run.yaml)', "bash"]
    assert "can be read only once" in levin.refusal("fit", prefix=piped)
    assert not (levin.folder / "levin_logs").exists()
    assert levin.json("fit", "--strategy=ddp_spawn", prefix=piped)["world_size"] == 2


def test_a_plugin_like_no_other_is_not_taken_for_a_slip(levin):
    message = levin.refusal("fit", "--accelerator=rocm")
    assert "The choices are: " in message and "cpu" in message and "Did you mean" not in message
    assert "configure" not in message


@pytest.mark.parametrize(
    ("option", "rule"),
    [
        ("--seed=1.5", "a whole number"),
        ("--seed=9223372036854775808", "a whole number"),
        ("--max-steps=", "a whole number"),
        ("--optimizer.lr=nan", "a number"),
        ("--optimizer.lr=0,1", "a number"),
        ("--model.dropout=1", "at least 0 and below 1"),
        ("--model.hidden=4,,2", "one of the values is empty"),
        ("--model.hidden=4,-2", "each value must be at least 1"),
        ("--shuffle=maybe", "true or false"),
        ("--max-time=10:30", "HH:MM:SS"),
        ("--precision=64", "one of 32|"),
        ("-seed=1", "Options look like --name=value"),
    ],
)
def test_a_wrong_value_is_named_with_its_rule(levin, option, rule):
    message = levin.refusal("fit", option)
    assert option in message and rule in message and message.count("\n") == 1


def test_another_plugins_option_is_refused(levin):
    assert "only in a run that uses it" in levin.refusal("fit", "--unused-plugin.size=3")


@pytest.mark.parametrize("option", ["--optimizer.nesterov=true", "--optimizer.amsgrad"])
def test_an_option_that_the_chosen_plugin_lacks_is_answered_with_those_it_has(levin, option):
    message = levin.refusal("fit", "--optimizer=adamw", option)
    offered = message.split("--optimizer.* takes ")[1].split(".")[0].split(", ")
    assert sorted(offered) == ["betas", "eps", "lr", "weight-decay"]


def awkward_text(draw):
    pieces = ["null", "~", "true", "- ", ": ", " #", "'", '"', "\\", "\n", "\t", " ", "[", "{", "&a", "*", "é", "1e3"]
    return "".join(draw.choices(pieces, k=draw.randrange(4)))


def random_options(draw):
    options = {
        "seed": draw.randrange(-(2**63), 2**63),
        "optimizer.lr": draw.random(),
        "model.hidden": ",".join(str(draw.randrange(1, 99)) for _ in range(draw.randrange(3))),
        "devices": draw.choice(["2", "2,", "0,2"]),
        "max-time": draw.choice(["90", "1.5h", "03:50:00", "1:00:00:00"]),
        "shuffle": draw.choice(["yes", "off", "False"]),
        "freeze": draw.choice(["*.bias", "layers.0,*.weight"]),
        "early-stopping.patience": draw.randrange(1, 9),
        "prompt": awkward_text(draw),
        "output": awkward_text(draw),
        "default-root-dir": awkward_text(draw),
    }
    return {name: str(options[name]) for name in draw.sample(sorted(options), 8)}


def scalar(text):
    """A YAML scalar's value, as far as these tests' texts need."""
    if text.startswith('"'):
        return json.loads(text)
    if text.startswith("'"):
        return re.sub(r"\n(\n+) *", r"\1", text[1:-1].replace("''", "'"))
    return text


@pytest.mark.parametrize("seed", range(3))
def test_a_printed_config_holds_every_value_and_reads_back_the_same(levin, seed):
    draw = random.Random(seed)
    for _ in range(8):
        options = random_options(draw)
        printed = config(levin, *(f"--{name}={value}" for name, value in options.items()))
        found = dict(re.findall(r"^([a-z.-]+): (.*?)\n(?=[a-z]|\Z)", printed, re.M | re.S))
        assert {name: scalar(found[name]) for name in options} == options
        assert config(levin, write(levin, printed)) == printed


def test_hparams_is_a_config_for_a_run_with_plugins_options(levin):
    first = levin.json("fit", *RUN, "--strategy=ddp", "--early-stopping.patience=9", "--optimizer=sgd", "--seed=3")
    again = levin.json("fit", f"--config={first['run_dir']}/hparams.yaml")
    assert again["world_size"] == 2 and again["run_dir"] != first["run_dir"]
    assert levin.losses(again) == levin.losses(first) != []


def test_help_has_the_options_of_the_chosen_plugins_alone(levin):
    plain = levin.run("fit", "--help").stdout
    chosen = levin.run("fit", "--model=gpt", "--optimizer=sgd", "--strategy=deepspeed", "--callbacks=profiler", "-h")
    for option in ("--model.hidden=512,512", "--optimizer.betas="):
        assert option in plain and option not in chosen.stdout
    for option in ("--model.layers=4", "--optimizer.momentum=", "--strategy.config=", "--profiler."):
        assert option in chosen.stdout and option not in plain
    assert "--batch-size=64" in plain and max(map(len, plain.splitlines())) <= 100
    assert not list(levin.folder.iterdir())


def test_usage_names_every_command_and_each_has_help(levin):
    names = [
        "fit",
        "validate",
        "test",
        "predict",
        "export",
        "tokenize",
        "plan",
        "runs",
        "plugins",
        "new-plugin",
        "check-plugin",
    ]
    assert re.findall(r"^  ([a-z-]+)  ", levin.run("--help").stdout, re.M) == names
    assert levin.refusal().startswith("Usage: levin COMMAND")
    for name in names:
        assert levin.run("help", name).stdout.startswith(f"Usage: levin {name} ")
    assert re.fullmatch(r"levin \d+\.\d+\.\d+\n", levin.run("--version").stdout)
