"""Lightning's Trainer arguments, and the options that they become. docs/reference/lightning.md describes each."""

import dataclasses
import datetime
import os
from collections.abc import Mapping
from typing import Any

from levin._errors import Problems, UnsupportedError
from levin._hooks import is_lightnings

Options = dict[str, object]

# Lightning's, which has to cover `prepare_data`.
_TIMEOUT = datetime.timedelta(minutes=30)
_PRECISIONS = {None: "32", 32: "32", "32": "32", "32-true": "32", "bf16": "bf16-mixed", "bf16-mixed": "bf16-mixed"}
_ENVIRONMENTS = {
    "SLURMEnvironment": "slurm",
    "TorchElasticEnvironment": "torchelastic",
    "KubeflowEnvironment": "kubeflow",
    "LSFEnvironment": "lsf",
    "MPIEnvironment": "mpi",
    "LightningEnvironment": "local",
}
# The values that Levin can honour, where that is not all.
_ALLOWED: dict[str, tuple[object, ...]] = {
    "precision": tuple(_PRECISIONS),
    "overfit_batches": (0,),
    "gradient_clip_algorithm": (None, "norm"),
    "profiler": (None, "simple", "advanced"),
    "detect_anomaly": (False,),
    "sync_batchnorm": (False,),
    "reload_dataloaders_every_n_epochs": (0,),
    "model_registry": (None,),
}


def as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class Arguments:
    accelerator: str = "auto"
    strategy: Any = "auto"
    devices: list[int] | str | int = "auto"
    num_nodes: int = 1
    precision: str | int | None = None
    logger: Any = None
    callbacks: Any = None
    fast_dev_run: int | bool = False
    max_epochs: int | None = None
    min_epochs: int | None = None
    max_steps: int = -1
    min_steps: int | None = None
    max_time: str | datetime.timedelta | dict[str, int] | None = None
    limit_train_batches: int | float | None = None
    limit_val_batches: int | float | None = None
    limit_test_batches: int | float | None = None
    limit_predict_batches: int | float | None = None
    overfit_batches: int | float = 0.0
    val_check_interval: int | float | None = None
    check_val_every_n_epoch: int | None = 1
    num_sanity_val_steps: int | None = None
    log_every_n_steps: int | None = None
    enable_checkpointing: bool | None = None
    enable_progress_bar: bool | None = None
    enable_model_summary: bool | None = None
    accumulate_grad_batches: int = 1
    gradient_clip_val: int | float | None = None
    gradient_clip_algorithm: str | None = None
    deterministic: bool | str | None = None
    benchmark: bool | None = None
    inference_mode: bool = True
    use_distributed_sampler: bool = True
    profiler: str | None = None
    detect_anomaly: bool = False
    barebones: bool = False
    plugins: Any = None
    sync_batchnorm: bool = False
    reload_dataloaders_every_n_epochs: int = 0
    default_root_dir: str | os.PathLike[str] | None = None
    enable_autolog_hparams: bool = True
    model_registry: str | None = None
    # Levin's own options, by their names on the command line. They win over all of the above.
    options: Mapping[str, object] = dataclasses.field(default_factory=dict)


def apply_shorthands(given: Arguments) -> None:
    """Fills in what Lightning derives from `fast_dev_run`, `barebones` and missing limits."""
    if batches := int(given.fast_dev_run):
        given.limit_train_batches = given.limit_val_batches = batches
        given.limit_test_batches = given.limit_predict_batches = batches
        given.max_steps, given.max_epochs, given.max_time = batches, 1, None
        given.val_check_interval, given.check_val_every_n_epoch = None, 1
    if given.fast_dev_run or given.barebones:
        given.logger = given.enable_checkpointing = False
    if given.barebones:
        given.enable_progress_bar = given.enable_model_summary = False
    if given.max_epochs is None:
        given.max_epochs = 1000 if given.max_steps == -1 and given.max_time is None else -1


