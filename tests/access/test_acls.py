"""Walks every route and method, so that one which is added must be put in a list here, or be closed."""

import contextlib
import http.server
import re
import threading
from collections.abc import MutableSequence
from types import SimpleNamespace

import pytest

from mohair.client import Launch, Resource, Submission
from mohair.manager.security.rpc_rules import RULES
from mohair.model.errors import AccessDeniedError, MohairError, UnsupportedCallError
from mohair.model.ids import AttemptId, ContainerId
from mohair.system.common import user_name
from mohair.web.routes import ROUTES
from mohair.wire import calls, pb
from mohair.wire.convert import basics
from tests.access.support import call_at
from tests.support import ONE_GIB, until
from tests.web.support import APPS, links, words

PRIVATE = "only-for-ann"
ALL_CALLS = [each for each in vars(calls).values() if isinstance(each, calls.Call)]

NO_TOKEN = re.compile(r"GET /(health|login|static/.*)|POST /log(in|out)")
ANY_USER = re.compile(
    r"POST /ws/v1/cluster/apps(/new-application)?"
    r"|GET /ws/v1/cluster(/(info|userinfo|metrics|scheduler|appstatistics|usage|apps|nodes.*|[a-z-]*label[a-z-]*))?"
    r"|GET /ws/v1/cluster/apps/\{application\}(/(state|queue|priority|timeouts.*))?"
    r"|GET /(|node|metrics|applicationhistory|proxy/redirect/.*|ws/v1/node(/info)?|ws/v1/applicationhistory/apps)"
    r"|GET /cluster(/(cluster|apps.*|scheduler|nodes.*|usage))?"
)
ANY_USERS_CALLS = re.compile(
    "getNewApplication|get(Application|Job)Report|getApplications|getCluster.*|getQueue.*|getResourceTypeInfo"
    "|get(Node|Label|Attribute)s?To.*|mohair(AwaitState|Capabilities|Usage)|.*Tokens?|.*Ticket.*"
)


def submit(user, command, **acls):
    with user.client() as client:
        app = client.submit(Submission(master=Launch(command, acls=acls), master_size=ONE_GIB, max_attempts=1))
        until(lambda: any(PRIVATE.encode() in each.data for each in client.logs(app)))
    attempt = AttemptId(app, 1)
    return SimpleNamespace(application=app, attempt=attempt, container=ContainerId(attempt, 1))


@pytest.fixture(scope="module")
def users(secured):
    return SimpleNamespace(**{name: secured.user(name) for name in ("ann", "ada", "eve", "quinn", "vic", "mo")})


@pytest.fixture(scope="module", params=["running", "ended"])
def anns(request, users):
    """One that has failed has the end of its output in its diagnostics."""
    running = request.param == "running"
    job = submit(users.ann, f"echo {PRIVATE} > <LOG_DIR>/stderr; {'sleep 600' if running else 'false'}", VIEW_APP="vic")
    with users.ann.client() as client:
        assert running or PRIVATE in client.wait(job.application, 60).diagnostics
        yield job
        client.kill(job.application)


def filled(path, job, node="127.0.0.1:1"):
    values = vars(job) | {"file": "stderr", "kind": "LIFETIME", "state": "RUNNING", "name": "mohair.css", "node": node}
    return re.sub(r"\{(\w+)[^}]*\}", lambda match: str(values.get(match[1], "x")), path)


def about(call, job):
    """The request, naming the job in whichever fields can."""
    request = call.request()
    for field in call.request.DESCRIPTOR.fields:
        value = {
            "ApplicationIdProto": basics.application_id(job.application),
            "ApplicationAttemptIdProto": basics.attempt_id(job.attempt),
            "ContainerIdProto": basics.container_id(job.container),
            "ApplicationSubmissionContextProto": pb.ApplicationSubmissionContextProto(
                application_id=basics.application_id(job.application)
            ),
        }.get(field.message_type and field.message_type.name)
        if value is not None:
            target = getattr(request, field.name)
            target.MergeFrom([value] if isinstance(target, MutableSequence) else value)
    return request


def test_without_a_token_no_route_answers(secured, anns):
    for method, path, _ in ROUTES:
        reply = secured.web(filled(path, anns) + "?user.name=ann", method)
        assert reply.status == 401 or NO_TOKEN.fullmatch(f"{method} {path}"), path
        assert str(anns.application) not in reply.text


