import base64
import uuid
from datetime import UTC, datetime, timedelta

import pytest

from mohair.client import Launch, Resource, Submission
from mohair.model.ids import ApplicationId, ContainerId
from mohair.model.records import ContainerReport, ContainerState, Token
from mohair.web.rest import records
from mohair.wire import credentials
from tests.support import until
from tests.web.support import APPS, HOSTILE, HOSTILE_AS_SHOWN, XML, attempt_of, first_container_of

UNMANAGED = {"unmanaged-AM": True}


def ids(web, query):
    return [app["id"] for app in web.json(f"{APPS}?{query}")["apps"].get("app", [])]


def output(web, app, file="stdout"):
    return web(f"/ws/v1/node/containers/{first_container_of(app)}/logs/{file}?format=raw").body


def test_a_submission_brings_its_files_environment_and_credentials(web, tmp_path):
    (script := tmp_path / "a script").write_text(
        'echo "$GREETING" >$LOG_DIRS/stdout; cp $HADOOP_TOKEN_FILE_LOCATION $LOG_DIRS/t'
    )
    file = {"resource": script.as_uri(), "type": "FILE", "timestamp": str(script.stat().st_mtime_ns // 10**6)}
    token = base64.urlsafe_b64encode(b"\x02id\x02pw\x04kind\x03svc").decode().rstrip("=")
    spec = {
        "commands": {"command": ["bash", "run.sh"]},
        "environment": {"entry": {"key": "GREETING", "value": 42}},
        "service-data": None,
        "local-resources": {"entry": [{"key": "run.sh", "value": file}]},
        "credentials": {
            "tokens": {"entry": [{"key": "mine", "value": token}]},
            "secrets": {"entry": [{"key": "s", "value": "aHVzaA=="}]},
        },
    }
    app = web.submit("", **{"am-container-spec": spec})
    assert web.wait(app, "FAILED")["user"] == "ann"
    assert output(web, app) == b"42\n"
    held = credentials.load(output(web, app, "t"))
    assert (held.tokens["mine"], held.secrets) == (Token(b"id", b"pw", "kind", "svc"), {"s": b"hush"})


def test_an_xml_submission_is_accepted_as_an_editor_saves_it(web):
    app = web.submission("")["application-id"]
    body = f"""\ufeff<?xml version="1.0" encoding="UTF-8"?>\r
        <application-submission-context>\r
          <application-id>{app}</application-id><queue/><unmanaged-AM>false</unmanaged-AM>
          <am-container-spec>
            <commands><command>echo 'a &amp; $EMPTY' &gt;$LOG_DIRS/stdout</command></commands>
            <environment><entry><key>EMPTY</key><value/></entry></environment><local-resources> </local-resources>
          </am-container-spec>
          <max-app-attempts>1</max-app-attempts><resource><memory>256</memory><vCores>1</vCores></resource>
          <application-tags><tag>One</tag><tag>two</tag></application-tags>
        </application-submission-context>"""
    reply = web(APPS, "POST", body.encode(), Content_Type="Application/XML; charset=utf-8")
    assert (reply.status, reply.headers["location"]) == (202, f"{web.url}{APPS}/{app}")
    assert web.wait(app, "FAILED")["applicationTags"] == "one,two"
    assert output(web, app) == b"a & \n"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"application-id": "job"}, "'job' is not an application id"),
        ({"priority": 1 << 31}, "$.priority"),
        ({"resource": {"memory": "lots"}}, "$.resource.memory"),
        ({"resource": {"memory": 1 << 40}}, "greater than maximum"),
        ({"resource": {"memory": -1}}, "less than 0"),
        ({"am-container-spec": {}}, "has no commands.command"),
        ({"am-container-spec": {"environment": {"A": "b"}}}, '.environment`; Hadoop writes a map as {"entry"'),
        ({"am-container-spec": {"local-resources": {"a": {}}}}, "unknown field `a`"),
        ({"application-tags": {"tags": ["a"]}}, "unknown field `tags`"),
        (
            {
                "am-container-spec": {
                    "commands": {"command": "x"},
                    "service-data": {"entry": {"key": "k", "value": "a"}},
                }
            },
            "'k' is not base64",
        ),
    ],
)
def test_a_wrong_submission_is_refused_by_its_field(web, change, words):
    submission = web.submission("true")
    reply = web(APPS, "POST", submission | change)
    assert reply.status == 400
    assert words in reply.json["RemoteException"]["message"]
    assert web(f"{APPS}/{submission['application-id']}").status == 404