def check(given: Arguments) -> Problems:
    problems = Problems(
        f"Trainer({name}={getattr(given, name)!r})."
        for name, allowed in _ALLOWED.items()
        if getattr(given, name) not in allowed
    )
    stops_early = given.max_time or any(type(each).__name__ == "EarlyStopping" for each in as_list(given.callbacks))
    for name in ("min_epochs", "min_steps"):
        if getattr(given, name) and stops_early:
            problems.append(f"Trainer({name}=...) together with EarlyStopping or max_time.")
    if not isinstance(given.val_check_interval, int | float | None):
        problems.append("Trainer(val_check_interval=...) as a duration.")
    return problems


def layout_options(given: Arguments, problems: Problems) -> Options:
    """The options that decide the ranks and their devices."""
    strategy, timeout, devices = given.strategy, _TIMEOUT, given.devices
    if is_lightnings(type(strategy)) and type(strategy).__name__ == "DDPStrategy" and not strategy._ddp_comm_hook:
        timeout = strategy._timeout or timeout
        strategy = "ddp" if strategy._start_method == "popen" else "ddp_spawn"
    names = {"strategy": strategy, "accelerator": given.accelerator}
    for name, value in names.items():
        if not isinstance(value, str):
            problems.append(f"Trainer({name}={type(value).__name__}(...)). Give its name.")
            names[name] = "auto"
    if isinstance(devices, list | tuple):
        devices = ",".join(map(str, devices)) + "," * (len(devices) == 1)
    options: Options = {
        **names,
        "devices": None if devices in ("auto", -1, "-1") else devices,
        "num-nodes": given.num_nodes,
        "timeout": timeout.total_seconds(),
    }
    for plugin in as_list(given.plugins):
        if type(plugin).__name__ in _ENVIRONMENTS and getattr(plugin, "auto_requeue", True):
            options["environment"] = _ENVIRONMENTS[type(plugin).__name__]
        else:
            problems.append(f"Trainer(plugins={type(plugin).__name__}(...)).")
    own = ("environment", "collective", "plugin-dir", "timeout", "threads")
    return options | {name: value for name, value in given.options.items() if name.partition(".")[0] in own}


def run_options(given: Arguments) -> Options:
    return {
        "precision": _PRECISIONS.get(given.precision),
        # This only keeps the run from leaving a folder. The loaders are already cut to its batches.
        "fast-dev-run": 10**8 if given.fast_dev_run else None,
        "default-root-dir": given.default_root_dir,
        "enable-progress-bar": given.enable_progress_bar is not False,
    }


def fit_options(given: Arguments, batches: int, validates: bool) -> Options:
    limit = datetime.timedelta(**given.max_time) if isinstance(given.max_time, dict) else given.max_time
    return {
        "max-epochs": given.max_epochs,
        "max-steps": given.max_steps,
        "max-time": limit.total_seconds() if isinstance(limit, datetime.timedelta) else limit,
        "gradient-clip-val": given.gradient_clip_val,
        "log-every-n-steps": 10**9 if given.log_every_n_steps == 0 else given.log_every_n_steps,
        "check-val-every-n-epoch": given.check_val_every_n_epoch or 0,
        "val-check-interval": _validation_steps(given, batches) if validates else None,
    }


def _validation_steps(given: Arguments, batches: int) -> int | None:
    """Lightning counts the interval in batches, and Levin in steps."""
    interval, accumulation = given.val_check_interval, given.accumulate_grad_batches
    if not isinstance(interval, int | float):
        return None
    count = interval if isinstance(interval, int) else max(1, int(batches * interval))
    across_epochs = given.check_val_every_n_epoch is None
    if count == batches:
        return None
    if count > batches and not across_epochs:
        raise UnsupportedError(f"Trainer(val_check_interval={interval}), since an epoch has {batches} batches.")
    # Levin counts an epoch's short last step as a whole one.
    lacking = -batches % accumulation
    if count % accumulation or (lacking and (across_epochs or (batches + lacking) % count == 0)):
        raise UnsupportedError(
            f"Trainer(val_check_interval={interval}), which does not fall on the same steps of {accumulation} batches "
            f"in an epoch of {batches}."
        )
    return count // accumulation
