"""Two hosts in network namespaces, with a stand-in for the jsrun of LSF."""

import shlex

import pytest
from support.jobs import JobFiles
from support.ranks import has_plugin, two_hosts, with_names

pytestmark = pytest.mark.cluster

# It starts one task for each resource set, through the scripts on-0 and on-1.
JSRUN = """#!/bin/bash
set -eu
while [[ $1 == --* ]]; do declare "${1#--}=$2" && shift 2; done
((tasks_per_rs == 1))
for ((rank = 0; rank < nrs; rank++)); do
    JSM_NAMESPACE_SIZE=$nrs JSM_NAMESPACE_RANK=$rank JSM_NAMESPACE_LOCAL_RANK=$((rank % rs_per_host)) \\
        sh "on-$((rank / rs_per_host))" "$@" &
    tasks+=($!)
done
for task in "${tasks[@]}"; do wait "$task"; done
"""


def test_the_manuals_job_file(levin, require):
    require(has_plugin("collective_gloo"), "Levin was built without Gloo")
    job = JobFiles(levin, "clusters/lsf.md")
    (levin.folder / "jsrun").write_text(JSRUN)
    (levin.folder / "jsrun").chmod(0o755)
    (levin.folder / "hosts").write_text("192.0.2.1 first\n192.0.2.2 second\n")
    (levin.folder / "ranks").write_text("launch\n" + "first\n" * 16 + "second\n" * 16)
    env = {"PATH": f"{levin.folder}:{job.env['PATH']}", "LSB_JOBID": 4321, "LSB_DJOB_RANKFILE": "ranks"}
    with two_hosts(require) as hosts:
        for node, host in enumerate(hosts):
            (levin.folder / f"on-{node}").write_text(f'exec {shlex.join([*host.prefix, *with_names("hosts")])} "$@"\n')
        assert " under lsf," in levin.run(program="./train.lsf", env=env).stderr
    job.check([2, 2])
