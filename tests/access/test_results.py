"""Who may fetch and delete a job's results."""

import shutil

import pytest

from mohair.model.ids import ApplicationId
from tests.support import tree, until


@pytest.mark.slow
def test_only_those_who_may_see_a_job_fetch_its_results_even_once_it_is_forgotten(secured, tmp_path):
    ann, eve = secured.user("ann").mohair, secured.user("eve").mohair
    (tmp_path / "input").write_text("shipped")
    script = "echo $MOHAIR_APPLICATION; echo private >model"
    job = ann("run", "--file", str(tmp_path / "input"), "--", "sh", "-c", script).stdout.strip()
    forgotten = ApplicationId(1, 1)
    kept = secured.conf.parent / "job-results/v1"
    [container] = (kept / job).glob("container_*")
    shutil.copytree(container, kept / str(forgotten) / "container_1_0001_01_000001")
    shutil.copy(kept / job / "job.json", kept / str(forgotten))

    for each in (job, str(forgotten)):
        assert "User eve cannot" in eve("fetch", each, "--to", str(tmp_path / "eve"), "--delete", code=1).stderr
        ann("fetch", each, "--to", str(tmp_path / each), "--delete")
        assert tree(tmp_path / each) == {"model": "private\n"}
        assert not (kept / each).exists()
    assert not (tmp_path / "eve").exists()
    assert until(lambda: [line for line in secured.audit() if {"ann", "mohairDeleteResults", job} <= {*line.values()}])
