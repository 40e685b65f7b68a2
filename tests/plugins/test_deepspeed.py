"""DeepSpeed's configuration files mean in Levin what they mean in DeepSpeed."""

import json
import math
import re

import pytest
from support import small, tensors
from support.parity import RECIPES, Case

TOTAL, MICRO, PASSES = "train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps"


def configured(levin, config, strategy="deepspeed", ranks=2):
    (levin.folder / "ds_config.json").write_text(config if isinstance(config, str) else json.dumps(config))
    return [f"--strategy={strategy}", "--strategy.config=ds_config.json", f"--devices={ranks}"]


def weights_after(levin, *options):
    return tensors.load(levin.folder / levin.json("fit", *small.MODEL, "--max-steps=3", *options)["checkpoint"])


@pytest.mark.parametrize("stage", [0, 1, 2, 3])
def test_a_file_alone_sets_up_the_reference_run(levin, stage):
    case, recipe = Case(levin.folder, "gpt", "clipped"), RECIPES["clipped"]
    config = {
        TOTAL: 12,
        MICRO: 2,
        "optimizer": {"type": "SGD", "params": recipe.settings},
        "gradient_clipping": recipe.clip,
        "zero_optimization": {"stage": stage, "reduce_bucket_size": 1e3, "allgather_bucket_size": 5e8},
    }
    rest = [word for word in case.without_batch if not word.startswith(("--optimizer", "--gradient"))]
    case.check(levin, levin.json("fit", *rest, *configured(levin, config, ranks=3)))


def test_the_file_chooses_the_stage_and_bounds_the_buckets(levin):
    def state(*options):
        return levin.json("plan", "--model=gpt", "--model.width=64", "--model.layers=8", *options)["memory"][
            "state_bytes"
        ]

    for stage in (1, 2, 3):
        from_file = state(*configured(levin, {"zero_optimization": {"stage": stage}}))
        assert from_file == state(f"--strategy=deepspeed_stage_{stage}", "--devices=2")
    default = state("--strategy=deepspeed_stage_2", "--devices=2")
    assert state(*configured(levin, {})) == default
    assert state(*configured(levin, {"zero_optimization": {"reduce_bucket_size": 5e8}})) == default
    assert state(*configured(levin, {"zero_optimization": {"reduce_bucket_size": 1000}})) < 0.8 * default


@pytest.mark.parametrize(
    ("config", "options", "total"),
    [
        ({TOTAL: 12, MICRO: 2, PASSES: 3}, [], 12),
        ({TOTAL: 12, MICRO: 3}, [], 12),
        ({TOTAL: 12, PASSES: 2}, [], 12),
        ({MICRO: 5, PASSES: 2}, [], 20),
        ({TOTAL: 6}, [], 6),
        ({MICRO: 7}, [], 14),
        ({TOTAL: "auto", MICRO: "auto", PASSES: 2}, ["--batch-size=3"], 12),
        ({TOTAL: "auto", MICRO: "auto", PASSES: "auto"}, ["--global-batch-size=7"], 7),
    ],
)
def test_batch_sizes_complete_each_other(levin, config, options, total):
    report = levin.json("fit", *small.MODEL, "--limit-train-batches=1", *configured(levin, config), *options)
    assert report["samples"]["train"] == total


@pytest.mark.parametrize(
    ("kind", "parameters", "options"),
    [
        ("Adam", {}, "--optimizer=adamw .weight-decay=0"),
        ("Adam", {"weight_decay": 0.5}, "--optimizer=adamw .weight-decay=0.5"),
        ("Adam", {"weight_decay": 0.5, "adam_w_mode": False}, "--optimizer=adam .weight-decay=0.5"),
        ("AdamW", {"torch_adam": True}, "--optimizer=adamw .weight-decay=0.01"),
        ("adamw", {"lr": 0.02, "betas": [0.8, 0.9], "eps": 1e-3}, ".lr=0.02 .betas=0.8,0.9 .eps=1e-3 .weight-decay=0"),
        ("SGD", {"lr": 0.1, "momentum": 0.5, "nesterov": True}, "--optimizer=sgd .lr=0.1 .momentum=0.5 .nesterov"),
    ],
)
def test_optimizers_have_deepspeeds_defaults(levin, kind, parameters, options):
    config = {"optimizer": {"type": kind, "params": parameters}}
    words = [f"--optimizer{word}" if word[0] == "." else word for word in options.split()]
    expected = weights_after(levin, "--strategy=deepspeed", "--devices=1", *words)
    tensors.assert_same(weights_after(levin, *configured(levin, config, ranks=1)), expected)


def warmth(kind, iteration, steps):
    return math.log(iteration + 1, steps) if kind == "log" else iteration / steps


