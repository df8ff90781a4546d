"""A hosted job has no master, and is still an application to REST's clients and on the pages."""

import re

import pytest

import mohair
from mohair import Job, Role
from mohair.client import ClusterClient
from tests.support import until
from tests.web.support import APPS, attempt_of, first_container_of, links, output, section, words

MARKUP = "<b id=x>&amp;</b>"


def test_rest_lists_moves_and_kills_one(team_cluster, team):
    with mohair.connect(team_cluster.conf_dir, user="ann") as connection:
        job = connection.submit(Job(command=["sleep", "600"], memory="1GiB"))
    path, attempt = f"{APPS}/{job.id}", attempt_of(job.id)
    try:
        app = team.wait(job.id, "RUNNING")
        assert (app["applicationType"], app["runningContainers"], app["allocatedMB"]) == ("MOHAIR", 1, 1024)
        assert not app.keys() & {"amContainerLogs", "amHostHttpAddress", "amRPCAddress"}
        assert app["trackingUrl"] == f"{team.url}/cluster/app/{job.id}"
        assert team(f"/proxy/{job.id}/").headers["location"] == f"/cluster/app/{job.id}"
        (listed,) = team.json(f"{path}/appattempts?user.name=ann")["appAttempts"]["appAttempt"]
        assert (listed["appAttemptState"], listed["containerId"], listed["logsLink"]) == ("RUNNING", "", "")
        (container,) = until(lambda: team.json(f"{path}/appattempts/{attempt}/containers?user.name=ann"))["container"]
        assert container["containerState"] == "RUNNING"
        assert team(f"{path}/queue?user.name=admin", "PUT", {"queue": "other"}).status == 200
        assert team(f"{path}/priority?user.name=ann", "PUT", {"priority": 4}).status == 200
        lifetime = {"type": "LIFETIME", "expiryTime": "2100-01-01T00:00:00.000+0000"}
        assert team(f"{path}/timeout?user.name=ann", "PUT", lifetime).status == 200
        app = team.json(path)["app"]
        assert app["timeouts"]["timeout"][0]["remainingTimeInSeconds"] > 0
        assert (app["queue"], app["priority"], app["allocatedMB"]) == ("root.team.other", 4, 1024)
        assert 'mohair_queue_containers{queue="root.team.other",state="running"} 1.0' in team("/metrics").text
    finally:
        team.kill(job.id)
    assert job.status().outcome.exit_code == 143
    with ClusterClient(team_cluster.conf_dir, user="ann") as cluster:
        assert [(each.state, each.master_container) for each in cluster.attempts(job.id)] == [("KILLED", None)]


def test_its_page_has_its_roles_outcome_results_and_each_instances_logs(connection, web, tmp_path):
    (tmp_path / "input").touch()
    script = f"[ $MOHAIR_RANK = 7 ] || echo '{MARKUP}' $MOHAIR_RANK; printf abc >left"
    script += "; [ $MOHAIR_RANK != 44 ] || ! echo no >&2"
    role = Role(script=script, instances=45, memory="8GiB", files=[str(tmp_path / "input")])
    job = connection.submit(Job(name=MARKUP, roles={"fit-2": role}))
    with pytest.raises(mohair.JobFailedError):
        job.wait(60)
    pages = [web(f"/cluster/app/{job.id}").text]
    assert "Exit code 1" in words(pages[0])
    assert f"left 135 bytes on their nodes. mohair fetch {job.id}" in words(section(pages[0], "results"))
    assert "fit-2 45 instances 1 failed 44 succeeded" in words(section(pages[0], "instances"))
    assert words(section(pages[0], "logs")).startswith("Logs of fit-2 44")
    assert output(pages[0]) == [f"{MARKUP} 44\n", "no\n"]
    while later := links(section(pages[-1], "instances"), "[^>]*>Next"):
        pages.append(web(later[0]).text)
    squares = links(pages[0], r' title="\d+: ')
    assert [link for page in pages for link in links(page, ' title="Show its logs"')][:2] == [squares[44], squares[0]]
    assert "41\N{EN DASH}45 of 45" in words(pages[-1])
    shown = [output(web(link).text)[:1] for link in squares]
    assert shown == [[] if rank == 7 else [f"{MARKUP} {rank}\n"] for rank in range(45)]
    assert pages[0].count('<tr id="container_') < 20
    assert not any(MARKUP in page for page in pages)
    row = re.search(rf'<tr id="{job.id}".*?</tr>', web("/cluster").text, re.DOTALL)[0]
    assert f"{job.id} no Exit 1" in words(row)
    own_page = re.search(r'href="([^"]*)">On their own page', pages[0])[1]
    assert output(web(own_page).text) == output(pages[0])
    assert web(f"{own_page}x").status == 400


def test_the_page_of_a_running_one_shows_its_output_and_blames_no_master(connection, web):
    with connection.submit(Job(script="echo begun; sleep 600")) as job:
        page = until(lambda: output(page := web(f"/cluster/app/{job.id}").text) and page)
        assert output(page) == ["begun\n"]
        assert "main 0 Running" in words(section(page, "instances"))
        assert "master" not in page


def test_a_retry_that_runs_is_shown_before_the_try_that_failed(connection, web):
    script = "echo try $MOHAIR_TRY; [ $MOHAIR_TRY = 1 ] && exec sleep 600"
    with connection.submit(Job(script=script, retries=1)) as job:
        page = until(lambda: output(page := web(f"/cluster/app/{job.id}").text) == ["try 1\n"] and page)
        assert "Try 1 exit 1 Try 2 running" in words(page)
        assert output(web(links(page, "[^>]*>Try 1")[0]).text) == ["try 0\n"]


def test_a_reason_names_the_job_that_it_mentions_and_a_killed_one_is_not_called_completed(connection, web):
    with connection.submit(Job(name="the first", script="echo begun; exec sleep 600", grace="1ms")) as first:
        until(lambda: output(web(f"/cluster/app/{first.id}").text))
        second = connection.submit(Job(script="true", after=[first.id]))
        for path in ("/cluster", "/cluster/apps", f"/cluster/app/{second.id}"):
            assert re.search(r"Waiting for[^.]* the first", words(web(path).text)), path
        assert str(second.id) in section(web("/cluster").text, "waiting")
    page = until(lambda: "did not run" in (page := web(f"/cluster/app/{second.id}").text) and page)
    assert "comes after the first" in words(page)
    assert "completed" not in web(f"/cluster/container/{first_container_of(first.id)}").text