@pytest.mark.parametrize(
    ("media", "body", "status"),
    [
        ("text/plain", b"{}", 415),
        ("application/json", b"{", 400),
        ("application/json", b"[" * 100_000, 400),
        ("application/json", b'{"application-name": "\xff"}', 400),
        ("application/json", b'{"application-name": "\\ud800"}', 400),
        (XML, b"<a>" * 1000, 400),
        (XML, b'<!DOCTYPE a [<!ENTITY e "x">]><a>&e;</a>', 400),
    ],
)
def test_an_unreadable_body_is_refused(web, media, body, status):
    reply = web(APPS, "POST", body, Content_Type=media)
    assert (reply.status, list(reply.json)) == (status, ["RemoteException"])


@pytest.mark.parametrize(
    ("accept", "start"),
    [
        ("*/*", b'{"clusterInfo"'),
        ("text/html,application/xml;q=0.9,*/*;q=0.8", b"<?xml"),
        ("application/xml;q=0.5, application/json", b'{"clusterInfo"'),
        ("*/*, application/xml", b"<?xml"),
        ("text/plain, application/json;q=0", b'{"RemoteException":{"exception":"NotAcceptableException"'),
    ],
)
def test_the_accept_header_chooses_json_or_xml(web, accept, start):
    assert web("/ws/v1/cluster/info/", Accept=accept).body.startswith(start)


def test_applications_are_filtered_and_paged(web):
    tag = uuid.uuid4().hex
    more = {"application-tags": {"tag": tag.upper()}, **UNMANAGED}
    first, second, third = (
        web.submit("", **more, **{"application-name": name, "application-type": kind})
        for name, kind in (("Straße one", "SPARK"), ("two", "SPARK"), ("two", tag[:9]))
    )
    web.kill(first)
    web.kill(third)
    for query, expected in {
        "": [third, second, first],
        "limit=2": [third, second],
        f"limit=1&after={third}": [second],
        f"after={second}": [first],
        "states=killed,failed": [third, first],
        "state=ACCEPTED": [second],
        "finalStatus=UNDEFINED": [second],
        "applicationTypes=spark": [second, first],
        "name=two&user=ann&queue=default": [third, second],
        "user=bob": [],
        "q=ONE+strasse": [first],
        "finishedTimeBegin=1": [third, first],
        "startedTimeEnd=1": [],
    }.items():
        assert ids(web, f"applicationTags={tag}&{query}") == expected, query
    statistics = web.json(f"/ws/v1/cluster/appstatistics?applicationTypes={tag[:9]}&states=killed,accepted")
    assert [(row["state"], row["count"]) for row in statistics["appStatInfo"]["statItem"]] == [
        ("ACCEPTED", 0),
        ("KILLED", 1),
    ]
    web.kill(second)


def test_a_parent_queue_has_the_unfinished_applications_beneath_it(team):
    ended, waiting = (team.submit("", queue="other", **UNMANAGED) for _ in range(2))
    team.kill(ended)
    for queue, expected in {
        "other": [waiting, ended],
        "team": [waiting],
        "root.team": [waiting],
        "default": [],
    }.items():
        assert [app for app in ids(team, f"queue={queue}") if app in (ended, waiting)] == expected, queue
    team.kill(waiting)


def test_an_id_that_was_guessed_is_not_issued(web, shared_cluster):
    def guess(last):
        guessed = ApplicationId(last.cluster_timestamp, last.number + 1)
        assert web(f"{APPS}?user.name=ann", "POST", {"application-id": str(guessed), **UNMANAGED}).status == 202
        web.kill(guessed)
        return guessed

    guessed = guess(ApplicationId.parse(web.submission("")["application-id"]))
    issued = ApplicationId.parse(web.submission("")["application-id"])
    assert issued > guessed
    guess(issued)
    with shared_cluster.client() as cluster:
        cluster.kill(app := cluster.submit(Submission(name="mine")))
    assert web.json(f"{APPS}/{app}")["app"]["name"] == "mine"


def test_markup_and_control_characters_are_shown_as_text(web):
    app = web.submit("", **{"application-name": HOSTILE + "\r\n"}, **UNMANAGED)
    web.kill(app)
    assert web.json(f"{APPS}/{app}")["app"]["name"] == HOSTILE + "\r\n"
    assert web(f"{APPS}/{app}", Accept=XML).xml.findtext("name") == HOSTILE_AS_SHOWN + "\r\n"
    assert web(f"{APPS}?q={app}", Accept=XML).xml.findtext("app/name") == HOSTILE_AS_SHOWN + "\r\n"
    assert "\u2400<" in web(f"{APPS}?state=%00%3C", Accept=XML).xml.findtext("message")
    for page in (
        f"/cluster/app/{app}",
        f"/cluster/apps?q={app}",
        "/cluster/app/%3Cscript%3Ewindow",
        "/cluster/apps?%3Cscript%3Ewindow=%00",
    ):
        text = web(page).text
        assert "&lt;script&gt;window" in text
        assert not any(raw in text for raw in ("<script>", "\x00", "\x1b"))


