import pytest

from mohair.client import Launch
from tests.support import until


@pytest.fixture
def logs(master):
    """The address of a finished container's logs."""
    script = r"""cd $LOG_DIRS; printf 0123456789 >out; printf '\033[31m<b>red\033[0m\n1%%\r99%%\n\0' >odd
        printf x >$'caf\xe9 ?#'; echo secret >../beside; ln -s ../beside link; mkfifo pipe; mkdir sub"""
    return f"/ws/v1/node/containers/{master.run(script).id}/logs"


@pytest.mark.parametrize(
    ("asked", "status", "body", "answered"),
    [
        ("bytes=2-4", 206, "234", "bytes 2-4/10"),
        ("bytes=7-", 206, "789", "bytes 7-9/10"),
        ("bytes=-2", 206, "89", "bytes 8-9/10"),
        ("bytes=8-99", 206, "89", "bytes 8-9/10"),
        ("bytes=10-", 416, "", "bytes */10"),
        ("bytes=1-2,4-5", 200, "0123456789", None),
    ],
)
def test_a_range_header_selects_bytes_of_a_log(web, logs, asked, status, body, answered):
    reply = web(f"{logs}/out?format=raw", Range=asked)
    assert (reply.status, reply.text, reply.headers["content-range"]) == (status, body, answered)


def test_a_log_has_hadoops_framing_and_heeds_size(web, logs):
    for size, content in {"": "0123456789", "3": "012", "-3": "789", "-99": "0123456789", "0": ""}.items():
        assert f"LogLength:10\nLogContents:\n{content}End of LogType:out.\n*" in web(f"{logs}/out?size={size}").text
    assert web(f"{logs}/out?size=much").status == 400


def test_no_path_leaves_the_directory(web, logs):
    files = web.json(logs)["containerLogsInfo"]["containerLogInfo"]
    assert [each["fileName"] for each in files] == ["caf\ufffd ?#", "odd", "out", "prelaunch.err", "prelaunch.out"]
    assert web(f"{logs}/caf%EF%BF%BD%20%3F%23?format=raw").text == "x"
    container = logs.split("/")[-2]
    for name in ("link", "pipe", "sub", "..", "../beside", "..%2Fbeside", "%2e%2e%2fbeside", "out%00"):
        assert web(f"{logs}/{name}").status == 404
        assert "secret" not in web(f"/node/containerlogs/{container}/root/{name}").text


def test_a_directory_that_a_job_replaces_with_a_link_is_not_followed(web, master, tmp_path):
    (tmp_path / "private").write_text("secret")
    status = master.run(f"rm -r $LOG_DIRS; ln -s {tmp_path} $LOG_DIRS")
    assert web(f"/ws/v1/node/containers/{status.id}/logs/private").status == 404
    assert "secret" not in web(f"/cluster/container/{status.id}").text


def test_a_page_shows_output_as_a_terminal_would_and_as_text(web, logs):
    assert "&lt;b&gt;red\n99%\n\u2400</pre>" in web(f"/cluster/container/{logs.split('/')[-2]}").text
    raw = web(f"{logs}/odd?format=raw")
    assert (raw.headers["content-type"], raw.headers["x-content-type-options"]) == (
        "text/plain;charset=utf-8",
        "nosniff",
    )


def test_a_long_log_is_sent_whole_and_shown_by_its_end(web, master):
    container = master.obtain()
    master.nodes.start(container, Launch("seq 200000 >$LOG_DIRS/stdout; exec sleep 600"))
    url = web.json(f"http://{container.http_address}/ws/v1/node/containers/{container.id}")["container"][
        "containerLogsLink"
    ]
    page = until(lambda: "\n200000\n" in (text := web(f"{url}/stdout?start=-4096").text) and text)
    assert "the end of 1.2 MiB" in page
    assert len(page) < 150_000
    whole = web(f"/ws/v1/node/containers/{container.id}/logs/stdout?format=raw").text
    assert whole.split() == [str(number) for number in range(1, 200_001)]
