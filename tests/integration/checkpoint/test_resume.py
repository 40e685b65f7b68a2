"""A resumed run is the unbroken run."""

import random
import signal
import time

import numpy as np
import pytest
from support import tensors
from support.command import SOURCE, wait_until
from support.runs import MEDDLER, QUIET, SMALL, STEPS_PER_EPOCH, meddle, ranks, state

LENGTH = ["--max-epochs=3", "--log-every-n-steps=2", "--val-check-interval=3", *QUIET]


def unbroken(levin, *options):
    return levin.json("fit", *SMALL, *LENGTH, *options, "--default-root-dir=unbroken")


def assert_same_run(levin, resumed, whole):
    tensors.assert_same(state(levin, resumed), state(levin, whole))
    assert levin.rows(resumed) == levin.rows(whole)
    for key in ("global_step", "metrics", "samples"):
        assert resumed[key] == whole[key]


@pytest.mark.parametrize(
    ("layout", "rank", "number"),
    [
        (ranks(1), 0, signal.SIGINT),
        (ranks(2), 1, signal.SIGTERM),
        (ranks(3, "ddp_spawn"), 2, signal.SIGUSR1),
        (ranks(2, "fsdp"), 0, signal.SIGUSR1),
    ],
)
def test_a_signal_to_one_rank_saves_mid_epoch_and_the_resume_is_bit_identical(levin, layout, rank, number):
    logs = [*layout, *meddle(log=True)]
    stopped = levin.json("fit", *SMALL, *LENGTH, *logs, *meddle(step=11, rank=rank, signal=number), status=128 + number)
    assert stopped["global_step"] == 11
    # The checkpoint supplies the mathematics, the cosine's length included.
    resumed = levin.json("fit", "--ckpt-path=last", *LENGTH, *logs, "--num-workers=2")
    assert resumed["run_dir"] == stopped["run_dir"]
    assert_same_run(levin, resumed, unbroken(levin, *logs))


@pytest.mark.parametrize("in_pass", [False, True])
def test_a_validation_that_a_signal_cuts_short_is_made_up_for(levin, in_pass):
    options = [*SMALL, "--max-epochs=2", "--global-batch-size=4", "--limit-train-batches=5", *ranks(2), *QUIET]
    stop = meddle(step=5, rank=1, signal=signal.SIGTERM, in_pass=in_pass)
    assert levin.json("fit", *options, *stop, status=143)["metrics"]["val_loss"] is None
    resumed = levin.json("fit", *options, "--ckpt-path=last")
    assert_same_run(levin, resumed, levin.json("fit", *options, "--default-root-dir=unbroken"))


def test_a_run_stopped_at_every_step_in_turn_equals_the_unbroken_one(levin):
    total = "--lr-scheduler.total-steps=21"
    for steps in range(3 * STEPS_PER_EPOCH + 1):
        report = levin.json("fit", *SMALL, *LENGTH, total, "--ckpt-path=last", f"--max-steps={steps}")
        assert report["global_step"] == steps
    whole = unbroken(levin, total)
    assert_same_run(levin, report, whole)
    assert_same_run(levin, levin.json("fit", "--ckpt-path=last", *LENGTH), whole)


def test_resuming_from_a_file_leaves_its_run_alone_and_carries_the_log_on(levin):
    total = "--lr-scheduler.total-steps=21"
    first = levin.json("fit", *SMALL, *LENGTH, total, "--max-steps=9")
    before = (levin.folder / first["checkpoint"]).read_bytes(), levin.rows(first)
    resumed = levin.json("fit", f"--ckpt-path={first['checkpoint']}", *LENGTH)
    assert resumed["run_dir"] == "levin_logs/version_1"
    assert before == ((levin.folder / first["checkpoint"]).read_bytes(), levin.rows(first))
    assert_same_run(levin, resumed, unbroken(levin, total))


def test_accumulation_survives_a_resume_that_does_not_repeat_it(levin):
    options = [*SMALL, *LENGTH, "--lr-scheduler.total-steps=21", "--accumulate-grad-batches=3"]
    levin.run("fit", *options, "--max-steps=4")
    resumed = levin.json("fit", "--ckpt-path=last", *LENGTH)
    assert_same_run(levin, resumed, levin.json("fit", *options, "--default-root-dir=unbroken"))


@pytest.mark.parametrize(("before", "after"), [(2, 3), (3, 1), (1, 5)])
def test_resumed_on_another_number_of_ranks_it_ends_within_rounding(levin, before, after):
    sgd = ["--optimizer=sgd", "--optimizer.lr=0.05", "--optimizer.momentum=0.9", "--lr-scheduler.total-steps=21"]
    levin.run("fit", *SMALL, *LENGTH, *sgd, *ranks(before), "--max-steps=10")
    resumed = levin.json("fit", "--ckpt-path=last", *LENGTH, *ranks(after), "--batch-size=4")
    assert resumed["global_step"] == 21
    tensors.assert_same(state(levin, resumed), state(levin, unbroken(levin, *sgd)), 1e-5)


