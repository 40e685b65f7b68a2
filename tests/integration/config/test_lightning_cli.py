"""LightningCLI's files, read by --config. JSON is YAML, so most are written as dictionaries."""

import contextlib
import io
import json
import random

import pytest
from support import small

CALLBACKS = "lightning.pytorch.callbacks."


def made(path, **arguments):
    return {"class_path": path, "init_args": arguments}


def write(levin, *documents):
    texts = [text if isinstance(text, str) else json.dumps(text) for text in documents]
    (levin.folder / "config.yaml").write_text("\n---\n".join(texts))
    return "--config=config.yaml"


def options(levin, *words):
    lines = levin.run("fit", *words, "--print-config").stdout.splitlines()
    return {name: value.strip("'") for name, value in (line.split(": ", 1) for line in lines)}


def lightning(**trainer):
    return {"seed_everything": True, "trainer": {"max_epochs": 2} | trainer}


def refused(levin, *words):
    """The settings that the message lists."""
    return [line.strip() for line in levin.refusal("fit", *words).splitlines() if line.startswith("  ")]


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ({"seed_everything": 1, "trainer": {"max_epochs": 2}}, "--seed=1"),
        (
            lightning(
                max_steps=-1, min_epochs=None, precision="32-true", overfit_batches=0.0, inference_mode=True,
                use_distributed_sampler=True, barebones=False, num_sanity_val_steps=2, devices="auto", plugins=None,
            ),
            "--precision=32",
        ),
        (
            lightning(callbacks=[made(CALLBACKS + "EarlyStopping", monitor="val_acc", patience=2, verbose=True)]),
            "--callbacks=early_stopping --early-stopping.monitor=val_acc --early-stopping.patience=2 "
            "--early-stopping.mode=min",
        ),
        (
            lightning(callbacks=["LearningRateMonitor", "throughput", made("ModelCheckpoint", dirpath=None)]),
            "--callbacks=lr_monitor,throughput,model_checkpoint --model-checkpoint.mode=min "
            "--model-checkpoint.save-top-k=1",
        ),
        (lightning(callbacks=["LearningRateMonitor"], profiler="simple"), "--callbacks=lr_monitor,profiler"),
        (
            lightning(
                default_root_dir="root",
                logger=[
                    made("pytorch_lightning.loggers.TensorBoardLogger", save_dir="logs", name="wide", prefix=""),
                    made("CSVLogger", save_dir="logs", name="lightning_logs"),
                ],
            ),
            "--logger=tensorboard,csv --default-root-dir=logs --name=wide",
        ),
        (
            lightning(
                strategy=made("DDPStrategy", start_method="spawn", timeout="0:30:00")
                | {"dict_kwargs": {"find_unused_parameters": True}}
            ),
            "--strategy=ddp_spawn --timeout=0:30:00",
        ),
        (
            lightning(callbacks=made("EMAWeightAveraging", decay=0.9, use_buffers=False)),
            "--callbacks=ema --ema.decay=0.9",
        ),
        (lightning(strategy=made("DeepSpeedStrategy", stage=3)), "--strategy=deepspeed_stage_3"),
        (
            lightning() | {"optimizer": made("torch.optim.Adam", lr=0.5, betas=[0.8, 0.9], amsgrad=False)},
            "--optimizer=adam --optimizer.lr=0.5 --optimizer.betas=0.8,0.9",
        ),
        (
            lightning() | {"optimizer": made("Adam", decoupled_weight_decay=True)},
            "--optimizer=adamw --optimizer.weight-decay=0",
        ),
        (
            lightning(accumulate_grad_batches=4, limit_train_batches=20, val_check_interval=8, limit_val_batches=0.5),
            "--accumulate-grad-batches=4 --limit-train-batches=5 --val-check-interval=2 --limit-val-batches=0.5",
        ),
        (lightning(max_time={"hours": 1, "minutes": 0.5}), "--max-time=3630"),
        (lightning(callbacks=[made("Timer", duration={"weeks": 1, "days": 1})]), "--max-time=691200"),
        (lightning(strategy="ddp", accelerator="cpu", devices="auto"), "--strategy=ddp --accelerator=cpu --devices=1"),
        (lightning(strategy="ddp", accelerator="cpu", devices=3), "--strategy=ddp --accelerator=cpu --devices=3"),
        ({"fit": lightning() | {"data": {"batch_size": 5, "samples": 9}}}, "--batch-size=5 --data.samples=9"),
    ],
)  # fmt: skip
def test_a_file_means_what_these_options_do(levin, file, words):
    assert options(levin, write(levin, file)) == options(levin, "--max-epochs=2", *words.split())


