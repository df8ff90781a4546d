"""Runs the same jobs on any YARN, and gathers what each REST route then says, in JSON and in XML."""

import contextlib
from datetime import UTC, datetime, timedelta

from mohair.client import ClusterClient, Launch, Resource
from tests.support import Master, until
from tests.web.support import APPS, XML, Web

CLUSTER = "/ws/v1/cluster"
HISTORY = "/ws/v1/applicationhistory"
ABSENT = "application_1_0001"
AS_ANN = "?user.name=ann"


class Tour:
    def __init__(self, conf_dir, history_address=None):
        self.replies = {}
        self._conf_dir = conf_dir
        self._web = Web.of(conf_dir)
        self._history = f"http://{history_address or self._web.address}{HISTORY}"

    def look(self, name, path, method="GET", body=None):
        # Hadoop's history server has two writers of JSON, and which it uses changes from one start to the next.
        if not path.startswith(self._history):
            self.replies[name] = self._web(path, method, body, Accept="application/json")
        self.replies[f"{name}, as XML"] = self._web(path, method, body, Accept=XML)

    def scheduler(self):
        """Enough for the routes that differ among the schedulers."""
        self.look("idle scheduler", f"{CLUSTER}/scheduler")
        with self._running():
            self.look("busy scheduler", f"{CLUSTER}/scheduler")
            self.look("metrics", f"{CLUSTER}/metrics")
        return self.replies

    def everything(self):
        self._empty()
        failed = self._web.submit("echo why >&2; exit 3", **{"application-tags": {"tag": ["One", "two"]}})
        self._web.wait(failed, "FAILED")
        with self._running() as (app, container):
            self._cluster()
            self._application("running", app)
            self._node(app, container)
        self._changes()
        self._application("failed", failed)
        self._past(failed)
        self._mistakes(failed)
        return self.replies

    @contextlib.contextmanager
    def _running(self):
        with ClusterClient(self._conf_dir, user="ann") as cluster, contextlib.closing(Master(cluster)) as master:
            container = master.obtain()
            master.nodes.start(container, Launch("echo 0123456789 >$LOG_DIRS/out; exec sleep 600"))
            until(lambda: "0123" in self._web(self._logs(container) + "/out").text)
            master.manager.ask(Resource(8192, 1))
            master.manager.allocate()
            yield master.application, container

    def _logs(self, container):
        return f"http://{container.http_address}/ws/v1/node/containers/{container.id}/logs"

    def _empty(self):
        self.look("no apps", APPS)
        self.look("no statistics", f"{CLUSTER}/appstatistics")
        self.look("no nodes", f"{CLUSTER}/nodes?states=LOST")
        until(lambda: b"null" not in self._web(f"{CLUSTER}/nodes").body)  # Mohair's figures are, until they are known.
        self.look("idle nodes", f"{CLUSTER}/nodes")
        self.look("idle scheduler", f"{CLUSTER}/scheduler")
        self.look("no past apps", f"{self._history}/apps")
        node = self._web.json(f"{CLUSTER}/nodes")["nodes"]["node"][0]["nodeHTTPAddress"]
        for route in ("apps", "containers"):
            self.look(f"idle node's {route}", f"http://{node}/ws/v1/node/{route}")

    def _cluster(self):
        node = self._web.json(f"{CLUSTER}/nodes")["nodes"]["node"][0]["id"]
        self.look("root", CLUSTER)
        for route in ("info", "metrics", "scheduler", "nodes", "scheduler-conf", "get-node-labels"):
            self.look(route, f"{CLUSTER}/{route}")
        for route in ("get-node-to-labels", "label-mappings", "get-rm-node-labels", "userinfo"):
            self.look(route, f"{CLUSTER}/{route}")
        self.look("node", f"{CLUSTER}/nodes/{node}")
        self.look("node's labels", f"{CLUSTER}/nodes/{node}/get-labels")
        self.look("statistics", f"{CLUSTER}/appstatistics?states=running,failed&applicationTypes=yarn")
        self.look("running apps", f"{APPS}?states=running")
        self.look("fewer fields", f"{APPS}?states=running&deSelects=resourceRequests,timeouts,resourceInfo")
        self.look("new application", f"{APPS}/new-application{AS_ANN}", "POST")
        for name, key in (("valid", "maximum-capacity"), ("invalid", "capacity")):
            entries = {"entry": [{"key": key, "value": "90"}]}
            change = {"update-queue": [{"queue-name": "root.default", "params": entries}]}
            self.look(f"{name} change", f"{CLUSTER}/scheduler-conf/validate{AS_ANN}", "POST", change)

    def _application(self, name, app):
        self.look(f"{name} app", f"{APPS}/{app}")
        for route in ("appattempts", "state", "queue", "priority", "timeouts", "timeouts/LIFETIME"):
            self.look(f"{name} app's {route}", f"{APPS}/{app}/{route}")
        attempt = self._web.json(f"{APPS}/{app}/appattempts")["appAttempts"]["appAttempt"][0]["appAttemptId"]
        self._attempt(name, f"{APPS}/{app}/appattempts/{attempt}")

    def _attempt(self, name, path):
        container = path.rpartition("/")[2].replace("appattempt", "container").removesuffix("000001") + "01_000001"
        self.look(f"{name} attempt", path)
        self.look(f"{name} containers", f"{path}/containers")
        self.look(f"{name} container", f"{path}/containers/{container}")

    def _past(self, app):
        path = f"{self._history}/apps/{app}"
        attempt = f"{path}/appattempts/{str(app).replace('application', 'appattempt')}_000001"
        until(lambda: "COMPLETE" in self._web(f"{attempt}/containers").text)
        until(lambda: all('State":"FAILED"' in self._web(each).text for each in (path, attempt)))
        self.look("past apps", f"{self._history}/apps?states=failed")
        self.look("past app", path)
        self.look("past attempts", f"{path}/appattempts")
        self._attempt("past", attempt)

    def _node(self, app, container):
        node = f"http://{container.http_address}/ws/v1/node"
        for route in ("info", "apps", "containers"):
            self.look(f"node's {route}", f"{node}/{route}")
        self.look("node's app", f"{node}/apps/{app}")
        self.look("node's container", f"{node}/containers/{container.id}")
        self.look("node's log list", self._logs(container))
        self.replies["log"] = self._web(f"{self._logs(container)}/out?size=-4")
        self.replies["absent log"] = self._web(f"{self._logs(container)}/nothing")
        self.look("node's absent app", f"{node}/apps/{ABSENT}")
        self.look("node's absent container", f"{node}/containers/container_1_0001_01_000001")
        self.look("node's malformed container", f"{node}/containers/box")
        self.look("node's unknown state", f"{node}/apps?state=asleep")

    def _changes(self):
        submission = self._web.submission("exec sleep 600")
        app = submission["application-id"]
        self.look("submit", f"{APPS}{AS_ANN}", "POST", submission)
        until(lambda: self._web.json(f"{APPS}/{app}")["app"]["launchTime"])
        later = f"{datetime.now(UTC) + timedelta(hours=1):%Y-%m-%dT%H:%M:%S}.000+0000"
        for name, route, body in (
            ("move", "queue", {"queue": "other"}),
            ("move to nowhere", "queue", {"queue": "nowhere"}),
            ("prioritise", "priority", {"priority": 3}),
            ("set a lifetime", "timeout", {"timeout": {"type": "LIFETIME", "expiryTime": later}}),
            ("set a malformed lifetime", "timeout", {"timeout": {"type": "LIFETIME", "expiryTime": "soon"}}),
            ("set another state", "state", {"state": "FINISHED"}),
        ):
            self.look(name, f"{APPS}/{app}/{route}{AS_ANN}", "PUT", body)
        self._application("accepted", app)
        self._web(f"{APPS}/{app}/state{AS_ANN}", "PUT", {"state": "KILLED"})
        self._web.wait(app, "KILLED")
        self.look("kill", f"{APPS}/{app}/state{AS_ANN}", "PUT", {"state": "KILLED"})
        self.look("move too late", f"{APPS}/{app}/queue{AS_ANN}", "PUT", {"queue": "default"})
        self.look("prioritise too late", f"{APPS}/{app}/priority{AS_ANN}", "PUT", {"priority": 1})

    def _mistakes(self, app):
        for name, path in {
            "absent app": f"{APPS}/{ABSENT}",
            "absent app's state": f"{APPS}/{ABSENT}/state",
            "malformed app": f"{APPS}/job",
            "absent attempt": f"{APPS}/{app}/appattempts/{app.replace('application', 'appattempt')}_000009",
            "malformed attempt": f"{APPS}/{app}/appattempts/try",
            "unknown timeout": f"{APPS}/{app}/timeouts/soon",
            "absent node": f"{CLUSTER}/nodes/nowhere:1",
            "malformed node": f"{CLUSTER}/nodes/nowhere",
            "unknown node state": f"{CLUSTER}/nodes?states=asleep",
            "two types": f"{CLUSTER}/appstatistics?applicationTypes=a,b",
            "absent past app": f"{self._history}/apps/{ABSENT}",
            "unknown route": f"{CLUSTER}/nothing",
        }.items():
            self.look(name, path)
        for query in (
            *("state=asleep", "states=asleep", "finalStatus=fine", "limit=0", "limit=x", "queue=nowhere"),
            *("startedTimeBegin=-1", "startedTimeBegin=2&startedTimeEnd=1", "finishedTimeEnd=-1", "deSelects=x"),
        ):
            self.look(query, f"{APPS}?{query}")
        self.look("submit nothing", f"{APPS}{AS_ANN}", "POST", {})
        huge = self._web.submission("true", resource={"memory": 1 << 20, "vCores": 1})
        self.look("submit too much", f"{APPS}{AS_ANN}", "POST", huge)
