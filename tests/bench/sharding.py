"""Prints the speed of each sharded strategy as a share of ddp's, on the gpt benchmark.

    python3 tests/bench/sharding.py bin/levin

The strategies take turns, so that a busy machine slows them alike. Further options go to `levin fit`.
"""

import argparse
import json
import statistics
import subprocess

STRATEGIES = ["ddp", "deepspeed_stage_1", "ddp_sharded", "ddp_fully_sharded"]
WORKLOAD = [
    "--model=gpt", "--batch-size=8", "--devices=2", "--threads=1", "--accelerator=cpu", "--max-steps=17",
    "--data.val-samples=0", "--data.test-samples=0", "--logger=false", "--enable-checkpointing=false",
    "--enable-progress-bar=false", "--json",
]  # fmt: skip


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("levin", help="the command to time")
    parser.add_argument("--rounds", type=int, default=5)
    arguments, options = parser.parse_known_args()

    times = {strategy: [] for strategy in STRATEGIES}
    for _ in range(arguments.rounds):
        for strategy in STRATEGIES:
            command = [arguments.levin, "fit", *WORKLOAD, f"--strategy={strategy}", *options]
            result = subprocess.run(command, capture_output=True, text=True, check=False)
            if result.returncode != 0:
                raise SystemExit(result.stderr)
            times[strategy].append(json.loads(result.stdout)["step_ms"])

    print(f"{'strategy':<20}{'step, ms':>10}{'fastest':>10}{'of ddp':>10}")
    for strategy, steps in times.items():
        share = statistics.median(plain / step for plain, step in zip(times["ddp"], steps))
        print(f"{strategy:<20}{statistics.median(steps):>10.2f}{min(steps):>10.2f}{share:>10.1%}")


if __name__ == "__main__":
    main()
