"""The csv and tensorboard loggers, also when a run is continued."""

import shutil
import struct

import pytest
from support import small
from support.command import wait_until

RUN = [*small.RUN, "--logger=csv,tensorboard"]


def log_of(levin, root="."):
    return levin.folder / root / "levin_logs" / "version_0" / "metrics.csv"


def unbroken_log(levin, *options):
    levin.run("fit", *RUN, *options, "--default-root-dir=unbroken")
    return log_of(levin, "unbroken").read_text()


def rewind_checkpoint(levin):
    """Leaves the logs of three epochs beside the checkpoint of the second, as a crash might."""
    report = levin.json("fit", *RUN, "--max-epochs=2")
    last = levin.folder / report["checkpoint"]
    shutil.copy(last, levin.folder / "older")
    levin.run("fit", *RUN, "--max-epochs=3", "--ckpt-path=last")
    (last.parent / "previous.safetensors").unlink()
    shutil.copy(levin.folder / "older", last)


def test_the_header_widens_and_every_row_fits_it(levin):
    report = levin.json("fit", *RUN, "--max-epochs=2", "--strategy=ddp")
    header, *rows = [line.split(",") for line in log_of(levin).read_text().splitlines()]
    assert header[:3] == ["epoch", "step", "train_loss"] and {"val_loss", "test_acc"} <= set(header)
    assert {len(row) for row in rows} == {len(header)}
    assert [row[:2] for row in rows if row[2]] == [[str(step // 4), str(step + 1)] for step in range(8)]
    assert list(small.column(levin, report, "val_loss")) == [4, 8]
    assert small.column(levin, report, "test_loss")[8] == pytest.approx(report["metrics"]["test_loss"], rel=1e-8)


@pytest.mark.parametrize("tail", [b"", b"2,13,0.5", b"\0" * 40 + b"\n"], ids=["whole", "torn", "zeroed"])
def test_rows_after_the_checkpoint_are_written_once(levin, tail):
    rewind_checkpoint(levin)
    with open(log_of(levin), "ab") as file:
        file.write(tail)
    levin.run("fit", *RUN, "--max-epochs=4", "--ckpt-path=last")
    assert log_of(levin).read_text() == unbroken_log(levin, "--max-epochs=4")


def test_a_killed_run_continues_its_log(levin):
    options = [*RUN, "--model-checkpoint.every-n-train-steps=3"]
    process = levin.start("fit", *options, "--max-steps=1000000")
    wait_until(lambda: log_of(levin).exists() and log_of(levin).read_text().count("\n") > 12)
    process.kill()
    levin.finish(process, status=-9)
    steps = log_of(levin).read_text().count("\n") + 2
    levin.run("fit", *options, f"--max-steps={steps}", "--ckpt-path=last")
    assert log_of(levin).read_text() == unbroken_log(levin, f"--max-steps={steps}")
    assert not list(log_of(levin).parent.glob(".*.tmp"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_log_that_a_spreadsheet_saved_is_continued(levin, encoding):
    levin.run("fit", *RUN)
    log_of(levin).write_bytes(log_of(levin).read_text().replace("\n", "\r\n").encode(encoding))
    levin.run("fit", *RUN, "--max-epochs=2", "--ckpt-path=last")
    assert log_of(levin).read_bytes().decode() == unbroken_log(levin, "--max-epochs=2")


def test_a_deleted_log_starts_again_and_a_foreign_one_is_left_alone(levin):
    levin.run("fit", *RUN)
    log_of(levin).unlink()
    report = levin.json("fit", *RUN, "--max-epochs=2", "--ckpt-path=last")
    assert list(small.column(levin, report, "train_loss")) == [5, 6, 7, 8]
    log_of(levin).write_text("my,notes\n1,2\n")
    assert "metrics.csv" in levin.refusal("fit", *RUN, "--max-epochs=3", "--ckpt-path=last")
    assert log_of(levin).read_text() == "my,notes\n1,2\n"


def test_one_event_file_holds_whole_records(levin):
    report = levin.json("fit", *RUN, "--strategy=ddp")
    (path,) = log_of(levin).parent.glob("events.out.tfevents.*")
    data, records = path.read_bytes(), []
    while data:
        (size,) = struct.unpack_from("<Q", data)
        assert len(data) >= size + 16
        records.append(data[12 : 12 + size])
        data = data[size + 16 :]
    assert b"brain.Event:2" in records[0]
    assert sum(b"\x0atrain_loss" in record for record in records) == report["global_step"]


@pytest.mark.peers
def test_tensorboard_reads_what_the_csv_holds_across_a_resume(levin):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    rewind_checkpoint(levin)
    report = levin.json("fit", *RUN, "--max-epochs=40", "--ckpt-path=last")
    events = EventAccumulator(str(log_of(levin).parent)).Reload()
    assert set(events.Tags()["scalars"]) == levin.rows(report)[0].keys() - {"step"}
    for name in ("train_loss", "val_loss", "val_acc"):
        expected, scalars = small.column(levin, report, name), events.Scalars(name)
        assert [scalar.step for scalar in scalars] == list(expected)
        assert [scalar.value for scalar in scalars] == pytest.approx(list(expected.values()), rel=1e-6)


@pytest.mark.peers
def test_tensorboards_hparams_table_has_each_runs_options_and_metrics(levin):
    from tensorboard.backend.event_processing import data_provider, plugin_event_multiplexer
    from tensorboard.context import RequestContext
    from tensorboard.plugins import base_plugin
    from tensorboard.plugins.hparams import api_pb2, backend_context, list_session_groups

    levin.run("fit", *RUN, "--optimizer.lr=0.25")
    reports = {
        "version_0": levin.json("fit", *RUN, "--max-epochs=2", "--ckpt-path=last"),
        "wide/version_0": levin.json("fit", *RUN, "--name=wide", "--model.hidden=7,3"),
    }
    logs = str(levin.folder / "levin_logs")
    runs = plugin_event_multiplexer.EventMultiplexer().AddRunsFromDirectory(logs).Reload()
    context = backend_context.Context(
        base_plugin.TBContext(data_provider=data_provider.MultiplexerDataProvider(runs, logs))
    )
    request = api_pb2.ListSessionGroupsRequest(slice_size=9, allowed_statuses=[api_pb2.STATUS_UNKNOWN])
    groups = {
        group.name: group
        for group in list_session_groups.Handler(RequestContext(), context, "", request).run().session_groups
    }
    assert [groups[name].hparams["optimizer.lr"].number_value for name in reports] == [0.25, 0.001]
    assert [groups[name].hparams["model.hidden"].string_value for name in reports] == ["5", "7,3"]
    for name, report in reports.items():
        values = {each.name.tag: each.value for each in groups[name].metric_values}
        assert values["val_loss"] == pytest.approx(report["metrics"]["val_loss"], rel=1e-6)
