"""A browser's session: what its cookie is worth, and for how long."""

import contextlib
import http.client
import os
import re
import subprocess

import pytest

from mohair.client import Submission
from mohair.model.records import Token
from mohair.web import sessions
from mohair.web.routes import ROUTES
from mohair.wire import calls
from mohair.wire.convert import basics
from tests.web.support import APPS

HERE = sessions.Caller("127.0.0.1")


@pytest.fixture
def ann(secured):
    return secured.user("ann")


def test_signing_in_leads_back_to_the_page_and_nowhere_else(secured, ann):
    sent_to = secured.web("/cluster/apps?show=failed", Accept="text/html").headers["location"]
    assert 'name="token"' in secured.web(sent_to).text
    assert secured.web(sent_to, "POST", "token=wrong").status == 401
    assert secured.web(sent_to, "POST", f"token={ann.text}").headers["location"] == "/cluster/apps?show=failed"
    assert secured.web("/login?then=//127.0.0.1:1/", "POST", f"token={ann.text}").headers["location"] == "/cluster"


def test_the_cookie_is_no_token_and_expires_with_it(secured, ann):
    header = secured.web("/login", "POST", f"token={ann.text}").headers["set-cookie"]
    name, value, seconds = re.fullmatch(r"(.*?)=(.*); HttpOnly; Max-Age=(\d+); Path=/; SameSite=lax", header).groups()
    assert name == f"mohair-session{secured.web.address.partition(':')[2]}"
    assert 0 < int(seconds) <= 3600
    assert "Sign out ann" in secured.web("/cluster", Cookie=f"{name}={value}").text
    assert secured.web("/cluster", Authorization=f"Bearer {value}").status == 401
    assert secured.web("/login", "POST", f"token={value}").status == 401
    assert secured.web("/cluster", Cookie=f"{name}={ann.text}").status == 401


def test_it_counts_only_from_the_address_that_signed_in(secured, ann):
    with contextlib.closing(http.client.HTTPConnection(secured.web.address, source_address=("127.0.0.2", 0))) as other:
        other.request("GET", "/cluster", headers={"Cookie": ann.sign_in()})
        assert other.getresponse().status == 401


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be another user")
def test_on_the_managers_machine_it_counts_only_from_the_account_that_signed_in(secured, ann):
    command = ["curl", "-s", "--noproxy", "*", "-o", os.devnull, "-w", "%{http_code}", "-b", ann.sign_in()]
    command.append(f"http://{secured.web.address}/cluster")
    assert [subprocess.check_output(command, user=uid, text=True) for uid in (54321, 0)] == ["401", "200"]


@pytest.mark.parametrize(("body", "state"), [("key=1-2", "KILLED"), ("key=%C3%A9", "ACCEPTED"), ("", "ACCEPTED")])
def test_a_kill_needs_the_browsers_key_and_a_wrong_one_ends_the_session(secured, ann, body, state):
    cookie = secured.web("/login", "POST", f"token={ann.text}&key=1-2").headers["set-cookie"].partition(";")[0]
    with ann.client() as client:
        app = client.submit(Submission())
        secured.web(f"/cluster/app/{app}/kill", "POST", body, Cookie=cookie)
        assert client.application(app).state == state
        client.kill(app)
    assert secured.web("/cluster", Cookie=cookie).status == (200 if state == "KILLED" else 401)


def test_it_can_change_nothing_but_by_the_kill_button(secured, ann):
    cookie = ann.sign_in()
    with ann.client() as client:
        app = client.submit(Submission())
    for method, path, _ in ROUTES:
        if method != "GET" and not path.endswith(("/login", "/logout", "/kill")):
            reply = secured.web(re.sub(r"\{.*?\}", str(app), path), method, {"state": "KILLED"}, Cookie=cookie)
            assert (reply.status, "session cannot do this" in reply.text) == (403, True), path
    kill = f"/cluster/app/{app}/kill"
    assert secured.web(kill, "POST", Cookie=cookie, Origin="http://127.0.0.1:1").status == 403
    assert secured.web(kill, "POST", Accept="text/html").headers["location"] == f"/login?then=/cluster/app/{app}"
    assert secured.web(f"{APPS}/{app}/state", Cookie=cookie).json["state"] == "ACCEPTED"
    assert secured.web(kill, "POST", Cookie=cookie).status == 303
    assert secured.web(f"{APPS}/{app}/state", Cookie=cookie).json["state"] == "KILLED"


@pytest.mark.parametrize("how", ["signing out", "signing in again", "revoking"])
def test_one_that_has_ended_leads_to_the_sign_in_page(secured, ann, how):
    cookie, elsewhere = ann.sign_in(), ann.sign_in()
    if how == "signing out":
        assert "Max-Age=0" in secured.web("/logout", "POST", Cookie=cookie).headers["set-cookie"]
    elif how == "signing in again":
        secured.web("/login", "POST", f"token={ann.text}", Cookie=cookie)
    else:
        ann.call(calls.CANCEL_TOKEN, token=basics.token(ann.token))
    sent_to = secured.web("/cluster", Cookie=cookie, Accept="text/html").headers["location"]
    assert "Your session has ended" in secured.web(sent_to, Cookie=cookie).text
    assert secured.web("/cluster", Cookie=elsewhere).status == (401 if how == "revoking" else 200)


def test_they_expire_and_are_bounded_and_one_user_cannot_end_anothers(monkeypatch):
    monkeypatch.setattr(sessions, "MAX_IN_ALL", sessions.MAX_EACH + 2)
    table = sessions.Sessions()

    def start(user):
        return table.start(sessions.Session(user, Token(b"", b"", ""), HERE, expires_ms=10))

    ids = [start("ann"), *(start("eve") for _ in range(100))]
    assert [each for each in ids if table.find(each, HERE, 9)] == [ids[0], *ids[-sessions.MAX_EACH :]]
    assert not table.find(ids[0], HERE, 10)
    ids += [start(f"user {number}") for number in range(100)]
    assert sum(bool(table.find(each, HERE, 9)) for each in ids) == sessions.MAX_IN_ALL