def test_another_user_is_refused_or_shown_nothing_private_on_every_route(users, anns):
    for method, path, _ in ROUTES:
        route, reply = f"{method} {path}", users.eve.web(filled(path, anns), method, {"state": "KILLED"})
        assert (reply.status == 403) != bool(NO_TOKEN.fullmatch(route) or ANY_USER.fullmatch(route)), route
        assert PRIVATE not in reply.text, route


@pytest.mark.parametrize("name", ["ann", "ada", "quinn", "vic"])
def test_the_owner_admins_and_viewers_read_all_of_an_application(users, anns, name):
    user, shown = getattr(users, name), ""
    for method, path, _ in ROUTES:
        if method == "GET" and re.search("application}|attempt}|container}", path):
            reply = user.web(filled(path, anns))
            assert reply.status < 400 or reply.status == 404, path
            shown += reply.text
    assert PRIVATE in shown
    with user.client() as client:
        assert PRIVATE.encode() in b"".join(each.data for each in client.logs(anns.application))


@pytest.mark.parametrize("name", ["eve", "vic"])
def test_no_page_offers_what_the_authorizer_would_refuse(users, anns, name):
    user, found = getattr(users, name), ["/cluster"]
    with users.ann.client() as client:
        large = [client.submit(Submission(master=Launch("sleep 600"), master_size=Resource(8192, 1))) for _ in "ab"]
        for path in found:
            reply = user.web(path)
            assert reply.status in (200, 302), path
            assert "/kill" not in reply.text or f"user={name}" in reply.text, path
            assert name == "vic" or str(anns.container) not in reply.text, path
            found += {each for each in links(reply.text) if "?" not in each} - {*found, "/metrics", "/health"}
        overview = words(user.web("/cluster").text)
        for app in reversed(large):
            client.kill(app)
    assert (f"/cluster/app/{anns.application}" in found) == (name == "vic")
    assert "Only ann and admins may see the details" in overview


def test_ones_own_page_does_not_show_anothers_container(users, anns):
    own = submit(users.eve, f"echo {PRIVATE} > <LOG_DIR>/out")
    assert users.eve.web(f"/cluster/app/{own.application}?container={anns.container}").status == 404


def test_another_user_is_refused_or_told_nothing_private_by_every_call(secured, users, anns):
    for call in ALL_CALLS:
        for port in (calls.CLIENT, calls.ADMIN):
            try:
                answer = str(call_at(secured.address(port), users.eve.token, call, about(call, anns)))
            except UnsupportedCallError:
                continue
            except AccessDeniedError:
                assert call.name in RULES, f"give {call.name} a rule in manager/security/rpc_rules.py"
                continue
            except MohairError as error:
                answer = str(error)
            assert ANY_USERS_CALLS.fullmatch(call.name), call.name
            assert PRIVATE not in answer, call.name
    viewable = users.eve.call(calls.APPLICATIONS, scope="VIEWABLE").applications
    assert {each.user for each in viewable} <= {"eve"}
    seen = users.vic.call(calls.APPLICATIONS, scope="VIEWABLE").applications
    assert basics.application_id(anns.application) in [each.applicationId for each in seen]


def test_a_users_token_opens_neither_a_node_nor_the_masters_port(secured, users, anns):
    node = basics.read_node_id(users.ann.call(calls.NODES, nodeStates=["NS_RUNNING"]).nodeReports[0].nodeId)
    for address, call in ((node, calls.READ_LOGS), (secured.address(calls.MASTER), calls.ALLOCATE)):
        with pytest.raises(MohairError, match="refuses your token"):
            call_at(address, users.ann.token, call, about(call, anns))


@pytest.mark.parametrize(("name", "may"), [("ada", True), ("quinn", True), ("mo", True), ("vic", False)])
def test_who_may_kill(secured, users, name, may):
    job = submit(users.ann, f"echo {PRIVATE} > <LOG_DIR>/out; sleep 600", VIEW_APP="vic", MODIFY_APP="mo")
    reply = getattr(users, name).web(f"{APPS}/{job.application}/state", "PUT", {"state": "KILLED"})
    users.ann.call(calls.KILL, application_id=basics.application_id(job.application))
    assert reply.status == (200 if may else 403)

    def detail():
        return [(e["user"], e["action"], e["outcome"]) for e in secured.audit() if e["subject"] == str(job.application)]

    until(lambda: len(detail()) == 3)
    assert detail() == [
        ("ann", "submitApplication", "done"),
        (name, f"PUT {APPS}/{{application}}/state", "done" if may else "denied"),
        ("ann", "forceKillApplication", "done"),
    ]


