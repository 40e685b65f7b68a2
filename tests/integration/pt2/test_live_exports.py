"""The ways in which people export a module, and what Levin makes of each."""

import numpy as np
import pytest
from support import tensors
from support.recordings import QUIET

pytestmark = pytest.mark.peers
STEP = ["--optimizer=sgd", "--optimizer.lr=0.1", "--batch-size=8", "--max-steps=1", "--shuffle=false", *QUIET]


@pytest.fixture
def problem(levin, torch):
    """Eight samples in data.npz, and the means to export a function of a module and those samples."""
    import recording

    class Wrapper(torch.nn.Module):
        def __init__(self, net, function):
            super().__init__()
            self.net, self.function = net, function

        def forward(self, x, y):
            return self.function(self.net, x, y)

    class Problem:
        x, y = torch.randn(8, 6), torch.arange(8) % 3
        words = ["--model=model.pt2", "--data=data.npz"]

        def export(self, function, net=None, name="model.pt2", **how):
            module = Wrapper(net or torch.nn.Linear(6, 3), function)
            recording.export(module, dict(x=self.x, y=self.y), levin.folder / name, **how)
            return module

        def step(self, *more):
            """One step's weights, and the messages."""
            messages = levin.run("fit", *self.words, *STEP, *more).stderr
            levin.run("export", "--ckpt-path=last", "--output=out.safetensors")
            return tensors.load(levin.folder / "out.safetensors"), messages

    np.savez(levin.folder / "data.npz", x=Problem.x, y=Problem.y)
    return Problem()


def cross_entropy(net, x, y):
    from torch.nn import functional

    return functional.cross_entropy(net(x), y)


def stepped(torch, module, loss, weight_decay=0):
    loss.backward()
    torch.optim.SGD(module.parameters(), 0.1, weight_decay=weight_decay).step()
    return {name: tensor.numpy() for name, tensor in module.state_dict().items()}


def test_a_plain_network_takes_x_whatever_its_arguments_name_and_gets_a_loss(levin, torch, problem):
    net = torch.nn.Sequential(torch.nn.Linear(6, 5), torch.nn.ReLU(), torch.nn.Linear(5, 3))
    program = torch.export.export(net, (problem.x,), dynamic_shapes=[{0: torch.export.Dim("batch", max=64)}])
    torch.export.save(program, levin.folder / "model.pt2")
    weights, messages = problem.step()
    assert "warning" not in messages
    tensors.assert_same(weights, stepped(torch, net, cross_entropy(net, problem.x, problem.y)), 1e-6)


def test_inputs_bind_by_their_names_in_any_case_and_order(levin, torch, problem):
    class Named(torch.nn.Linear):
        def forward(self, Label, input, scale):
            return cross_entropy(super().forward, input * scale, Label)

    module, batch = Named(6, 3), {0: torch.export.Dim.DYNAMIC}
    program = torch.export.export(module, (problem.y, problem.x, 2), dynamic_shapes=[batch, batch, None])
    torch.export.save(program, levin.folder / "model.pt2")
    np.savez(levin.folder / "data.npz", input=problem.x, Label=problem.y)
    tensors.assert_same(problem.step()[0], stepped(torch, module, module(problem.y, problem.x, 2)), 1e-6)


@pytest.mark.parametrize("returned", ["loss", "logits", "both"])
def test_a_prediction_needs_no_labels(levin, torch, problem, returned):
    functions = {
        "loss": cross_entropy,
        "logits": lambda net, x, y: net(x),
        "both": lambda net, x, y: (cross_entropy(net, x, y), net(x), net(x) * y[:, None]),
    }
    module = problem.export(functions[returned])
    np.savez(levin.folder / "data.npz", x=problem.x)
    levin.run("predict", *problem.words, "--output=out.npy")
    predicted = np.load(levin.folder / "out.npy")
    classes = predicted.argmax(1) if predicted.ndim == 2 else predicted
    assert classes.tolist() == module.net(problem.x).argmax(1).tolist()


def test_a_prediction_that_depends_on_a_missing_input_is_refused(levin, problem):
    def conditioned(net, x, y):
        shifted = x.clone()
        shifted[:, 0] = y
        return cross_entropy(net, shifted, y)

    problem.export(conditioned)
    np.savez(levin.folder / "data.npz", x=problem.x)
    assert "no field for the input `y`" in levin.refusal("predict", *problem.words, "--output=out.npy")


def test_bytes_become_fractions_for_a_real_input(levin, torch, problem):
    module, pixels = problem.export(cross_entropy), torch.randint(256, (8, 6), dtype=torch.uint8)
    np.savez(levin.folder / "data.npz", x=pixels, y=problem.y[:, None])
    weights, messages = problem.step()
    assert "divided by 255" in messages
    tensors.assert_same(weights, stepped(torch, module, module(pixels / 255, problem.y)), 1e-6)


