"""The plugins that watch a run for the package: one keeps the loaders' state, and one feeds Lightning's loggers."""

import contextlib
import json
import multiprocessing
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from levin import _abi, _random
from levin._data import DataPlugin
from levin._library import Library, flush_streams, read, write


class LoaderState:
    """A callback that keeps the random generators in checkpoints, so that a resumed run gets the same batches."""

    def __init__(self, data: DataPlugin) -> None:
        self._data = data
        self._training = next(iter(data.streams.values()))  # Only a fit saves or loads state.
        self._before_validation: Any = None  # A resumed run repeats an unfinished one.

    def attach(self, library: Library) -> None:
        library.register(
            _abi.KIND_CALLBACK, _abi.Callback, event=self._on_event, save_state=self._save, load_state=self._load
        )

    def _on_event(self, host: Any, event: Any) -> None:
        kind = event.contents.kind
        if kind == _abi.EVENT_PASS_BEGIN:
            self._before_validation = _random.state(self._training.generators())
        elif kind == _abi.EVENT_PASS_END:
            self._before_validation = None
        elif kind == _abi.EVENT_START and host.contents.run.contents.epoch > 0:
            for stream in self._data.streams.values():
                stream.was_iterated = True
        elif kind == _abi.EVENT_END:
            # A forked rank ends without returning to Python.
            self._data.close()
            flush_streams()

    def _save(self, host: Any, sink: Any) -> None:
        write(sink, [self._training.pass_state, self._before_validation or _random.state(self._training.generators())])

    def _load(self, host: Any, state: _abi.Bytes) -> None:
        self._training.pass_state, now = json.loads(read(state))
        _random.restore(now, self._training.generators())


class Loggers:
    """A logger that passes the library's records on to Lightning's loggers, under the names that the steps log."""

    def __init__(self, loggers: Sequence[Any], names: Mapping[str, str], first_step: int) -> None:
        self._loggers, self._first_step = loggers, first_step
        # As in Lightning, `loss` is not logged beside `loss_step` and `loss_epoch`.
        self._columns = {metric: name for name, metric in names.items() if f"{name}_epoch" not in names}
        self._send: Callable[[Any], None] = self._deliver

    def attach(self, library: Library) -> None:
        library.register(
            _abi.KIND_LOGGER, _abi.Logger, open=lambda host: None, write=self._write, flush=lambda host: self._send({})
        )

    @contextlib.contextmanager
    def across_fork(self) -> Iterator[None]:
        """A logger's threads do not exist in a forked rank, so the records come back through a pipe."""

        def receive() -> None:
            for message in iter(reader.recv, None):
                try:
                    self._deliver(message)
                except Exception as error:
                    failures.append(error)

        failures: list[Exception] = []
        reader, writer = multiprocessing.Pipe(duplex=False)
        thread = threading.Thread(target=receive, daemon=True)
        with reader, writer:
            self._send = writer.send
            thread.start()
            try:
                yield
            finally:
                writer.send(None)
                thread.join()
        if failures:
            raise failures[0]

    def _write(self, host: Any, given: Any) -> None:
        record = given.contents
        values = {metric.name.decode(): metric.value for metric in record.metrics[: record.count] if metric.weight}
        row = {
            self._columns.get(metric, metric): value
            for metric, value in values.items()
            if metric in self._columns or not metric.startswith(("train_", "val_", "test_"))
        }
        if row:
            self._send({"metrics": row | {"epoch": record.epoch}, "step": self._first_step + max(record.step - 1, 0)})

    def _deliver(self, message: dict[str, Any]) -> None:
        """An empty message asks to save."""
        for logger in self._loggers:
            if message:
                logger.log_metrics(dict(message["metrics"]), step=message["step"])
            else:
                logger.save()
