"""Every strategy that trains gives PyTorch's result, and can continue any other's run."""

import shutil

import pytest
from support import small, tensors
from support.command import PLUGINS
from support.parity import Case, assert_parity

LAUNCHED = ["ddp", "ddp_sharded", "ddp_fully_sharded", "deepspeed", *(f"deepspeed_stage_{n}" for n in (1, 2, 3))]
PARALLEL = [*LAUNCHED, "ddp_spawn", "ddp_sharded_spawn", "dp"]
STAGES = ["ddp", "deepspeed_stage_1", "ddp_sharded", "ddp_fully_sharded"]
# Each model meets both rank counts, and between them every recipe.
CASES = [("mlp", "sgd", 2), ("mlp", "clipped", 3), ("gpt", "adamw", 2), ("gpt", "sgd", 3)]
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": 1,
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1,
    "OMPI_MCA_rmaps_base_oversubscribe": 1,
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}


@pytest.fixture(params=["shm", "gloo"])
def collective(request, require):
    require((PLUGINS / f"collective_{request.param}.so").exists(), f"the {request.param} collective was not built")
    return request.param


def layout(strategy, ranks):
    return [f"--strategy={strategy}", f"--devices={ranks}"]


@pytest.mark.parametrize(("model", "recipe", "ranks"), CASES)
@pytest.mark.parametrize("strategy", PARALLEL)
def test_every_strategy_matches_the_reference(levin, strategy, collective, model, recipe, ranks):
    report = assert_parity(levin, model, recipe, *layout(strategy, ranks), f"--collective={collective}")
    assert (report["strategy"], report["collective"], report["world_size"]) == (strategy, collective, ranks)


@pytest.mark.cluster
@pytest.mark.parametrize(("model", "recipe", "ranks"), CASES)
@pytest.mark.parametrize("strategy", LAUNCHED)
def test_every_strategy_matches_the_reference_over_mpi(levin, require, strategy, model, recipe, ranks):
    require(shutil.which("mpirun") and (PLUGINS / "collective_mpi.so").exists(), "needs Open MPI")
    options = [f"--strategy={strategy}", "--collective=mpi"]
    report = assert_parity(levin, model, recipe, *options, prefix=["mpirun", "-n", ranks], env=OPEN_MPI)
    assert (report["strategy"], report["collective"], report["world_size"]) == (strategy, "mpi", ranks)


@pytest.mark.parametrize("recipe", ["sgd", "clipped", "adamw"])
@pytest.mark.parametrize("model", ["mlp", "gpt"])
def test_one_device_matches_the_reference(levin, model, recipe):
    assert assert_parity(levin, model, recipe, "--strategy=single_device")["world_size"] == 1


@pytest.mark.parametrize("recipe", ["sgd", "clipped"])
@pytest.mark.parametrize("passes", [1, 3])
@pytest.mark.parametrize("ranks", [1, 2, 3, 5])
@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn"])
def test_ranks_and_accumulation_do_not_change_the_result(levin, strategy, ranks, passes, recipe):
    assert_parity(levin, "mlp", recipe, *layout(strategy, ranks), f"--accumulate-grad-batches={passes}")


@pytest.mark.parametrize("strategy", STAGES)
def test_tied_weights_accumulate_and_clip_with_a_bucket_per_unit(levin, strategy, collective):
    options = ["--accumulate-grad-batches=2", "--strategy.bucket-cap-mb=0", f"--collective={collective}"]
    assert_parity(levin, "gpt", "clipped", *layout(strategy, 3), *options)


@pytest.mark.parametrize("strategy", STAGES)
def test_frozen_parameters_stay_and_the_rest_trains_as_on_one_device(levin, strategy):
    case = Case(levin.folder, "gpt", "clipped")
    options = [*case.arguments, "--freeze=wte.*,h.1.*,h.0.ln_1.*"]
    alone = tensors.weights(levin.folder / levin.json("fit", *options)["checkpoint"])
    shared = tensors.weights(levin.folder / levin.json("fit", *options, *layout(strategy, 3))["checkpoint"])
    tensors.assert_same(shared, alone, 1e-5)
    moved = {name for name, tensor in shared.items() if (tensor != case.initial[name]).any()}
    assert moved == {name for name in shared if not name.startswith(("wte.", "h.1.", "h.0.ln_1."))}


@pytest.mark.parametrize("strategy", [*STAGES, "dp"])
def test_evaluation_gives_the_metrics_of_one_device(levin, strategy):
    options = [*small.RUN, "--data.val-samples=21", "--data.test-samples=2", "--optimizer=sgd"]
    alone = levin.json("fit", *options)
    fitted = levin.json("fit", *options, *layout(strategy, 3))
    tested = levin.json("test", f"--ckpt-path={alone['checkpoint']}", *layout(strategy, 3))
    assert fitted["samples"] == alone["samples"]
    assert fitted["metrics"] == pytest.approx(alone["metrics"], rel=1e-5)
    assert tested["metrics"]["test_loss"] == pytest.approx(alone["metrics"]["test_loss"], rel=1e-5)


@pytest.mark.parametrize("recipe", ["sgd", "adamw"])
@pytest.mark.parametrize("other", [("ddp", 2), ("single_device", 1)], ids=lambda other: other[0])
@pytest.mark.parametrize("order", [1, -1], ids=["from_sharded", "to_sharded"])
def test_checkpoints_move_between_strategies_and_rank_counts(levin, recipe, other, order):
    first, second = [("ddp_fully_sharded", 3), other][::order]
    case = Case(levin.folder, "gpt", recipe)
    assert levin.json("fit", *case.arguments, *layout(*first), "--max-steps=4")["global_step"] == 4
    report = levin.json("fit", "--ckpt-path=last", "--max-epochs=2", "--log-every-n-steps=1", *layout(*second))
    case.check(levin, report)


def test_a_unit_larger_than_the_relay_is_saved_whole(levin):
    options = [*small.DATA, "--model.hidden=1100,1100", "--optimizer=sgd", "--optimizer.momentum=0.9"]
    options += ["--global-batch-size=8", "--max-steps=2"]
    alone = tensors.load(levin.folder / levin.json("fit", *options)["checkpoint"])
    sharded = tensors.load(levin.folder / levin.json("fit", *options, *layout("fsdp", 2))["checkpoint"])
    tensors.assert_same(sharded, alone, 1e-5)


@pytest.mark.parametrize("options", [[], ["--precision=bf16-mixed", "--activation-checkpointing"]])
def test_updating_within_the_backward_pass_saves_the_gradients_memory_and_changes_no_bit(levin, options):
    model = ["--model=gpt", "--model.width=32", "--model.context=4", "--batch-size=2", "--strategy=ddp", *options]
    early = [*model, "--devices=1", "--strategy.bucket-cap-mb=0", "--limit-val-batches=1", "--limit-test-batches=1"]
    late = [*early, "--gradient-clip-val=1e30"]  # It clips nothing, but needs the whole gradient first.
    first, second = (levin.json("fit", *way, "--max-steps=3")["checkpoint"] for way in (early, late))
    weights, expected = tensors.weights(levin.folder / first), tensors.weights(levin.folder / second)
    assert first != second and all((weights[name] == values).all() for name, values in expected.items())
    planned = [levin.json("plan", *way)["memory"]["state_bytes"] for way in (early, late)]
    assert planned[1] - planned[0] >= 3 * 4 * 12 * 32**2  # The gradients of three of the four blocks.