@pytest.mark.parametrize("by_rest", [False, True], ids=["rpc", "rest"])
@pytest.mark.parametrize("name", [user_name(), "ada", "mo", "eve"], ids=["the cluster's own", "admin", "acl", "other"])
def test_rpc_and_rest_agree_on_who_may_change_an_application(secured, users, name, by_rest):
    """yarn.admin.acl names only ada's group, and the cluster's own user is an admin all the same."""
    command = f"trap '' QUIT; echo {PRIVATE} > <LOG_DIR>/out; sleep 600"  # It must outlive the signal.
    job, user = submit(users.ann, command, MODIFY_APP="mo"), secured.user(name)
    app, path, later = (
        basics.application_id(job.application),
        f"{APPS}/{job.application}",
        "2099-01-01T00:00:00.000+0000",
    )
    lifetime = [{"application_timeout_type": "APP_TIMEOUT_LIFETIME", "expire_time": later}]
    by_call = [
        (calls.MOVE, {"application_id": app, "target_queue": "default"}),
        (calls.SET_PRIORITY, {"applicationId": app, "applicationPriority": {"priority": 1}}),
        (calls.SET_LIFETIME, {"applicationId": app, "application_timeouts": lifetime}),
        (calls.SIGNAL, {"container_id": basics.container_id(job.container), "command": "OUTPUT_THREAD_DUMP"}),
        (calls.KILL, {"application_id": app}),
    ]
    by_route = {
        "queue": {"queue": "default"},
        "priority": {"priority": 1},
        "timeout": {"timeout": {"type": "LIFETIME", "expiryTime": later}},
        "state": {"state": "KILLED"},
    }
    if by_rest:
        statuses = [user.web(f"{path}/{route}", "PUT", body).status for route, body in by_route.items()]
        assert statuses == [403 if name == "eve" else 200] * 4
    else:
        for call, fields in by_call:
            with pytest.raises(AccessDeniedError, match="MODIFY_APP") if name == "eve" else contextlib.nullcontext():
                user.call(call, **fields)
    assert (users.ann.web(f"{path}/state").json["state"] == "KILLED") == (name != "eve")
    users.ann.call(calls.KILL, application_id=app)


def test_a_queue_takes_only_whom_it_names_and_only_an_admin_operates(users):
    with users.eve.client() as client, pytest.raises(MohairError, match="does not have permission to submit"):
        client.submit(Submission(queue="other"))
    with pytest.raises(AccessDeniedError, match=r"yarn\.admin\.acl"):
        users.quinn.call(calls.GROUPS, user="ada")
    assert users.ada.call(calls.GROUPS, user="ada").groups == ["wheel"]


def test_a_masters_page_runs_no_script_and_gets_no_token(secured, users):
    class Page(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(str(self.headers).encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Page) as server, users.ann.client() as client:
        threading.Thread(target=server.handle_request, daemon=True).start()
        app = client.submit(Submission())
        with client.master(app) as master:
            master.register(tracking_url=f"http://127.0.0.1:{server.server_port}")
            assert users.eve.web(f"/proxy/{app}/").status == 403
            reply = users.ann.web(f"/proxy/{app}/", Cookie=(cookie := users.ann.sign_in()), Sec_Fetch_Dest="document")
        client.kill(app)
    assert "proxy-user=ann" in reply.text
    assert users.ann.text not in reply.text
    assert cookie.partition("=")[2] not in reply.text
    assert reply.headers["content-security-policy"].startswith("default-src 'none'; style-src")


def test_another_users_capped_sweep_is_listed_as_running(users):
    job = users.ann.mohair("run", "--detach", "-n", "3", "--max-running", "1", "sleep", "300").stdout.strip()
    try:
        until(lambda: job in users.eve.mohair("apps", "--state", "running").stdout)
    finally:
        users.ann.mohair("kill", job)