def test_after_a_hundred_kills_last_finishes_with_the_same_weights(levin):
    """Each kill lands at a random moment of a run that saves at every step; each run is finished."""
    chance = random.Random(3)
    options = [*SMALL, "--max-epochs=12", "--log-every-n-steps=1", "--model-checkpoint.every-n-train-steps=1"]
    options += ["--ckpt-path=last", *ranks(2), *QUIET]
    start = time.monotonic()
    whole = levin.json("fit", *options, "--default-root-dir=unbroken")
    duration = time.monotonic() - start
    kills = runs = 0
    while kills < 100:
        runs += 1
        root = f"--default-root-dir=run{runs}"
        for _ in range(10):
            process = levin.start("fit", *options, root)
            time.sleep(chance.uniform(0, duration / 3))
            process.kill()
            status = levin.finish(process, status=None).returncode
            assert status in (0, -signal.SIGKILL)
            if status == 0:
                duration *= 0.8
                break
            kills += 1
        resumed = levin.json("fit", *options, root)
        assert_same_run(levin, resumed, whole)
        folder = levin.folder / resumed["run_dir"]
        assert sorted(path.name for path in (folder / "checkpoints").iterdir()) == [
            "last.safetensors",
            "previous.safetensors",
        ]
        assert not list(folder.glob("*.tmp"))


def test_last_skips_a_damaged_checkpoint_loudly_and_keeps_it(levin):
    total = "--lr-scheduler.total-steps=21"
    first = levin.json("fit", *SMALL, *LENGTH, total, "--max-steps=10")
    last = levin.folder / first["checkpoint"]
    last.write_bytes(last.read_bytes()[:-5])
    messages = levin.run("fit", "--ckpt-path=last", *LENGTH).stderr
    assert "warning" in messages and "last.safetensors" in messages and "previous.safetensors at step 7" in messages
    assert last.with_name("last.safetensors.damaged").exists()
    assert_same_run(levin, levin.json("fit", "--ckpt-path=last", *LENGTH), unbroken(levin, total))


def test_last_does_not_start_anew_when_every_checkpoint_is_damaged(levin):
    report = levin.json("fit", *SMALL, *QUIET, "--max-epochs=2")
    for path in (levin.folder / report["checkpoint"]).parent.iterdir():
        path.write_bytes(path.read_bytes()[:100])
    assert "previous.safetensors" in levin.refusal("fit", "--ckpt-path=last")


def test_two_runs_cannot_continue_one_folder(levin):
    options = [*SMALL, *QUIET, "--max-epochs=-1", "--lr-scheduler=constant", "--ckpt-path=last"]
    first = levin.start("fit", *options)
    wait_until((levin.folder / "levin_logs/version_0/checkpoints/previous.safetensors").exists)
    assert "another run is writing to levin_logs/version_0" in levin.refusal("fit", *options)
    first.terminate()
    levin.finish(first, status=143)


def test_a_changed_option_is_taken_with_a_warning(levin):
    levin.run("fit", *SMALL, *QUIET, "--max-steps=2")
    result = levin.run("fit", "--ckpt-path=last", "--optimizer.lr=0.5", "--seed=5", "--max-steps=3", *QUIET)
    assert "--optimizer.lr=0.5 replaces the checkpoint's 0.001" in result.stderr
    assert "--seed" not in result.stderr


def test_other_data_is_refused_in_the_middle_of_an_epoch(levin):
    levin.run("fit", *SMALL, *QUIET, "--max-steps=2")
    assert "103 samples then, 104 now" in levin.refusal("fit", "--ckpt-path=last", "--data.samples=104")


def test_a_plugin_on_one_rank_can_stop_or_save_the_run(levin):
    report = levin.json("fit", *SMALL, *QUIET, *ranks(3), *meddle(step=4, rank=2, request=1))
    assert report["global_step"] == 4
    report = levin.json("fit", *SMALL, *QUIET, *ranks(3), *meddle(step=4, rank=1, request=2))
    previous = (levin.folder / report["checkpoint"]).with_name("previous.safetensors")
    assert levin.json("validate", f"--ckpt-path={previous}", MEDDLER)["global_step"] == 4


def test_a_checkpoint_of_format_1_resumes_as_the_version_that_wrote_it_did(levin):
    """docs/internals/development.md says how these fixtures were made. They are never made again."""
    fixtures = SOURCE / "tests" / "compat" / "format-1"
    report = levin.json("fit", f"--ckpt-path={fixtures / 'format-1-step-10.safetensors'}", *LENGTH)
    expected = tensors.load(fixtures / "format-1-step-21.safetensors")
    assert report["global_step"] == 21
    assert any(name.startswith("optimizer.") and np.any(tensor) for name, tensor in expected.items())
    tensors.assert_same(state(levin, report), expected, 1e-5)
