"""The watching commands on Hadoop as a company runs it, and what they say when they cannot connect."""

import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

from mohair.client import ClusterClient, Launch, Resource, Submission
from mohair.config.discovery import read_endpoints
from tests.client.aids import TO_THE_LOG, closed_port
from tests.manual.pages import block
from tests.support import Master, Mohair, until

pytestmark = pytest.mark.interop


@pytest.fixture
def mohair(as_alice, tmp_path):
    with ClusterClient() as cluster:  # These tests state how much is in use.
        until(lambda: not any(node.used.memory_mib for node in cluster.nodes()))
    return Mohair(tmp_path, **as_alice.env, MOHAIR_HOME=str(tmp_path / "home"))


def failed_steps(mohair, *arguments, **options):
    findings = json.loads(mohair("doctor", "--json", *arguments, code=1, **options).stdout)
    return {each["step"]: each["detail"] for each in findings if each["outcome"] == "failed"}


def test_the_manuals_first_steps(mohair, as_alice, tmp_path):
    (tmp_path / "train.py").write_text("print('trained')")
    script = block("guide-hadoop", "mohair doctor").replace("/etc/hadoop/conf", str(as_alice.conf))
    script = script.replace("kinit", f"kinit -kt {as_alice.keytab('alice')} alice")
    env = mohair.env | {"PATH": f"{Path(sys.executable).parent}:{mohair.env['PATH']}"}
    said = subprocess.check_output(["bash", "-ec", script], env=env, cwd=tmp_path, text=True)
    assert said.endswith("trained\n" * 4)


def test_watching_an_application(mohair, as_alice, tmp_path):
    with ClusterClient() as cluster:
        app = str(cluster.submit(Submission(name="watched", master=Launch(TO_THE_LOG + "echo hi; sleep 300"))))
    following = mohair.start("logs", "-f", "--only", "stdout", app)
    assert following.stdout.readline() == "hi\n"
    assert [(each["name"], each["user"]) for each in mohair.json("apps") if each["id"] == app] == [("watched", "alice")]
    assert [container["state"] for container in mohair.json("status", app)["containers"]] == ["RUNNING"]
    assert "1 GiB of 8 GiB" in mohair("nodes").stdout
    assert " ".join(mohair("queues").stdout.split()).endswith("default 8 GiB 8 GiB 1 GiB, 1 vcore - 1")
    assert "waiting for its master to start and register" in mohair("why", app).stdout
    as_bob = {"KRB5CCNAME": str(tmp_path / "bobs"), "KRB5_CLIENT_KTNAME": str(as_alice.keytab("bob"))}
    refused = mohair("logs", "--json", app, code=1, env=as_bob)
    assert (refused.stdout, "not authorized" in refused.stderr) == ("[]\n", True)
    mohair("kill", app)
    assert (*following.communicate(), following.returncode) == ("", "", 0)
    assert mohair("logs", app).stdout.endswith("000001/stdout <==\nhi\n")


def test_why(mohair):
    with ClusterClient(user="bob") as bobs, contextlib.closing(Master(bobs)) as master, ClusterClient() as cluster:
        app = str(master.application)
        master.obtain(Resource(6144, 1))
        assert mohair.json("why", app)["waiting"] is False
        master.manager.ask(Resource(4096, 1), 2)
        master.manager.allocate()
        reason = mohair("why", app).stdout
        assert "2 containers of 4 GiB, 1 vcore. No node has that much free: the most is 2 GiB." in reason
        assert app not in reason  # Its own end would not help it.
        second = cluster.submit(Submission(master=Launch("true"), master_size=Resource(8192, 1)))
        until(lambda: "other masters hold all that masters may in root.default" in cluster.why(second))
        cluster.kill(second)


def test_the_doctor_passes_a_good_configuration(mohair):
    findings = mohair.json("doctor")
    assert {each["outcome"] for each in findings} == {"ok"}
    assert findings[1]["detail"] == "alice, by Kerberos; RPC protection is privacy"


