"""Any bytes give a result or our own error, in bounded time and memory, from every parser that we wrote.

Random bytes seldom get past a parser's first check, so most inputs here are a good one that has been damaged.
"""

import contextlib
import json
import os
import random
import re
import time
import tracemalloc

import pytest

from mohair.auth.principals import ShortNames
from mohair.auth.trust import tls_context
from mohair.config.access import read_secret
from mohair.config.cluster_config import make_config
from mohair.config.discovery import read_endpoints
from mohair.config.properties import Properties, as_xml
from mohair.config.queue_files import read_queue_file
from mohair.jobs.spec import Job
from mohair.manager.lifetimes import read_expiry_ms
from mohair.manager.security.delegation import claims_of
from mohair.model.errors import AuthenticationError, MohairError
from mohair.model.ids import Address, ApplicationId, ContainerId
from mohair.model.protection import Protection
from mohair.model.units import parse_mib, parse_ms
from mohair.sim.notes import Notes
from mohair.sim.sls_settings import SlsSettings
from mohair.sim.traces import read_trace
from mohair.sim.traces.builder import TraceBuilder
from mohair.sim.traces.nodes import read_nodes
from mohair.staging import tickets
from mohair.system.files import write_private
from mohair.wire import credentials, digest, frames, pb, secret, shuffle
from mohair.wire.handshake import PREAMBLE_LENGTH, Access, ClientHandshake, ServerHandshake
from mohair.wire.login import Login
from mohair.wire.protection import DigestLayer
from mohair.wire.spark import blocks as spark_blocks
from mohair.wire.spark import ciphers
from mohair.wire.spark import frames as spark_frames
from mohair.wire.spark import login as spark_login
from tests.node import spark_client
from tests.web.support import QUEUES
from tests.wire.test_tokens import ATTEMPT, CONTAINER, SIGNER, VERIFIER

# Far above what any input here needs, and far below what a runaway takes. The time is the process's, not the clock's.
MAX_CPU_S = 10
MAX_BYTES = 256 << 20

AWKWARD = [
    *(
        b"\xff\xff\xff\xff",
        b"\x7f\xff\xff\xff",
        b"\x88" + b"\x7f" * 8,
        b"\x80" * 12,
        b"\0",
        b"\xef\xbb\xbf",
        b"\xed\xa0\x80",
    ),
    *(
        b"[" * 5000,
        b'{"a":' * 2000,
        b"<a>" * 2000,
        b'"',
        b"\\",
        b"\\ud800",
        b"${a}",
        b"&#0;",
        b"*a",
        b"\r",
        b",",
        b" " * 5000,
    ),
]
FIGURES = [
    b"-1",
    b"0",
    b"1e999",
    b"nan",
    b"9" * 19,
    b"9" * 5000,
    b"1e-320",
    b"0x10",
    "\u0663\u00b2".encode(),
    b"null",
    b"[]",
    b"{}",
]

RUNS = re.compile(rb"(.{1,40}?)\1{50,}", re.DOTALL)

TOKEN = SIGNER.master_token(ATTEMPT)
HELD = credentials.Credentials({"a": TOKEN}, {"b": b"c" * 200})
ACCESS = Access(False, SIGNER.master_password, b"s" * 32)


def damaged(good, rng):
    data = bytearray(good)
    for _ in range(rng.choice((1, 1, 2, 4))):
        start = rng.randrange(len(data) + 1)
        end = min(start + rng.choice((0, 1, 1, 4, 40)), len(data))
        match rng.randrange(8):
            case 0:
                del data[start:]
            case 1:
                data[start:end] = rng.randbytes(end - start)
            case 2:
                data[start:end] = data[start:end] * rng.choice((0, 2, 500))
            case 3:
                data[start:end] = rng.choice(AWKWARD)
            case 4 if rng.random() < 0.2:
                data[:] = rng.randbytes(rng.randrange(200))
            case _ if figures := [found.span() for found in re.finditer(rb"\d+", data)]:
                data[slice(*rng.choice(figures))] = rng.choice(FIGURES)
            case _:
                data[start : start + 1] = rng.randbytes(1)
    return bytes(data)