def test_frozen_and_unreached_parameters_escape_weight_decay(torch, problem):
    net = torch.nn.ModuleDict({name: torch.nn.Linear(6, 3) for name in ("used", "detached", "unused")})
    net.used.bias.requires_grad = False
    module = problem.export(lambda net, x, y: cross_entropy(net.used, x, y) + net.detached(x).detach().mean(), net)
    weights, messages = problem.step("--optimizer.weight-decay=0.5")
    assert "reaches net.detached.weight and 3 more" in messages
    tensors.assert_same(weights, stepped(torch, module, module(problem.x, problem.y), 0.5), 1e-6)


def test_a_loss_that_is_chosen_by_its_position_is_named(problem):
    def parts(net, x, y):
        return {"task": cross_entropy(net, x, y), "total": cross_entropy(net, x, y) + net.weight.square().sum()}

    problem.export(parts)
    assert "only the first, `task`, is minimized" in problem.step()[1]
    problem.export(lambda *inputs: {**parts(*inputs), "loss": parts(*inputs)["total"]})
    assert "is minimized" not in problem.step()[1]


def test_an_unreduced_loss_is_not_silently_taken_for_a_prediction(problem):
    problem.export(lambda net, x, y: (net(x) - y[:, None]).square())
    assert "reads the targets `y` but returns no scalar" in problem.step()[1]


@pytest.mark.parametrize("layout", [["--strategy=ddp", "--devices=2"], ["--accumulate-grad-batches=2"]])
def test_a_micro_batch_with_a_count_of_zero_still_adds_its_sum(levin, torch, problem, layout):
    def per_positive(net, x, y):
        return (net(x) - y[:, None]).square().sum() / (y > 0).sum() + net.weight.square().sum()

    problem.y = torch.tensor([1, 2, 0, 1, 0, 0, 0, 0])
    np.savez(levin.folder / "data.npz", x=problem.x, y=problem.y)
    module = problem.export(per_positive)
    weights, messages = problem.step("--batch-size=4", "--log-every-n-steps=1", *layout)
    loss = module(problem.x, problem.y)
    assert "coupled" not in messages
    assert float(levin.rows({"run_dir": "levin_logs/version_0"})[0]["train_loss"]) == pytest.approx(loss.item(), 1e-5)
    tensors.assert_same(weights, stepped(torch, module, loss), 1e-6)


def test_half_precision_and_strided_weights_train_as_floats(torch, problem):
    net = torch.nn.Linear(6, 3).bfloat16()
    net.weight = torch.nn.Parameter(torch.randn(6, 3).bfloat16().T)
    module = problem.export(lambda net, x, y: cross_entropy(net, x.to(net.weight.dtype), y), net).float()
    tensors.assert_same(problem.step()[0], stepped(torch, module, module(problem.x, problem.y)), 1e-6)


def test_an_export_on_the_meta_device_takes_its_weights_from_a_file(levin, torch, problem):
    import recording

    module = problem.export(cross_entropy)
    tensors.save(levin.folder / "start.safetensors", {name: x.numpy() for name, x in module.state_dict().items()})
    hollow = type(module)(torch.nn.Linear(6, 3, device="meta"), cross_entropy)
    recording.export(hollow, dict(x=problem.x.to("meta"), y=problem.y.to("meta")), levin.folder / "model.pt2")
    assert "--init-weights" in levin.refusal("fit", *problem.words)
    weights, _ = problem.step("--init-weights=start.safetensors")
    tensors.assert_same(weights, stepped(torch, module, module(problem.x, problem.y)), 1e-6)


def test_a_second_file_gives_evaluation_its_own_branch(levin, torch, problem):
    def branching(net, x, y):
        logits = net(x) * (1 if net.training else 3)
        return {"loss": cross_entropy(lambda _: logits, x, y), f"only_{net.training}": logits.mean(), "logits": logits}

    net = torch.nn.Sequential(torch.nn.Linear(6, 4), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 3))
    problem.export(branching, net, "eval.pt2", training=False)
    module = problem.export(branching, net)
    weights, _ = problem.step("--model.eval=eval.pt2", "--strategy=ddp_fully_sharded", "--devices=2")
    tensors.assert_same(weights, stepped(torch, module, module(problem.x, problem.y)["loss"]), 1e-6)

    expected = module.eval()(problem.x, problem.y)
    (levin.folder / "elsewhere").mkdir()
    checkpoint = "--ckpt-path=../levin_logs/version_0/checkpoints/last.safetensors"
    metrics = levin.json("validate", checkpoint, prefix=["env", "-C", "elsewhere"])["metrics"]
    assert metrics["val_loss"] == pytest.approx(expected["loss"].item(), abs=1e-5)
    assert metrics["val_only_False"] == pytest.approx(expected["only_False"].item(), abs=1e-5)
    assert "val_only_True" not in metrics


def test_a_second_file_of_another_module_is_refused(levin, torch, problem):
    problem.export(cross_entropy)
    problem.export(cross_entropy, torch.nn.Linear(6, 4), "eval.pt2")
    assert "net.weight [4,6] is not a tensor of --model" in levin.refusal(
        "fit", *problem.words, "--model.eval=eval.pt2"
    )