def expected_rate(scheduler, kind, iteration, low=0.002, high=0.02, warmup=5, total=12):
    """DeepSpeed's rate for an update, of which the first has `iteration` -1."""
    cosine = scheduler == "WarmupCosineLR"
    if iteration < 0:
        return 0 if cosine else low
    if iteration < warmup:
        return low + (high - low) * warmth(kind, iteration, warmup)
    if cosine:
        angle = math.pi * min(1, (iteration - warmup + 1) / (total - warmup))
        return high * (0.0001 + 0.9999 * (1 + math.cos(angle)) / 2)
    left = 1 if scheduler == "WarmupLR" else max(0, (total - iteration) / (total - warmup))
    return low + (high - low) * left


@pytest.mark.parametrize("kind", ["log", "linear"])
@pytest.mark.parametrize("scheduler", ["WarmupLR", "WarmupDecayLR", "WarmupCosineLR"])
def test_schedulers_give_deepspeeds_rates_and_outlive_the_file(levin, scheduler, kind):
    cosine = scheduler == "WarmupCosineLR"
    parameters = {"warmup_min_ratio": 0.1} if cosine else {"warmup_min_lr": 0.002, "warmup_max_lr": 0.02}
    parameters |= {"warmup_num_steps": 5} | ({} if kind == "log" else {"warmup_type": kind})
    parameters |= {} if scheduler == "WarmupLR" else {"total_num_steps": 12}
    config = {
        "optimizer": {"type": "Adam", "params": {"lr": 0.02 if cosine else 0.7}},
        "scheduler": {"type": scheduler, "params": parameters},
    }
    small.rates(levin, 3, *configured(levin, config, ranks=1))
    small.rates(levin, 5, *configured(levin, config, ranks=1), "--ckpt-path=last")
    expected = [expected_rate(scheduler, kind, step - 1) for step in range(16)]
    assert small.rates(levin, 16, "--ckpt-path=last") == pytest.approx(expected, rel=1e-7)


def test_a_file_full_of_auto_takes_the_command_line_and_warns_of_tuning(levin):
    config = {
        TOTAL: "auto", MICRO: "auto", PASSES: "auto", "gradient_clipping": "auto", "_comment": "for the trainer",
        "fp16": {"enabled": "auto", "loss_scale": 0, "hysteresis": 2}, "bf16": {"enabled": "auto"},
        "optimizer": {"type": "AdamW", "params": dict.fromkeys(["lr", "betas", "eps", "weight_decay"], "auto")},
        "scheduler": {
            "type": "WarmupDecayLR",
            "params": dict.fromkeys(["warmup_min_lr", "warmup_max_lr", "warmup_num_steps", "total_num_steps"], "auto")
            | {"last_batch_iteration": -1},
        },
        "zero_optimization": {
            "stage": 3, "overlap_comm": True, "reduce_bucket_size": "auto", "offload_optimizer": {"device": "cpu"},
            "stage3_max_live_parameters": 1e9, "zero_quantized_weights": False,
        },
        "amp": {"enabled": False, "opt_level": "O1"}, "steps_per_print": 2000, "communication_data_type": "fp32",
    }  # fmt: skip
    options = [*configured(levin, config), "--optimizer.lr=0.02", "--lr-scheduler.warmup-steps=5"]
    expected = [expected_rate("WarmupDecayLR", "log", step - 1, low=0) for step in range(12)]
    assert small.rates(levin, 12, *options) == pytest.approx(expected, rel=1e-7)
    messages = levin.run("fit", *small.MODEL, *options).stderr
    for key in ("overlap_comm", "offload_optimizer", "stage3_max_live_parameters", "steps_per_print"):
        assert messages.count(key) == 1


@pytest.mark.parametrize(
    "text",
    [
        '{\n  # "train_batch_size": 2,\n  "train_batch_size": 6, // six\n  "zero_optimization": {"stage": 1,},\n}',
        '\ufeff/* a, }\r\n */ {"_url": "a//b#c\\",}", "train_batch_size": 6/* c */, # d\r\n}\r\n# end',
        '{"optimizer": {"type": "Adam"\n"params": {"betas": [0.5\n0.6,]}}\n"train_batch_size": 6\n}\n',
        '{"train_batch_size": 6, "comms_config": {"verbose": true}, "flops_profiler_config": {"enabled": true}}',
    ],
)
def test_files_that_deepspeed_takes_are_read(levin, text):
    report = levin.json("fit", *small.MODEL, "--limit-train-batches=1", *configured(levin, text, ranks=1))
    assert report["samples"]["train"] == 6


def test_bf16_means_mixed_precision(levin):
    options = configured(levin, {"bf16": {"enabled": True}}, ranks=1)
    mixed = weights_after(levin, options[0], options[2], "--precision=bf16-mixed")
    tensors.assert_same(weights_after(levin, *options), mixed)
    assert any((tensor != mixed[name]).any() for name, tensor in weights_after(levin, options[0], options[2]).items())


def test_the_precision_option_wins_over_fp16(levin):
    options = configured(levin, {"fp16": {"enabled": True}, "bf16": {"enabled": False}}, ranks=1)
    assert "ignoring fp16.enabled, in favour of --precision=32" in levin.run("plan", *options, "--precision=32").stderr
    tensors.assert_same(weights_after(levin, *options, "--precision=32"), weights_after(levin, options[0], options[2]))