def frames_in(data, limit=frames.HANDSHAKE_FRAME_LIMIT):
    reader = frames.FrameReader(limit)
    for start in range(0, len(data), 100):
        reader.buffer += data[start : start + 100]
        yield from reader.frames()


def as_server(data):
    server, said = ServerHandshake(ACCESS, "nonce"), b""
    server.open(data[:PREAMBLE_LENGTH].ljust(PREAMBLE_LENGTH))
    for outer in frames_in(data[PREAMBLE_LENGTH:]):
        for frame in frames_in(server.unwrapped(outer)) if server.layer else [outer]:
            said += server.receive(frame.read(pb.RpcRequestHeaderProto).callId, frame)
    return said


def as_client(data, login):
    client = ClientHandshake("protocol", login, b"c" * 16, "cnonce")
    said = client.open()
    for frame in frames_in(data):
        frame.read(pb.RpcResponseHeaderProto)
        said += client.receive(frame)
    return said


def conversation(login):
    """What the client sends, and what the server does."""
    heard = b""
    for _ in range(3):
        heard = as_server(said := as_client(heard, login))
    return said, heard


def text(parse):
    return lambda data, _: parse(data.decode(errors="surrogateescape"))


def plain(parse):
    return lambda data, _: parse(data)


def in_file(name, read):
    def parse(data, directory):
        write_private(directory / name, data)
        return read(directory / name)

    return parse


def trust_store(path):
    (path.parent / "ssl-client.xml").write_text(as_xml({"ssl.client.truststore.location": path.name}))
    return tls_context(path.parent)


def as_json(value):
    return json.dumps(value).encode()


TRACE = in_file("trace", lambda path: read_trace(path, TraceBuilder(SlsSettings(), Notes(), {}, 0, False)))
QUEUE_FILE = in_file("queues.xml", lambda path: make_config(None, {}, 1, "")[0].with_queues(read_queue_file(path)))
SITE = {
    "yarn.resourcemanager.address": "127.0.0.1:8032",
    "yarn.nodemanager.resource.memory-mb": "${size}",
    "size": "4096",
    "yarn.nodemanager.resource-plugins.gpu.allowed-gpu-devices": "0:0,1:1",
    "yarn.nodemanager.resource-type.yarn.io/gpu": "2",
    "yarn.scheduler.maximum-allocation-mb": "2048",
    "yarn.resourcemanager.delegation.token.max-lifetime": "1000",
}
FAIR = b"""<allocations><queue name="a"><weight>2.0</weight><minResources>1024 mb, 1 vcores</minResources>
<maxResources>50% cpu, 60% memory</maxResources><maxRunningApps>5</maxRunningApps><maxAMShare>0.5</maxAMShare></queue>
<defaultFairSharePreemptionTimeout>10</defaultFairSharePreemptionTimeout></allocations>"""
TASK = {"startTime": 1000, "finishTime": 5000, "hostName": "/r/h"}
APP = {
    "id": "application_1_0001",
    "queue": "a",
    "user": "u",
    "startedTime": 1000,
    "finishedTime": 9000,
    "memorySeconds": 8192,
    "vcoreSeconds": 8,
}
SLS = {
    "job.start.ms": 0,
    "job.queue.name": "a",
    "job.count": 2,
    "am.type": "mapreduce",
    "job.tasks": [{"count": 2, "container.duration.ms": 1000, "container.memory-mb": 512}],
}
SAMPLE = {"val": 10, "std": 1}
SYNTH = {
    "num_jobs": 3,
    "rand_seed": 2,
    "num_nodes": 2,
    "workloads": [
        {
            "workload_weight": 1,
            "queue_name": "a",
            "time_distribution": [{"time": 1, "weight": 2}, {"time": 60, "jobs": 0}],
            "job_classes": [
                {
                    "class_weight": 1,
                    "tasks": [
                        {
                            "type": "map",
                            "count": SAMPLE,
                            "time": SAMPLE,
                            "max_memory": {"val": 1024},
                            "max_vcores": {"val": 1},
                        }
                    ],
                }
            ],
        }
    ],
}
LOGINS = {str(level): Login(token=TOKEN, protections=(level,)) for level in Protection} | {
    "the secret": secret.login(b"s" * 32)
}
RESPONSE = digest.respond(digest.challenge("nonce"), TOKEN, "/default", "cnonce", [Protection.PRIVACY]).response