def test_an_export_in_evaluation_mode_is_pointed_out(torch, problem):
    net = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(6, 3))
    problem.export(cross_entropy, net, training=False)
    assert "exported in evaluation mode" in problem.step()[1]
    problem.export(cross_entropy, net)
    assert "exported in evaluation mode" not in problem.step()[1]


def test_random_operators_have_pytorchs_moments(levin, torch, problem):
    functional = torch.nn.functional
    draws = {
        "rand": torch.rand_like,
        "randn": torch.randn_like,
        "uniform": lambda a: torch.empty_like(a).uniform_(-1, 3),
        "normal": lambda a: torch.normal(a, 2.0),
        "randint": lambda a: torch.randint_like(a, 2, 7),
        "exponential": lambda a: torch.empty_like(a).exponential_(2),
        "bernoulli": lambda a: torch.bernoulli(a * 0.3),
        "drop_path": lambda a: torch.empty_like(a).bernoulli_(0.8),
        "dropout": lambda a: functional.dropout(a, 0.3),
        "channel_dropout": lambda a: functional.dropout1d(a, 0.3).amax(-1),
        "alpha_dropout": lambda a: functional.alpha_dropout(a, 0.3, training=True),
        "rrelu": lambda a: functional.rrelu(-a, training=True),
        "multinomial": lambda a: torch.multinomial((a * torch.arange(4)).flatten(0, 1), 2)[:, 1] * 1.0,
        "randperm": lambda a: (torch.randperm(5000) - torch.arange(5000)).abs() * a[..., 0] / 1000,
    }

    def moments(net, x, y):
        torch.randn([])
        ones = x.new_ones(x.shape[0], 5000, 4)
        drawn = {name: draw(ones) for name, draw in draws.items()}
        powers = {f"{name}_{n}": (a**n).mean() for name, a in drawn.items() for n in (1, 2)}
        return {"loss": cross_entropy(net, x, y), **powers}

    module = problem.export(moments)
    result = levin.run("fit", *problem.words, *STEP, "--log-every-n-steps=1")
    assert "aten.rand_like.default stays random in evaluation" in result.stderr
    row = levin.rows({"run_dir": "levin_logs/version_0"})[0]
    for name, expected in module(problem.x, problem.y).items():
        assert float(row[f"train_{name}"]) == pytest.approx(expected.item(), rel=0.06, abs=0.02), name


def test_all_that_is_unsupported_is_listed_at_once_with_its_line(levin, torch, problem):
    class Exotic(torch.nn.Linear):
        def forward(self, x, y):
            a = torch.lgamma(super().forward(x))
            b = torch.special.i0(a) + torch.lgamma(a)
            c = x[x > 0].sum()
            d = x.scatter_reduce(1, y[:, None], x, "amax")
            with torch.no_grad():
                self.bias.clamp_(-1, 1)
            x.unfold(1, 2, 2).mul_(2)
            return b.mean() + c + d.mean()

    problem.export(lambda net, x, y: net(x, y), Exotic(6, 3))
    message, first = levin.refusal("fit", *problem.words), Exotic.forward.__code__.co_firstlineno
    for line, problem_text in [
        (1, "aten.lgamma.default is not supported."),
        (2, "aten.special_i0.default is not supported."),
        (2, "aten.lgamma.default is not supported."),
        (3, "or ignore_index."),
        (4, "is supported for sums and means only."),
        (6, "Only buffers may change in `forward`."),
        (7, "Clone them first."),
    ]:
        assert f"{problem_text}\n    test_live_exports.py:{first + line}: " in message
    assert not (levin.folder / "levin_logs").exists()


def test_a_fixed_batch_axis_is_refused(levin, problem):
    problem.export(cross_entropy, dynamic_axes=())
    assert "the batch axis of the input `x` is fixed at 8" in levin.refusal("fit", *problem.words)


def test_a_pickle_is_refused(levin, torch, problem):
    torch.save(torch.nn.Linear(6, 3), levin.folder / "model.pt2")
    assert "Levin runs no pickle" in levin.refusal("fit", *problem.words)


@pytest.mark.parametrize("subscript", ["row", "column", "gather", "one_hot", "put"])
def test_an_index_out_of_range_is_an_error(levin, torch, problem, subscript):
    functions = {
        "row": lambda net, x, y: net.weight[y + 1, y],
        "column": lambda net, x, y: net.weight[y * 0, y * 3],
        "gather": lambda net, x, y: net(x).gather(1, y[:, None] - 1),
        "one_hot": lambda net, x, y: net(x) * torch.nn.functional.one_hot(y + 1, 3),
        "put": lambda net, x, y: net(x).index_put((torch.arange(x.shape[0]), y - 4), x[:, 0]),
    }
    problem.export(lambda *arguments: functions[subscript](*arguments).mean())
    result = levin.run("fit", *problem.words, *STEP, status=None)
    assert result.returncode in (1, 2) and "index" in result.stderr