def test_a_duration_with_an_unknown_unit_or_no_number_is_refused(levin):
    found = refused(levin, write(levin, lightning(max_time={"days": 1, "hour": 1, "minutes": "few"})))
    assert [line.partition(" (")[0] for line in found] == ["max_time.hour: 1", "max_time.minutes: few"]


def test_levins_own_file_still_counts_steps(levin):
    file = write(levin, {"trainer": {"accumulate_grad_batches": 4, "val_check_interval": 6, "max_steps": -1}})
    assert options(levin, file).items() >= {("val-check-interval", "6"), ("max-steps", "-1")}


def test_without_a_limit_a_run_has_lightnings_thousand_epochs(levin):
    file = write(levin, lightning(max_epochs=None, max_steps=-1))
    assert options(levin, file)["max-epochs"] == "1000"
    assert "max-epochs" not in options(levin, file, "--max-steps=5")


def test_a_null_lets_the_validation_interval_count_across_epochs(levin):
    text = "trainer:\n  max_epochs: 3\n  val_check_interval: 3\n  check_val_every_n_epoch: null\n"
    report = levin.json("fit", write(levin, text), *small.RUN)
    assert list(small.column(levin, report, "val_loss")) == [3, 6, 9, 12]


def test_lightnings_names_for_strategies_work_on_the_command_line(levin):
    for theirs, ours in [("ddp_find_unused_parameters_true", "ddp"), ("ddp_notebook", "ddp_spawn")]:
        assert levin.json("plan", f"--strategy={theirs}", *small.MODEL)["strategy"] == ours


def test_everything_that_cannot_be_honoured_is_in_one_message(levin):
    file = lightning(
        precision="16-mixed",
        sync_batchnorm=True,
        strategy="fsdp_cpu_offload",
        accumulate_grad_batches=4,
        val_check_interval=6,
        max_epoch=3,
        logger=[made("CSVLogger", save_dir="a"), made("TensorBoardLogger", save_dir="b")],
        callbacks=[
            made(CALLBACKS + "StochasticWeightAveraging", swa_lrs=0.1),
            made("mine.EarlyStopping", monitor="val_loss"),
            made(CALLBACKS + "ModelCheckpoint", dirpath="best"),
            made(CALLBACKS + "ModelCheckpoint"),
        ],
    ) | {"model": made("mine.Net", width=3), "optimizer": made("torch.optim.SGD", dampening=0.5)}
    assert sorted(refused(levin, write(levin, file))) == [
        "ModelCheckpoint.dirpath: best",
        "SGD.dampening: 0.5 (only 0)",
        "TensorBoardLogger.save_dir: b (already set to a)",
        "callbacks: ModelCheckpoint (a run takes only one)",
        "callbacks: lightning.pytorch.callbacks.StochasticWeightAveraging",
        "callbacks: mine.EarlyStopping",
        "model: mine.Net (give --model, such as an exported .pt2 file)",
        "precision: 16-mixed (only 32, 32-true, bf16, bf16-mixed, tf32)",
        "strategy: fsdp_cpu_offload",
        "sync_batchnorm: true (only false)",
        "unknown option --max-epoch. Did you mean --max-epochs?",
        "val_check_interval: 6 (no multiple of accumulate_grad_batches)",
    ]
    assert not list(levin.folder.glob("*/levin_logs"))