def short_name(rules):
    (properties := Properties()).update({"hadoop.security.auth_to_local": rules}, "a test")
    return ShortNames(properties).of("ann/host@X")


def as_sparks_service(data):
    reader, login = spark_frames.RequestReader(), spark_login.ServerLogin(lambda app: ["secret"], bytes)
    reader.buffer += data
    for request in iter(reader.take, None):
        if not isinstance(request, spark_frames.Call):
            continue
        if spark_login.is_login(request.body or b""):
            with contextlib.suppress(AuthenticationError):
                login.receive(request.body)
        else:
            spark_blocks.read_call(request.body)


def spark_calls(*calls):
    text = spark_client.text
    return b"".join(spark_client.frame(3, bytes(8) + text(bytes([kind]) + text("app") + rest)) for kind, rest in calls)


SPARK_NAMES = spark_client.text("1") + spark_client.texts(["shuffle_0_1_2", "rdd_1_2"])
SPARK_FETCH = spark_client.text("1") + bytes(7) + b"\1" + bytes(11) + b"\1\0\0\0\2" + bytes(8) + b"\1"

PARSERS = {
    "Spark's calls": (
        spark_calls((0, SPARK_NAMES), (2, SPARK_NAMES + b"\0\0\0\4"), (9, SPARK_FETCH)),
        plain(as_sparks_service),
    ),
    "Spark's logins": (
        spark_calls((0xEA, bytes(4)), (0xFB, spark_client.text(bytes(16)) + spark_client.text(bytes(60)))),
        plain(as_sparks_service),
    ),
    "Spark's ciphers": (
        ciphers.Aes(bytes(32), b"", bytes).encrypt(b"message"),
        plain(lambda data: ciphers.Aes(bytes(32), b"", bytes).decrypt(bytearray(data))),
    ),
    "Spark's service data": (b'{"secret": "s"}', plain(spark_login.read_service_data)),
    "frames": (
        frames.request(1, b"c", pb.RequestHeaderProto(methodName="m")) * 2,
        plain(
            lambda data: [(f.read(pb.RpcRequestHeaderProto), f.read(pb.RequestHeaderProto)) for f in frames_in(data)]
        ),
    ),
    **{f"a client with {name}": (conversation(login)[0], plain(as_server)) for name, login in LOGINS.items()},
    "a server": (conversation(LOGINS["privacy"])[1], plain(lambda data: as_client(data, LOGINS["privacy"]))),
    "a challenge": (
        digest.challenge("nonce"),
        plain(lambda data: digest.respond(data, TOKEN, "/", "c", list(Protection))),
    ),
    "a response": (RESPONSE, plain(lambda data: digest.verify(data, "nonce", SIGNER.master_password))),
    "a wrapping": (
        DigestLayer(b"s", True).wrap(b"message"),
        plain(lambda data: DigestLayer(b"s", True, False).unwrap(data)),
    ),
    "credentials": (credentials.dump(HELD), plain(credentials.load)),
    "a token as text": (credentials.for_url(TOKEN).encode(), text(credentials.from_url)),
    "a master's token": (TOKEN.identifier, plain(SIGNER.master_password)),
    "a node's token": (SIGNER.node_token(ATTEMPT, CONTAINER.node, "ann").identifier, plain(VERIFIER.node_password)),
    "a container's token": (
        credentials.for_url(SIGNER.container_token(CONTAINER, "ann", 0, 1)).encode(),
        text(lambda shown: VERIFIER.container_claims(credentials.from_url(shown))),
    ),
    "a delegation token": (
        pb.YARNDelegationTokenIdentifierProto(owner="ann", sequenceNumber=3).SerializeToString(),
        plain(claims_of),
    ),
    "a staging ticket": (
        tickets.sign(tickets.Ticket(tickets.Right.SWEEP), b"k").encode(),
        text(lambda shown: tickets.verify(shown, b"k")),
    ),
    "a shuffle's query": (b"job=job_1_0001&reduce=2&map=attempt_1_0001_m_000000_0", text(shuffle.read_fetch)),
    "a secret": (b"s" * 40, in_file("secret", read_secret)),
    "a trust store": (
        b"\xfe\xed\xfe\xed\0\0\0\2\0\0\0\1\0\0\0\1\0\1a" + bytes(8) + b"\0\0\0\1k\0\0\0\1\0\1X\0\0\0\1c",
        in_file("store", trust_store),
    ),
    "name rules": (
        b"RULE:[2:$1@$0](a.*@X)s/(.*)@.*/$1/g/L DEFAULT",
        text(short_name),
    ),
    "an application's id": (b"application_1700000000000_0001", text(ApplicationId.parse)),
    "a container's id": (b"container_e01_1700000000000_0001_01_000001", text(ContainerId.parse)),
    "an address": (b"host.example:8032", text(Address.parse)),
    "a size": (b"1.5 GiB", text(parse_mib)),
    "a duration": (b"90s", text(parse_ms)),
    "an expiry": (b"2030-01-31T18:00:00.000+0000", text(read_expiry_ms)),
    "a cluster's settings": (
        as_xml(SITE).encode(),
        in_file("yarn-site.xml", lambda path: make_config(path.parent, {}, 1, "")),
    ),
    "a client's settings": (
        as_xml(SITE).encode(),
        in_file("yarn-site.xml", lambda path: read_endpoints(path.parent).masters),
    ),
    "Capacity's file": (as_xml(QUEUES).encode(), QUEUE_FILE),
    "Capacity's keys": ("".join(f"{key}={value}\n" for key, value in QUEUES.items()).encode(), QUEUE_FILE),
    "Capacity's JSON": (as_json(QUEUES), QUEUE_FILE),
    "Fair's file": (FAIR, QUEUE_FILE),
    "a job": (
        b"command: [echo, hi]\ninstances: 2\nmemory: 2 GiB\nenv: {A: '1'}\ntimeout: 10s\n",
        in_file("job.yaml", Job.from_file),
    ),
    "nodes": (
        b'host,memory,vcores,gres\n"g[01-02,07]",64GiB,8,gpu:v100:1\n',
        in_file("nodes", lambda path: read_nodes(path, SlsSettings(), Notes())),
    ),
    "an SLS trace": (as_json(SLS), TRACE),
    "a Rumen trace": (
        as_json({"jobID": "job_1_1", "submitTime": 1, "finishTime": 9000, "mapTasks": [{"attempts": [TASK]}]}),
        TRACE,
    ),
    "a SYNTH trace": (as_json(SYNTH), TRACE),
    "a SWIM trace": (b"job0\t49\t49\t740773\t2339561\t627471\njob1\t101\t52\t736346\t1700537\t432269\n", TRACE),
    "a table of jobs": (b"submit,duration,tasks,memory,queue\n0,60,2,1GiB,a\n10,00:01:30,4,512,b\n", TRACE),
    "a list of applications": (as_json({"apps": {"app": [APP]}}), TRACE),
    "applications in XML": (
        f"<apps><app>{''.join(f'<{k}>{v}</{k}>' for k, v in APP.items())}</app></apps>".encode(),
        TRACE,
    ),
}


@pytest.mark.filterwarnings("ignore:Possible nested set")
@pytest.mark.parametrize("count", [15, pytest.param(300, marks=[pytest.mark.long, pytest.mark.timeout(900)])])
@pytest.mark.parametrize("name", PARSERS)
def test_any_bytes_give_a_result_or_our_own_error(name, count, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", os.devnull)  # The system's certificates take long to load.
    (good, parse), rng = PARSERS[name], random.Random(name)
    parse(good, tmp_path)
    tracemalloc.start()
    try:
        for _ in range(count):
            data, began = damaged(good, rng), time.process_time()
            try:
                with contextlib.suppress(MohairError):
                    parse(data, tmp_path)
                assert time.process_time() - began < MAX_CPU_S
                assert tracemalloc.get_traced_memory()[1] < MAX_BYTES
            except Exception as error:
                error.add_note(f"the input: {RUNS.sub(lambda run: run[1] + b'...', data)[:2000]!r}")
                raise
    finally:
        tracemalloc.stop()


def test_deep_yaml_is_refused_before_the_rest_is_scanned(tmp_path):
    with pytest.raises(MohairError, match="nested more than"):
        QUEUE_FILE(b"a: " + b"[" * 100 + b"\t@", tmp_path)
