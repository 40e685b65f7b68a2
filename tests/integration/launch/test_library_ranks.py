"""A program that makes several trainer calls, under each way of starting ranks."""

from pathlib import Path

import pytest
from support.ranks import CALLER, CALLER_ENV, TINY, TROUBLE, calls, free_port, trouble

DDP = [*TINY, "--strategy=ddp", "--devices=3", "--timeout=30"]


def run(levin, *words):
    made = calls(levin.run(*words, program=CALLER, env=CALLER_ENV).stdout)
    assert not any(Path(f"/proc/{call.pid}").exists() for call in made)
    return [call for call in made if call.is_rank_zero], [call for call in made if not call.is_rank_zero]


def test_the_other_ranks_join_each_call_of_each_trainer(levin):
    first, others = run(levin, *DDP, "fit", "test", "gather", "new", *DDP, "fit")
    assert [(call.deed, call.status, call.world_size) for call in first] == [
        (deed, 0, 3) for deed in ("fit", "test", "gather", "fit")
    ]
    assert [call.status for call in others] == [0] * 8
    assert len({call.pid for call in others}) == 2
    assert first[0].loss == first[1].loss == first[3].loss > 0


def test_forking_works_twice_after_training_with_threads(levin):
    options = ["--model.hidden=256", "--max-steps=2", "--global-batch-size=128", "--threads=2", "--optimizer=sgd"]
    spawn = ["new", *options, "--strategy=ddp_spawn", "--devices=2", "--timeout=30", "fit"]
    first, others = run(levin, *options, "fit", *spawn, *spawn)
    assert [(call.status, call.world_size) for call in first] == [(0, 1), (0, 2), (0, 2)]
    assert first[1].loss == first[2].loss == pytest.approx(first[0].loss, rel=1e-5)
    assert not others


def test_ranks_outlive_the_thread_that_started_them_and_a_change_of_folder(levin):
    (levin.folder / "sub").mkdir()
    first, others = run(levin, *DDP, "chdir", "thread", "test")
    assert [call.status for call in first + others] == [0] * 6


def test_a_rank_that_has_left_the_program_is_an_error(levin):
    first, _ = run(levin, *DDP, "--devices=2", "fit", "desert", "fit", "fit")
    assert first[0].status == 0
    assert "rank 1 exited with status 0" in first[1].message
    assert "rank 1 was lost" in first[2].message


@pytest.mark.parametrize(
    "fault", [["--model.hidden=100000000000"], [*TROUBLE, *trouble(1, "fail"), "--trouble.step=0"]]
)
def test_a_failed_call_leaves_the_ranks_in_step_for_the_next(levin, fault):
    first, others = run(levin, *DDP, *fault, "fit", "new", *DDP, "fit", "new", *DDP, "fit")
    assert [call.status == 0 for call in first] == [False, True, True]
    assert sorted(call.status == 0 for call in others) == [False] * 2 + [True] * 4


def test_the_rank_count_cannot_change_between_calls(levin):
    first, _ = run(levin, *DDP, "--devices=2", "fit", "--devices=3", "fit")
    assert "already runs as 2 ranks" in first[1].message


def test_a_launchers_tasks_meet_anew_for_each_call(levin):
    job = CALLER_ENV | {"WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    words = [*TINY, "--timeout=30", "fit", *["gather"] * 10, "test"]
    tasks = [levin.start(*words, program=CALLER, env=job | {"RANK": rank}) for rank in range(2)]
    for task in tasks:
        assert [(call.status, call.world_size) for call in calls(levin.finish(task).stdout)] == [(0, 2)] * 12
