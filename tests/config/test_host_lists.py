import pytest

from mohair.config.host_lists import read_host_lists
from mohair.model.errors import InputError


def excluded(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    return read_host_lists("", str(tmp_path / name)).excluded


@pytest.mark.parametrize("data", [b"a b:1\nlocalhost # c\n", b"\xef\xbb\xbfA,\tB:1\r\n\r\n#c\r\n127.0.0.1"])
def test_text_reads_however_it_was_saved(tmp_path, data):
    assert excluded(tmp_path, "hosts", data) == {"a": None, "b:1": None, "127.0.0.1": None}


def test_xml_gives_hosts_their_own_timeouts(tmp_path):
    data = b"<hosts><host><name>a</name></host><host><name>b, c</name><timeout> -1 </timeout></host></hosts>"
    assert excluded(tmp_path, "hosts.xml", data) == {"a": None, "b": -1, "c": -1}


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("hosts", b"a\n<b>", "line 2: '<b>' is not a host"),
        ("hosts", "a".encode("utf-16"), "is not UTF-8"),
        ("hosts.xml", b"<hosts>\n<host>a</host></hosts>", "line 2: a <host> needs a <name>"),
        ("hosts.xml", b"<host><name>a</name><timeout>1h</timeout></host>", "the timeout is '1h'"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, name, data, message):
    with pytest.raises(InputError, match=message):
        excluded(tmp_path, name, data)
