import os
import subprocess
import sys

import pytest

from tests.web.support import APPS


@pytest.fixture
def sensitive(web, master):
    """A submission, two ways to kill, and two ways to read a log, the last on the node's own port."""
    container = master.run("echo secret").id
    node = web.json("/ws/v1/cluster/nodes")["nodes"]["node"][0]["nodeHTTPAddress"]
    submission = web.submission("true")
    yield [
        (web.url + APPS, "POST", submission),
        (f"{web.url}{APPS}/{master.application}/state", "PUT", {"state": "KILLED"}),
        (f"{web.url}/cluster/app/{master.application}/kill", "POST", None),
        (f"{web.url}/cluster/container/{container}", "GET", None),
        (f"http://{node}/ws/v1/node/containers/{container}/logs/prelaunch.out", "GET", None),
    ]
    assert web.json(f"{APPS}/{master.application}/state") == {"state": "RUNNING"}
    assert web(f"{APPS}/{submission['application-id']}").status == 404


def test_a_foreign_host_or_origin_can_do_nothing(web, sensitive):
    for headers in ({"Host": "rebound.example"}, {"Origin": "http://127.0.0.1:1"}, {"Sec_Fetch_Site": "cross-site"}):
        assert [web(*each, **headers).status for each in sensitive] == [403] * len(sensitive)


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="needs root, to become another user")
def test_another_user_can_do_nothing(sensitive):
    program = f"""
import encodings.idna, http.client, json, os, urllib.parse
os.setuid(65534)
for url, method, body in {sensitive!r}:
    url = urllib.parse.urlsplit(url)
    connection = http.client.HTTPConnection(url.netloc)
    connection.request(method, url.path, json.dumps(body), {{"Content-Type": "application/json"}})
    print(connection.getresponse().status)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["403"] * len(sensitive)


def test_a_body_over_the_limit_is_refused(web):
    reply = web(APPS, "POST", b" " * ((4 << 20) + 1), Content_Type="application/json")
    assert (reply.status, reply.text) == (413, "a request's body may have at most 4,194,304 bytes\n")