@pytest.mark.parametrize(("peak", "warning"), [(None, "0.001"), (0.01, "0.01"), (2e-5, None), ("auto", None)])
def test_a_rate_that_the_scheduler_replaces_brings_a_warning(levin, peak, warning):
    config = {
        "optimizer": {"type": "AdamW", "params": {"lr": 2e-5}},
        "scheduler": {"type": "WarmupDecayLR", "params": {"warmup_max_lr": peak} if peak else {}},
    }
    found = re.search(
        r"warmup_max_lr, (.*), replaces .*lr, 2e-05", levin.run("plan", *configured(levin, config)).stderr
    )
    assert (found and found[1]) == warning


def test_clipping_that_nobody_chose_brings_a_warning(levin):
    def warns(config, *options):
        return "clip at 1.0" in levin.run("plan", *configured(levin, config), *options).stderr

    assert warns({})
    assert not warns({}, "--gradient-clip-val=0")
    assert not warns({"gradient_clipping": 0})


def test_an_option_may_repeat_the_file_in_other_words(levin):
    config = {"optimizer": {"type": "Adam", "params": {"lr": 0.001, "betas": [0.5, 0.75]}}}
    levin.run("plan", *configured(levin, config), "--optimizer.lr=1e-3", "--optimizer.betas=0.50,0.750")


@pytest.mark.parametrize(
    ("config", "options", "words"),
    [
        ({TOTAL: 16, MICRO: 2, PASSES: 3}, [], ["train_batch_size is 16", "is 12"]),
        ({TOTAL: 7}, [], ["train_batch_size is 7"]),
        ({TOTAL: 8, MICRO: "auto"}, ["--batch-size=3"], ["train_batch_size is 8"]),
        ({TOTAL: 0}, [], [TOTAL]),
        ({MICRO: 1.5}, [], [MICRO, "whole number"]),
        ({MICRO: 4}, ["--batch-size=3"], [MICRO, "--batch-size=3"]),
        ({"fp16": {"enabled": True}}, [], ["fp16.enabled", "--precision"]),
        ({"bf16": {"enabled": True}}, ["--precision=32"], ["bf16.enabled", "bf16-mixed"]),
        ({"bf16": {"enabled": False}}, ["--precision=bf16-mixed", "--accelerator=tpu"], ["bf16.enabled"]),
        ({"bf16": True}, [], ["bf16"]),
        ({"optimizer": {"type": "OneBitAdam"}}, [], ["optimizer.type", "OneBitAdam"]),
        ({"optimizer": {"params": {"lr": 1}}}, [], ["optimizer.type is missing"]),
        ({"optimizer": {"type": "Adam", "params": {"amsgrad": True}}}, [], ["optimizer.params.amsgrad"]),
        ({"optimizer": {"type": "Adam", "params": {"bias_correction": False}}}, [], ["bias_correction"]),
        ({"optimizer": {"type": "Adam", "params": {"betas": [0.9]}}}, [], ["optimizer.params.betas"]),
        ({"optimizer": {"type": "Adam", "params": {"lr": 0.5}}}, ["--optimizer.lr=0.1"], ["params.lr", "0.5", "0.1"]),
        ({"scheduler": {"type": "OneCycle"}}, [], ["scheduler.type", "OneCycle"]),
        ({"scheduler": {"type": "WarmupLR", "params": {"warmup_type": "cubic"}}}, [], ["warmup_type", "cubic"]),
        ({"scheduler": {"type": "WarmupLR", "params": {"last_batch_iteration": 9}}}, [], ["last_batch_iteration"]),
        ({"zero_optimization": {"stage": 4}}, [], ["zero_optimization.stage"]),
        ({"zero_optimization": {"stage": 2}}, ["--strategy=deepspeed_stage_3"], ["stage is 2", "deepspeed_stage_3"]),
        ({"zero_optimization": {"zero_quantized_gradients": True}}, [], ["zero_optimization.zero_quantized_gradients"]),
        ({"communication_data_type": "fp16"}, [], ["communication_data_type"]),
        ({"curriculum_learning": {"enabled": True}}, [], ["curriculum_learning"]),
        ({"gradient_cliping": 1}, [], ["gradient_cliping"]),
        ('{"gradient_clipping": 1,\n"gradient_clipping": 2}', [], ["line 2"]),
        ('/* a\nb */ {"gradient_clipping": 1,,}', [], ["line 2"]),
        ('{"gradient_clipping": 1 2}', [], ["line 1"]),
        ("{\0}", [], ["UTF-8"]),
        ("[]", [], ["JSON object"]),
        ("", [], ["not valid JSON"]),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(levin, config, options, words):
    message = levin.refusal("fit", *configured(levin, config), *options)
    for word in ["ds_config.json", *words]:
        assert word in message
    assert not (levin.folder / "levin_logs").exists()


def test_a_missing_file_is_named(levin):
    assert "absent.json" in levin.refusal("fit", "--strategy=deepspeed", "--strategy.config=absent.json")
