"""A plain HTTP client for the tests of the web routes. It follows no redirect and uses no proxy."""

import contextlib
import html
import http.client
import json
import re
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import urlsplit
from xml.etree import ElementTree

from mohair.config.properties import read_directory
from tests.support import until

APPS = "/ws/v1/cluster/apps"
XML = "application/xml"
HOSTILE = "<script>window.ran = 1</script>&\"'\x00\x1b]]>"
HOSTILE_AS_SHOWN = HOSTILE.replace("\x00", "\u2400").replace("\x1b", "\u241b")
QUEUES = {
    f"yarn.scheduler.capacity.{key}": value
    for key, value in {
        "root.queues": "default,team",
        "root.default.capacity": "50",
        "root.default.user-limit-factor": "2",
        "root.team.capacity": "50",
        "root.team.queues": "other",
        "root.team.other.capacity": "100",
        "maximum-am-resource-percent": "0.5",
    }.items()
}


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def text(self):
        return self.body.decode()

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def xml(self):
        return ElementTree.fromstring(self.body)


class Web:
    def __init__(self, address):
        self.address = address
        self.url = f"http://{address}"

    @classmethod
    def of(cls, conf_dir):
        return cls(read_directory(conf_dir, "yarn-site.xml").text("yarn.resourcemanager.webapp.address"))

    def __call__(self, path, method="GET", body=None, **headers):
        """`path` may be a whole URL on loopback. A body that is a dictionary is sent as JSON."""
        parts = urlsplit(path if path.startswith("http://") else self.url + path)
        assert parts.hostname == "localhost" or ip_address(parts.hostname).is_loopback
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        if isinstance(body, dict):
            body, headers = json.dumps(body), {"Content-Type": "application/json"} | headers
        with contextlib.closing(http.client.HTTPConnection(parts.netloc, timeout=60)) as connection:
            connection.request(method, parts._replace(scheme="", netloc="").geturl(), body, headers)
            reply = connection.getresponse()
            return Reply(reply.status, reply.headers, reply.read())

    def json(self, path):
        reply = self(path)
        assert reply.status == 200, reply.text
        return reply.json

    def submission(self, command, **more):
        return {
            "application-id": self(f"{APPS}/new-application?user.name=ann", "POST").json["application-id"],
            "application-name": "by REST",
            "am-container-spec": {"commands": {"command": command}},
            "max-app-attempts": 1,
            "resource": {"memory": 1024, "vCores": 1},
            **more,
        }

    def submit(self, command, **more):
        submission = self.submission(command, **more)
        reply = self(f"{APPS}?user.name=ann", "POST", submission)
        assert reply.status == 202, reply.text
        return submission["application-id"]

    def kill(self, application):
        assert self(f"{APPS}/{application}/state?user.name=ann", "PUT", {"state": "KILLED"}).status == 200

    def wait(self, application, *states):
        until(lambda: self.json(f"{APPS}/{application}/state")["state"] in states)
        return self.json(f"{APPS}/{application}")["app"]


def section(page, name):
    return re.search(rf'<section[^>]* id="{name}".*?</section>', page, re.DOTALL)[0]


def words(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def output(page):
    return [html.unescape(text) for text in re.findall(r"data-follow>\n(.*?)</pre>", page, re.DOTALL)]


def links(markup, rest=""):
    """The addresses of the links whose tags go on as the pattern `rest` does."""
    return [html.unescape(each) for each in re.findall(rf'<a [^>]*href="(/[^"#]*)[^"]*"{rest}', markup)]


def attempt_of(application):
    return f"{str(application).replace('application', 'appattempt')}_000001"


def first_container_of(application):
    return f"{str(application).replace('application', 'container')}_01_000001"
