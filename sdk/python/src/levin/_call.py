"""One call of fit, validate, test or predict.

It first prepares in Python, as Lightning does: hooks, loaders and the optimizer on every rank. Rank 0 exports the
steps, and sends the programs and its weights to the others. The library then does the whole run in one call.
"""

import contextlib
import functools
import importlib
import json
import os
import signal
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from levin import _abi, _arguments, _callbacks, _data, _hooks, _loaders, _observers, _programs
from levin._errors import Problems, UnsupportedError
from levin._export import depends_on_batch_size, export_step
from levin._library import PLUGIN_NAME, Library, Stopped
from levin._optimizers import Optimization
from levin._steps import METHODS, Step

if TYPE_CHECKING:
    from levin._trainer import Trainer

_PARTS = {"train": _abi.PART_TRAIN, "val": _abi.PART_VALIDATION, "test": _abi.PART_TEST, "predict": _abi.PART_PREDICT}


class Call:
    def __init__(self, trainer: "Trainer", command: str) -> None:
        self._trainer, self._command, self._module = trainer, command, trainer.lightning_module
        self._fits = command == "fit"
        self._owners = [owner for owner in (trainer.datamodule, self._module) if owner is not None]
        self._seeding = importlib.import_module(_hooks.lightning_of(self._module).seed_everything.__module__)
        self._callbacks = trainer.callbacks if self._fits and not trainer.fast_dev_run else []
        self._optimization: Optimization | None = None
        self._programs: list[bytes] = []
        self._weights = b""
        self.problems = Problems(trainer._problems)
        self.options = trainer._layout | _arguments.run_options(trainer)
        self.steps: dict[str, Step] = {}
        self.streams: dict[int, _data.Stream] = {}
        self.names: dict[str, str] = {}  # From what the steps log to the library's metrics.

    def prepare(self, loaders: Mapping[str, Any], weights: str | None = None) -> None:
        """`loaders` has what the caller gave for each stage, and `weights` is a checkpoint to load first."""
        trainer, ranks = self._trainer, self._trainer._ranks
        # Lightning seeds again when it has started its ranks.
        if trainer.world_size > 1 and "PL_GLOBAL_SEED" in os.environ:
            self._seeding.reset_seed()
        with ranks.together():
            for owner in self._owners:
                if trainer.local_rank == 0 and (owner.prepare_data_per_node or trainer.node_rank == 0):
                    owner.prepare_data()
        with ranks.together():
            self._call_hook("setup", self._command)
            self._module.configure_model()
            if weights:
                _programs.load_checkpoint(self._module, Path(weights))
            self.problems += _callbacks.check(trainer.callbacks, self._module)
            self.problems += _hooks.check_module(self._module, self._command)
            if trainer.datamodule is not None:
                self.problems += _hooks.check_hooks(trainer.datamodule, self._command)
            for stage, given in loaders.items():
                with self.problems.collect():
                    self._open(stage, given)
            if self._fits:
                self._configure_fit()
            for hook in ("on_fit_start", "on_train_start") if self._fits else (f"on_{self._command}_start",):
                self._call_hook(hook)
            # Any of the calls above may have registered one.
            if self._fits:
                self.problems += _hooks.check_gradient_hooks(self._module)
                self.problems += self._optimization.check_hooks() if self._optimization else []
            if trainer.is_global_zero or self._command == "predict":
                self._export()
            self.problems.check()
        if self._command != "predict":
            self._share()

    @contextlib.contextmanager
    def library(self) -> Iterator[Library]:
        """A trainer of the library's that is ready for the run."""
        trainer = self._trainer
        world_size = 1 if self._command == "predict" else trainer.world_size
        data = _data.DataPlugin(self.streams, world_size, trainer.accumulate_grad_batches if self._fits else 1)
        flags = _abi.TRAINER_VERBOSE | (0 if self._fits else _abi.TRAINER_FORGET_WEIGHTS)
        with Library(self.options | self._observer_options(), flags) as library, contextlib.ExitStack() as stack:
            for name, program in zip(("model", "model.eval"), self._programs):
                library.set(name, _programs.store(program))
            (library.folder / "weights.safetensors").write_bytes(self._weights)
            self._weights = b""
            library.set("init-weights", library.folder / "weights.safetensors")
            data.attach(library)
            stack.callback(data.close)
            _observers.LoaderState(data).attach(library)
            loggers = _observers.Loggers(trainer.loggers, self.names, 0 if self._fits else trainer.global_step)
            loggers.attach(library)
            if trainer.loggers and trainer.strategy.forks:
                stack.enter_context(loggers.across_fork())
            if self._optimization:
                self._optimization.attach(library, self.names)
            for name, value in trainer.options.items():
                library.set(name, None if name == "callbacks" else value)
            for logger in trainer.loggers if trainer.enable_autolog_hparams and self._module._log_hyperparams else ():
                logger.log_hyperparams(self._module.hparams_initial)
            # PyTorch only collates now, and its threads would compete with the library's.
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
            try:
                yield library
            except Stopped as stopped:
                trainer.interrupted = True
                self._finalize_loggers("failed")
                # The rest of the message tells how the command resumes.
                status, text = library.outcome.exit_status, str(stopped).partition("; to resume")[0]
                if status == 128 + signal.SIGINT:
                    raise KeyboardInterrupt(text) from None
                warnings.warn(text, stacklevel=1)
                raise SystemExit(status) from None

    def metrics(self, library: Library) -> dict[str, float]:
        """The library reports a value that is not finite as null, like one that it has not measured."""
        measured = library.report.get("metrics", {})
        return {
            name: torch.nan if measured[metric] is None else measured[metric]
            for name, metric in self.names.items()
            if metric in measured and (measured[metric] is not None or not self._fits)
        }

    def end(self) -> None:
        for hook in ("on_train_end", "on_fit_end") if self._fits else (f"on_{self._command}_end",):
            self._call_hook(hook)
        self._call_hook("teardown", self._command)
        self._finalize_loggers("success")

    def _call_hook(self, name: str, *arguments: object) -> None:
        for owner in self._owners:
            if hook := getattr(owner, name, None):
                hook(*arguments)

    def _finalize_loggers(self, status: str) -> None:
        for logger in self._trainer.loggers:
            logger.finalize(status)

    def _open(self, stage: str, loader: Any) -> None:
        trainer, name = self._trainer, f"{stage}_dataloader"
        limit = getattr(trainer, f"limit_{stage}_batches")
        if limit == 0 and stage == "train":
            raise UnsupportedError("Trainer(limit_train_batches=0).")
        if limit == 0:
            return
        if loader is None or loader is trainer.datamodule:
            loader = next((getattr(owner, name)() for owner in self._owners if _hooks.overrides(owner, name)), None)
        has_step = stage == "predict" or _hooks.overrides(self._module, METHODS[stage])
        has_loader = loader is not None and loader != []
        if stage == "val" and self._fits and not (has_step and has_loader):
            if has_step or has_loader:
                warnings.warn(f"Validation needs both a {name} and a validation_step, so it is skipped.", stacklevel=4)
            return
        if not (has_step and has_loader):
            raise UnsupportedError(f"{self._command} without a {name if has_step else METHODS[stage]}.")
        loader = _loaders.check_loader(loader, name)
        make = functools.partial(self._rank_loader, loader, stage)
        batches = _loaders.limit_batches(limit, len(make(trainer.global_rank)), f"limit_{stage}_batches")
        if batches == 0 and stage == "predict":
            return
        if batches == 0:
            raise UnsupportedError(f"a {name} that gives a rank no batch.")
        example = _loaders.take_example(loader, "" if stage == "train" else f"{stage}_")
        stream = self.streams[_PARTS[stage]] = _data.Stream(make, example, batches, trainer.global_rank)
        stream.was_iterated = stage == "val" and self._fits and trainer.num_sanity_val_steps != 0
        self.steps[stage] = Step(self._module, stage, example, scaled=stage != "predict")
        if stage == "train":
            trainer.train_dataloader, trainer.num_training_batches = loader, batches

    def _rank_loader(self, loader: Any, stage: str, rank: int) -> Any:
        trainer = self._trainer
        if stage == "predict":
            # Each process predicts in a run of its own, where it is rank 0.
            rank, ranks = trainer.global_rank, trainer._ranks.count if trainer.use_distributed_sampler else 1
            made = _loaders.with_sampler(loader, list(loader.sampler)[rank % ranks :: ranks])
            made.batch_sampler.drop_last = False
        elif trainer.use_distributed_sampler and trainer.strategy.name != "single_device":
            made = _loaders.shard(loader, rank, trainer.world_size, stage == "train")
        else:
            made = _loaders.with_sampler(loader, loader.sampler)
        if os.environ.get("PL_SEED_WORKERS") == "1" and made.worker_init_fn is None:
            made.worker_init_fn = functools.partial(self._seeding.pl_worker_init_function, rank=rank)
        made.worker_init_fn = functools.partial(_loaders.start_worker, made.worker_init_fn)
        return made

    def _configure_fit(self) -> None:
        trainer = self._trainer
        if "train" not in self.steps:
            # The loader was refused. A scheduler that asks for its length must not hide that by failing.
            trainer.num_training_batches = 1000
        batches = trainer.num_training_batches
        with self.problems.collect():
            self.options |= _arguments.fit_options(trainer, batches, len(self.steps) == 2)
        with self.problems.collect():
            self._optimization = Optimization(self._module, batches, trainer.accumulate_grad_batches)
            self.options |= self._optimization.options()

    def _export(self) -> None:
        if self._fits and not self._module.automatic_optimization:
            return
        with contextlib.ExitStack() as stack:
            for parameter in self._optimization.left_out if self._optimization else ():
                stack.callback(parameter.requires_grad_(False).requires_grad_, True)
            for step in self.steps.values():
                with self.problems.collect():
                    program = export_step(step)
                    self._programs.append(_programs.without_weights(program))
                    self._weights = self._weights or _programs.save_weights(self._module, program)
                    self.names |= step.names
        if self.steps and len(self._programs) == len(self.steps):
            plateau = self._optimization.monitor if self._optimization else None
            for name in filter(None, [*_callbacks.monitors(self._callbacks), plateau]):
                self._check_monitor(name)
            sizes = [stream.loader.batch_size for stream in self.streams.values()]
            if len(set(sizes)) > 1 and (names := depends_on_batch_size(self.steps["val"])):
                warnings.warn(
                    f"Levin validates in batches of {sizes[0]}, as it trains, and not of {sizes[1]}. That changes "
                    f"{', '.join(names)}, which is no mean over samples.",
                    stacklevel=4,
                )

    def _check_monitor(self, name: str) -> None:
        metric = self.names.get(name)
        if metric is None:
            self.problems.append(f"monitor={name!r}, which no step logs. They log: {', '.join(self.names)}.")
        elif metric.startswith("train_") and metric != "train_loss" and not metric.endswith("_epoch"):
            self.problems.append(f"monitor={name!r}, a value of single training steps. Log it with on_epoch=True.")

    def _share(self) -> None:
        broadcast = self._trainer._ranks.broadcast
        self._programs = [broadcast(program) for program in self._programs or [b""] * len(self.steps)]
        self._weights = broadcast(self._weights)
        self.names, seed = json.loads(broadcast(json.dumps([self.names, torch.initial_seed() % 2**63]).encode()))
        # A resumed program that sets no seed goes on with the checkpoint's.
        if not self.options.get("ckpt-path") or "PL_GLOBAL_SEED" in os.environ:
            self.options["seed"] = seed

    def _observer_options(self) -> _arguments.Options:
        trainer = self._trainer
        callbacks, options = _callbacks.translate(self._callbacks, self.names)
        wanted = {"profiler": trainer.profiler, "model_summary": trainer.enable_model_summary and self._fits}
        callbacks += [name for name, is_wanted in wanted.items() if is_wanted]
        return options | {
            "callbacks": [PLUGIN_NAME, *callbacks, *_arguments.as_list(trainer.options.get("callbacks"))],
            "logger": PLUGIN_NAME if trainer.loggers else trainer._logs_csv and self._fits,
            "enable-checkpointing": self._fits and trainer.enable_checkpointing is not False,
        }
