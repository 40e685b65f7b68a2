"""What each strategy's name comes to, with and without each launcher."""

import pytest

RENDEZVOUS = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29500}
# Each makes this process the first of two tasks.
LAUNCHERS = {
    "slurm": {
        "SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "SLURM_NTASKS": 2, "SLURM_PROCID": 0, "SLURM_LOCALID": 0,
        "SLURM_NODEID": 0, "SLURM_NNODES": 1, "SLURM_TASKS_PER_NODE": 2, "SLURM_NODELIST": "localhost",
    },
    "torchelastic": {
        **RENDEZVOUS, "TORCHELASTIC_RUN_ID": "run", "RANK": 0, "WORLD_SIZE": 2, "GROUP_RANK": 0, "LOCAL_RANK": 0,
        "LOCAL_WORLD_SIZE": 2,
    },
    "mpi": {
        "OMPI_COMM_WORLD_SIZE": 2, "OMPI_COMM_WORLD_RANK": 0, "OMPI_COMM_WORLD_LOCAL_SIZE": 2,
        "OMPI_COMM_WORLD_LOCAL_RANK": 0,
    },
    "horovod": {
        "HOROVOD_RANK": 0, "HOROVOD_SIZE": 2, "HOROVOD_LOCAL_RANK": 0, "HOROVOD_LOCAL_SIZE": 2, "HOROVOD_CROSS_RANK": 0,
        "HOROVOD_CROSS_SIZE": 1, "HOROVOD_GLOO_RENDEZVOUS_ADDR": "127.0.0.1", "HOROVOD_GLOO_RENDEZVOUS_PORT": 29500,
    },
    "kubeflow": {**RENDEZVOUS, "KUBERNETES_PORT": "tcp://127.0.0.1:443", "RANK": 0, "WORLD_SIZE": 2},
    "lsf": {
        "LSB_JOBID": 7, "LSB_DJOB_RANKFILE": "ranks.txt", "JSM_NAMESPACE_RANK": 0, "JSM_NAMESPACE_LOCAL_RANK": 0,
        "JSM_NAMESPACE_SIZE": 2,
    },
}  # fmt: skip

UNCHANGING = ["ddp", "ddp_sharded", "ddp_fully_sharded", "dp", "horovod", "deepspeed"]
UNCHANGING += [f"deepspeed_stage_{stage}" for stage in (1, 2, 3)]
# The name given: what it comes to, and with how many ranks, alone and under a launcher.
TABLE = {
    **{name: ((name, 2), (name, 2)) for name in UNCHANGING},
    "auto": (("single_device", 1), ("ddp", 2)),
    "single_device": (("single_device", 1), ("single_device", 1)),
    "ddp_spawn": (("ddp_spawn", 2), ("ddp", 2)),
    "ddp_sharded_spawn": (("ddp_sharded_spawn", 2), ("ddp_sharded", 2)),
    "ddp_ray": (("ddp_ray", 2), ("ddp_ray", 2)),
    "fsdp": (("ddp_fully_sharded", 2), ("ddp_fully_sharded", 2)),
    "tpu_spawn": (("tpu_spawn", 2), ("tpu_spawn", 2)),
    "single_tpu": (("single_tpu", 1), ("single_tpu", 1)),
    "ipu": (("ipu", 2), ("ipu", 2)),
}
STUBS = {"tpu_spawn": "tpu", "single_tpu": "tpu", "ipu": "ipu"}


def test_the_table_covers_every_strategy(levin):
    built = {plugin["name"] for plugin in levin.json("plugins") if plugin["kind"] == "strategy"}
    assert built == TABLE.keys() - {"fsdp"} | {"ddp2"}


@pytest.mark.parametrize("launcher", ["local", *LAUNCHERS])
@pytest.mark.usefixtures("needs_gloo")
def test_each_name_comes_to_its_strategy(levin, launcher):
    (levin.folder / "ranks.txt").write_text("batch\nlocalhost\nlocalhost\n")
    environment = {"CUDA_VISIBLE_DEVICES": "", **LAUNCHERS.get(launcher, {})}
    expected = {name: outcomes[launcher != "local"] for name, outcomes in TABLE.items()}
    if launcher == "horovod":
        expected["auto"] = ("horovod", 2)
    plans = {name: levin.json("plan", f"--strategy={name}", env=environment) for name in TABLE}
    assert {name: (plan["strategy"], plan["world_size"]) for name, plan in plans.items()} == expected
    assert {name: plan["accelerator"] for name, plan in plans.items()} == dict.fromkeys(TABLE, "cpu") | STUBS
    assert plans["ddp"]["environment"] == launcher
    refusal = levin.refusal("plan", "--strategy=ddp2", env=environment)
    assert "The DDP2 strategy is no longer supported." in refusal and "--strategy=ddp." in refusal


@pytest.mark.parametrize(
    ("options", "strategy"),
    [
        (["--devices=1"], "single_device"),
        (["--devices=3"], "ddp"),
        (["--accelerator=tpu", "--devices=8"], "tpu_spawn"),
        (["--accelerator=tpu", "--devices=1"], "single_tpu"),
        (["--accelerator=ipu", "--devices=4"], "ipu"),
    ],
)
def test_auto_goes_by_devices_and_accelerator(levin, options, strategy):
    assert levin.json("plan", *options)["strategy"] == strategy


@pytest.mark.parametrize(
    "options",
    [*([f"--strategy={name}"] for name in STUBS), ["--accelerator=tpu"], ["--accelerator=ipu", "--strategy=ddp"]],
    ids=" ".join,
)
def test_stubs_refuse_to_train_and_leave_nothing(levin, options):
    assert "back end" in levin.refusal("fit", *options)
    assert not (levin.folder / "levin_logs").exists()


def test_stubs_are_listed_as_such(levin):
    lines = levin.run("plugins").stdout.splitlines()
    listed = [head.split()[:2] for head, summary in zip(lines, lines[1:]) if summary.strip().startswith("Stub:")]
    expected = [["strategy", name] for name in STUBS] + [["accelerator", name] for name in ("tpu", "ipu")]
    assert sorted(listed) == sorted(expected)