def test_another_error_does_not_hide_the_list(levin):
    message = levin.refusal("fit", write(levin, lightning(sync_batchnorm=True, accelerator="abacus")))
    assert message.count("sync_batchnorm: true") == 1 and "'abacus'" in message


def test_a_default_that_levin_lacks_is_refused_like_a_given_value(levin):
    file = write(levin, lightning(callbacks=["EMAWeightAveraging"]))
    assert refused(levin, file) == ["EMAWeightAveraging.use_buffers: its default (only false)"]


def test_a_list_too_long_for_the_message_says_how_much_is_missing(levin):
    lines = refused(levin, write(levin, lightning(callbacks=[f"mine.Callback{i}" for i in range(100)])))
    assert lines[-1] == f"and {100 - len(lines) + 1} more"


def test_the_command_line_replaces_what_cannot_be_honoured(levin):
    file = lightning(precision=16, logger=made("WandbLogger", project="p"), accumulate_grad_batches=3)
    file["trainer"]["limit_train_batches"] = 8
    file["model"] = made("mine.Net", hidden=[3])
    words = ["--precision=32", "--logger=csv", "--model=mlp", "--accumulate-grad-batches=2"]
    assert options(levin, write(levin, file), *words) == options(
        levin, *words, "--max-epochs=2", "--limit-train-batches=4", "--model.hidden=3,"
    )


def test_a_later_document_replaces_a_list_or_a_class_whole(levin):
    first = lightning(callbacks=[made("EarlyStopping", patience=1), made("ModelCheckpoint")])
    first["optimizer"] = made("Adam", eps=0.1)
    second = {"trainer": {"callbacks": [made("LearningRateMonitor")]}, "optimizer": "sgd"}
    expected = options(levin, "--max-epochs=2", "--callbacks=lr_monitor", "--optimizer=sgd")
    assert options(levin, write(levin, first, second)) == expected


def test_a_run_from_such_a_file_is_repeated_by_its_hparams(levin):
    file = lightning(accumulate_grad_batches=2, limit_train_batches=6, callbacks=["LearningRateMonitor"])
    file |= {"seed_everything": 3, "optimizer": made("SGD", lr=0.25), "data": {"batch_size": 4}}
    first = levin.json("fit", write(levin, file), *small.MODEL, "--log-every-n-steps=1")
    again = levin.json("fit", f"--config={first['run_dir']}/hparams.yaml")
    assert small.column(levin, first, "lr") == dict.fromkeys(range(1, 7), 0.25)
    assert levin.losses(again) == levin.losses(first)


def test_no_argument_is_passed_over_in_silence(levin):
    """An argument that no class has is named, wherever it stands among those that are known."""
    draw = random.Random(0)
    places = {"callbacks": ["EarlyStopping", "ModelCheckpoint", "Timer"], "logger": ["CSVLogger", "TensorBoardLogger"]}
    for _ in range(10):
        trainer, expected = {}, []
        for section, names in places.items():
            trainer[section] = []
            for name in draw.sample(names, draw.randint(1, len(names))):
                value, group = draw.choice([0, "x", False]), draw.choice(["init_args", "dict_kwargs"])
                trainer[section].append({"class_path": name, group: {"absent": None, "odd_one": value}})
                expected.append(f"{name}.odd_one: {str(value).lower()}")
        assert refused(levin, write(levin, lightning(**trainer))) == expected


def printed_by_lightning(*words):
    from pytorch_lightning.cli import LightningCLI
    from pytorch_lightning.demos.boring_classes import BoringModel

    with contextlib.redirect_stdout(io.StringIO()) as text, pytest.raises(SystemExit) as exit:
        LightningCLI(BoringModel, args=["fit", *words, "--print_config"])
    assert exit.value.code == 0
    return text.getvalue()


