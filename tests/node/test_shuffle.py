import base64
import hmac
import http.client
import os
import struct
import zlib

import pytest

from mohair.client import InvalidAuxServiceError, Launch
from tests.support import until

SECRET = b"8 bytes!"
TOKEN = b"\x03job\x08" + SECRET + b"\x04kind\x00"
PARTS = [b"first", os.urandom(1 << 20)]


def sign(text, secret=SECRET):
    return base64.b64encode(hmac.digest(secret, text.encode(), "sha1")).decode()


@pytest.fixture
def fetch(master, tmp_path):
    """A map has run, and left its output for two reduces."""
    entries = struct.pack(">6q", 0, 7, 5, 5, 300, 1 << 20)
    (tmp_path / "m_0").mkdir()
    (tmp_path / "m_0" / "file.out").write_bytes(b"".join(PARTS))
    (tmp_path / "m_0" / "file.out.index").write_bytes(entries + zlib.crc32(entries).to_bytes(8))
    script = f"mkdir $LOCAL_DIRS/output; cp -r {tmp_path}/m_0 $LOCAL_DIRS/output; "
    script += f"echo $NM_AUX_SERVICE_mapreduce_shuffle >{tmp_path}/port"
    assert master.run(script, service_data={"mapreduce_shuffle": TOKEN}).exit_status == 0
    port = int.from_bytes(base64.b64decode((tmp_path / "port").read_text()))
    job = str(master.application).replace("application", "job")

    def get(query, secret=SECRET, version="1.0.0"):
        path, connection = f"/mapOutput?job={job}&{query}", http.client.HTTPConnection("127.0.0.1", port)
        proof = sign(f"{port}{path}", secret)
        connection.request("GET", path, headers={"name": "mapreduce", "version": version, "UrlHash": proof})
        with connection.getresponse() as reply:
            assert reply.status != 200 or reply.headers["ReplyHash"] == sign(proof)
            answer = reply.status, reply.read()
        connection.close()
        return answer

    return get


def test_a_reducer_gets_its_part_until_the_job_ends(fetch, master):
    assert fetch("reduce=0&map=m_0,m_0") == (200, b"\x03m_0\x05\x07\x00first" * 2)
    assert fetch("reduce=1&map=m_0&dag=1") == (200, b"\x03m_0\x8d\x10\x00\x00\x8e\x01\x2c\x01" + PARTS[1])
    master.cluster.kill(master.application)
    until(lambda: fetch("reduce=0&map=m_1")[0] == 401)


def test_a_wrong_fetch_is_refused(fetch):
    assert fetch("reduce=0&map=m_0", secret=b"another")[0] == 401
    assert fetch("reduce=0&map=m_0", version="2")[0] == 400
    assert fetch("reduce=0&map=../output/m_0")[0] == 400
    assert fetch("map=m_0")[0] == 400
    assert fetch("reduce=2&map=m_0") == (500, b"cannot serve the output of m_0: it has no part for reduce 2\n")
    assert fetch("reduce=0&map=m_1") == (500, b"cannot serve the output of m_1: No such file or directory\n")


def test_service_data_that_is_no_token_fails_the_container(master):
    with pytest.raises(InvalidAuxServiceError, match="is not a token"):
        master.nodes.start(master.obtain(), Launch("true", service_data={"mapreduce_shuffle": b"\x7f"}))
