"""A run that takes milliseconds, for tests of what surrounds the training."""

STEPS_PER_EPOCH = 4

DATA = ["--data.shape=6", "--data.classes=3", "--data.samples=32", "--data.val-samples=16", "--data.test-samples=8"]
MODEL = ["--model.hidden=5", *DATA, "--threads=1"]
RUN = [*MODEL, "--global-batch-size=8", "--log-every-n-steps=1"]


def column(levin, report, name):
    """A column of metrics.csv, by step."""
    return {int(row["step"]): float(row[name]) for row in levin.rows(report) if row.get(name)}


def rates(levin, steps, *options):
    """The learning rate of each step."""
    report = levin.json(
        "fit", *MODEL, "--log-every-n-steps=1", "--callbacks=lr_monitor", f"--max-steps={steps}", *options
    )
    return list(column(levin, report, "lr").values())