@pytest.mark.peers
@pytest.mark.filterwarnings("ignore:LightningCLI's args parameter")
@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("", {"max-epochs": "1000", "seed": "0"}),
        (
            "--trainer.callbacks+=ModelCheckpoint --trainer.callbacks+=EarlyStopping "
            "--trainer.callbacks.monitor=val_acc --trainer.callbacks+=LearningRateMonitor "
            "--trainer.callbacks+=TQDMProgressBar "
            "--trainer.callbacks+=ModelSummary --trainer.logger+=TensorBoardLogger "
            "--trainer.logger.save_dir=logs --trainer.logger+=CSVLogger --trainer.logger.save_dir=logs "
            "--trainer.strategy=FSDPStrategy --trainer.profiler=SimpleProfiler --optimizer=AdamW",
            {
                "callbacks": "model_checkpoint,early_stopping,lr_monitor,model_summary,profiler",
                "logger": "tensorboard,csv",
                "strategy": "ddp_fully_sharded",
                "optimizer.weight-decay": "0.01",
            },
        ),
        (
            "--trainer.strategy=DDPStrategy --trainer.strategy.timeout=0:10:00 --trainer.plugins=SLURMEnvironment "
            "--optimizer=Adam",
            {"strategy": "ddp", "timeout": "0:10:00", "environment": "slurm", "optimizer": "adam"},
        ),
        (
            "--trainer.strategy=DeepSpeedStrategy --trainer.strategy.stage=1 --optimizer=SGD "
            "--trainer.logger=MLFlowLogger",
            {"strategy": "deepspeed_stage_1", "optimizer": "sgd", "mlflow.experiment": "lightning_logs"},
        ),
    ],
    ids=["defaults", "callbacks", "ddp", "deepspeed"],
)
def test_what_lightning_prints_loads(levin, theirs, ours):
    assert options(levin, write(levin, printed_by_lightning(*theirs.split()))).items() >= ours.items()


SCHEDULERS = {
    "StepLR": {"step_size": 2},
    "MultiStepLR": {"milestones": [1, 4], "gamma": 0.5},
    "ExponentialLR": {"gamma": 0.8},
    "CosineAnnealingLR": {"T_max": 5, "eta_min": 0.1},
    "CosineAnnealingWarmRestarts": {"T_0": 3},
    "LinearLR": {},
    "OneCycleLR": {"max_lr": 0.5, "total_steps": 9},
    "ReduceLROnPlateau": {"patience": 0, "factor": 0.5},
}


@pytest.mark.peers
@pytest.mark.filterwarnings("ignore:LightningCLI's args parameter")
@pytest.mark.parametrize("name", SCHEDULERS)
def test_a_scheduler_gives_pytorchs_rate_in_each_epoch(levin, name):
    import torch

    arguments, is_plateau = SCHEDULERS[name], name == "ReduceLROnPlateau"
    words = ["--optimizer=SGD", "--optimizer.lr=1.5", "--trainer.max_epochs=8", f"--lr_scheduler={name}"]
    words += [f"--lr_scheduler.{key}={value}" for key, value in arguments.items()]
    words += ["--lr_scheduler.monitor=val_acc"] if is_plateau else []
    report = levin.json("fit", write(levin, printed_by_lightning(*words)), *small.RUN, "--callbacks=lr_monitor")

    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1.5)
    scheduler, expected = getattr(torch.optim.lr_scheduler, name)(optimizer, **arguments), []
    for accuracy in small.column(levin, report, "val_acc").values():
        expected += [optimizer.param_groups[0]["lr"]] * small.STEPS_PER_EPOCH
        optimizer.step()
        scheduler.step(*[accuracy] * is_plateau)
    assert len(set(expected)) > 1
    assert list(small.column(levin, report, "lr").values()) == pytest.approx(expected, rel=1e-7)