def test_moving_and_changing_need_the_owner_or_an_administrator(team):
    app = team.submit("", **UNMANAGED)
    later = (datetime.now(UTC) + timedelta(days=1)).replace(microsecond=0)
    expiry = f"{later:%Y-%m-%dT%H:%M:%S}.000+0000"
    for route, body, user in (
        ("queue", {"queue": "other"}, "ann"),
        ("priority", {"priority": 50}, "admin"),
        ("timeout", {"timeout": {"type": "LIFETIME", "expiryTime": expiry}}, "ann"),
        ("state", {"state": "KILLED"}, "admin"),
    ):
        assert team(f"{APPS}/{app}/{route}?user.name=bob", "PUT", body).status == 403
        assert team(f"{APPS}/{app}/{route}?user.name={user}", "PUT", body).status == 200
    found = team.json(f"{APPS}/{app}")["app"]
    assert (found["queue"], found["priority"], found["state"]) == ("root.team.other", 9, "KILLED")
    assert found["timeouts"]["timeout"][0]["expiryTime"] == expiry
    assert team(f"{APPS}/{app}/queue", "PUT", {"queue": "default"}).text == "App in KILLED state cannot be moved."


def test_a_containers_record_follows_it_from_grant_to_exit(web, master):
    first, second = master.obtain(), master.obtain(Resource(512, 2))
    attempt = f"apps/{master.application}/appattempts/{attempt_of(master.application)}"
    path = f"/ws/v1/cluster/{attempt}/containers"

    def record():
        return web.json(f"{path}/{second.id}")["container"]

    running = record()
    assert (running["allocatedMB"], running["allocatedVCores"], running["allocatedGCores"]) == (512, 2, 0)
    assert (running["containerState"], running["finishedTime"], running["assignedNodeId"]) == (
        "RUNNING",
        0,
        str(second.node),
    )
    until(lambda: record()["elapsedTime"] > running["elapsedTime"])
    assert web(f"{path}/{second.id}", Accept=XML).xml.tag == "container"
    assert [each["containerId"] for each in web.json(f"{path}?limit=1&after={first.id}")["container"]] == [
        str(second.id)
    ]

    master.nodes.start(second, Launch("echo so long >&2; exit 7"))
    master.outcome(second)
    ended = record()
    assert (ended["containerState"], ended["containerExitStatus"]) == ("COMPLETE", 7)
    assert ended["elapsedTime"] == ended["finishedTime"] - ended["startedTime"]
    assert "so long" in ended["diagnosticsInfo"]
    assert "so long" in web(ended["logUrl"]).text
    assert len(web.json(path)["container"]) == 1
    assert web.json(f"/ws/v1/applicationhistory/{attempt}/containers")["container"][1] == ended


def test_a_container_with_no_node_or_size_has_a_record():
    unplaced = ContainerReport(
        id=ContainerId.parse("container_1_0001_01_000001"), state=ContainerState.NEW, created_ms=0
    )
    record = records.container(unplaced)
    assert (record["allocatedMB"], record["allocatedGCores"], record["elapsedTime"]) == (0, 0, 0)
    assert not record.keys() & {"assignedNodeId", "nodeId", "logUrl", "nodeHttpAddress"}


def test_a_waiting_application_says_why_and_what_it_asks_for(web, master):
    master.obtain()
    master.manager.ask(Resource(8192, 1))
    master.manager.allocate()
    app = web.json(f"{APPS}/{master.application}")["app"]
    assert app["diagnostics"].startswith("Waiting for 1 container")
    assert [(row["capability"]["memory"], row["numContainers"]) for row in app["resourceRequests"]] == [(8192, 1)]
    assert (app["allocatedMB"], app["runningContainers"], app["clusterUsagePercentage"]) == (1024, 1, 12.5)
    assert "resourceRequests" not in web.json(f"{APPS}/{master.application}?deSelects=resourceRequests")["app"]
    page = web(app["trackingUrl"]).text
    assert "Waiting for 1 container" in page