def test_no_ticket(mohair, tmp_path):
    env = {"KRB5CCNAME": str(tmp_path / "none")}
    assert "run kinit" in mohair("apps", code=1, env=env).stderr
    assert list(failed_steps(mohair, env=env)) == ["Login"]


def test_an_expired_ticket(mohair, as_alice, tmp_path):
    env = {"KRB5CCNAME": str(tmp_path / "brief")}
    began = int(time.time())
    subprocess.run(["kinit", "-l", "1h", "-kt", as_alice.keytab("alice"), "alice"], env=mohair.env | env, check=True)
    # Kerberos allows five minutes for wrong clocks, so instead of waiting we move the ticket's end back.
    cache = (tmp_path / "brief").read_bytes()
    for second in range(began - 1, int(time.time()) + 2):
        cache = cache.replace((second + 3600).to_bytes(4), (second - 3600).to_bytes(4))
    (tmp_path / "brief").write_bytes(cache)
    said = mohair("apps", code=1, env=env).stderr
    assert "expired" in said
    assert "run kinit" in said


def test_a_kdc_that_is_down(mohair, as_alice, tmp_path):
    with closed_port() as dead:
        text = (as_alice.conf / "krb5.conf").read_text()
        (tmp_path / "krb5.conf").write_text(f"{text.rpartition('kdc = ')[0]}kdc = {dead}\n}}\n")
        env = {"KRB5_CONFIG": str(tmp_path / "krb5.conf"), "KRB5CCNAME": str(tmp_path / "none")}
        said = mohair("apps", code=1, env=env | {"KRB5_CLIENT_KTNAME": str(as_alice.keytab("alice"))}).stderr
    assert "KDC can be reached" in said


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"yarn.resourcemanager.principal": "rm/_HOST@MOHAIR.TEST"}, "is yarn/localhost, and by yarn.resourcemanager"),
        ({"yarn.resourcemanager.principal.pattern": "rm/*"}, "principal.pattern is rm/*"),
        ({"hadoop.security.authentication": "simple"}, "demands Kerberos"),
    ],
)
def test_wrong_settings_are_named(mohair, variant, settings, words):
    assert words in mohair("apps", "--conf", variant(settings), code=1).stderr


def test_a_host_in_the_principal_is_filled_in(mohair, variant):
    assert mohair.json("nodes", "--conf", variant({"yarn.resourcemanager.principal": "yarn/_HOST@MOHAIR.TEST"}))


def test_a_lone_standby_is_named(mohair, as_alice, variant):
    with ClusterClient() as cluster:
        cluster.nodes()
        active = cluster._inner._session.manager.active.address
    ((name, standby),) = [
        (f"rm{n}", at) for n, at in enumerate(read_endpoints(as_alice.conf).clients, 1) if at != active
    ]
    said = mohair("apps", "--conf", variant({"yarn.resourcemanager.ha.rm-ids": name}), code=1).stderr
    assert f"cannot connect to {standby}" in said
    assert "standby" in said


def test_an_untrusted_certificate(mohair, variant):
    conf = variant({})
    (conf / "ssl-client.xml").unlink()
    (step, detail), *others = failed_steps(mohair, "--conf", conf).items()
    assert (step, others) == ("Live logs", [])
    assert "SSL_CERT_FILE" in detail


def test_kerberos_settings_on_a_cluster_without_it(mohair, hadoop_conf, variant):
    plain = {
        "yarn.resourcemanager.ha.enabled": "false",
        "yarn.resourcemanager.address": str(read_endpoints(hadoop_conf).client),
    }
    assert "does not use Kerberos" in mohair("nodes", "--conf", variant(plain), code=1).stderr
    assert mohair.json("nodes", "--conf", variant(plain | {"ipc.client.fallback-to-simple-auth-allowed": "true"}))
