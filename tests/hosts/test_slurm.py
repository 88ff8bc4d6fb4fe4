import sys
from pathlib import Path

import pytest

from dtrain.cluster.slurm import cores_per_node
from tests.gates import Gates
from tests.jobs import Run, assert_close, smooth_job, wait_for

EXAMPLE = Path(__file__).parents[2] / "conf/slurm.sbatch"


def test_slurms_list_of_cores_is_read():
    assert cores_per_node("72(x2),36,4(x3)") == [72, 72, 36, 4, 4, 4]


def test_outside_an_allocation_the_mend_is_named(runner, data):
    run = runner.start(smooth_job(data), "cluster.scheduler=kSlurm").finish(2)
    assert "Launch inside sbatch or salloc" in run.text


@pytest.mark.root
@pytest.mark.parametrize("notice", ["time limit", "pre-emption"])
def test_a_job_that_is_given_notice_checkpoints_and_its_requeue_resumes(
    testbed, data, records, alone, shared_folder, notice
):
    from dtrain.data.lmdb_writer import write_lmdb

    for name, (images, labels) in records.items():
        write_lmdb(shared_folder / name, zip(images, labels.tolist(), strict=True))
    gates, workspace = Gates(shared_folder, 7), shared_folder / "run"
    (shared_folder / "job.conf").write_text(gates.added_to(smooth_job(shared_folder)))
    path = f"PATH={Path(sys.executable).parent}:/usr/bin:/bin"
    submit = ["sbatch", "--parsable", f"--chdir={shared_folder}", "--output=run.out", EXAMPLE]
    job = testbed.run(path, *submit, "job.conf", "--workspace", workspace).strip()
    run = Run.__new__(Run)
    run.workspace, run.output = workspace, shared_folder / "run.out"
    try:
        wait_for((shared_folder / "gate-7-reached").exists)
        if notice == "time limit":
            testbed.run("scancel", "--batch", "--signal=USR1", job)
        else:
            testbed.run("scancel", "--signal=TERM", job)  # As at the start of a GraceTime.
        wait_for(lambda: run.status["state"] not in ("running", "stopping"))
        assert (run.status["state"], run.checkpoints) == ("stopped", [7]), run.text
        (shared_folder / "gate-7").unlink()
        if notice == "pre-emption":
            wait_for(lambda: not testbed.run("squeue", "-h", "-j", job))
            testbed.run("scontrol", "requeue", job)
        wait_for(lambda: testbed.run("squeue", "-h", "-o", "%T", "-j", job).strip() == "PENDING")
        wait_for(lambda: run.status["state"] == "finished")
    finally:
        testbed.run("scancel", job, check=False)
    assert "Resuming from step 7" in run.text
    assert_close(run.params, alone.params)
