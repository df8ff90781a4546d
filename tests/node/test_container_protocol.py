"""Signals, changes of size, retries, and files for a container that already runs."""

import shlex
import sys

import pytest
from msgspec.structs import replace

from mohair.client import Launch, Resource, YarnError, local_file
from mohair.model.records import Signal
from mohair.model.requests import Retry
from mohair.model.resources import GPU
from mohair.wire import calls, pb
from mohair.wire.convert import basics, requests
from tests.support import pid_in, until


def python(source):
    return f"exec {shlex.quote(sys.executable)} -S -c {shlex.quote(source)}"


def send(app, container, which):
    app.call(
        calls.SIGNAL_AT_NODE,
        pb.SignalContainerRequestProto(container_id=basics.container_id(container.id), command=which),
    )


def resize(app, container, call=calls.RESIZE, **changes):
    request, token = call.request(), basics.token(app.signed(container, **changes).token)
    (request.update_container_token if call is calls.RESIZE else request.increase_containers).append(token)
    reply = app.call(call, request)
    assert len(reply.failed_requests) + len(reply.succeeded_requests) == 1
    return "".join(failure.exception.message for failure in reply.failed_requests)


def test_signals_reach_the_command(node, tmp_path):
    app = node.application()
    container, _ = app.hold(before=f"trap 'echo $$ >{tmp_path}/dumped' QUIT; ulimit -c 0", retry=Retry(-1))
    send(app, container, Signal.OUTPUT_THREAD_DUMP)
    pid_in(tmp_path / "dumped")
    with pytest.raises(YarnError, match="non-application container"):
        send(node.application(), container, Signal.FORCEFUL_SHUTDOWN)
    send(app, container, Signal.GRACEFUL_SHUTDOWN)
    assert app.end(container).exit_status == 143
    send(app, container, Signal.GRACEFUL_SHUTDOWN)
    container, _ = app.hold(before="trap '' TERM")
    node.manager.command(signals=((container.id, Signal.FORCEFUL_SHUTDOWN),))
    assert app.end(container).exit_status == 137


@pytest.mark.parametrize("call", [calls.RESIZE, calls.GROW], ids=lambda call: call.name)
def test_a_container_grows_and_shrinks(node, tmp_path, call):
    app, large = node.application(), Resource(400, 2)
    hog = "import os, time; x = b'x' * (120 << 20); "
    hog += f"print(os.getpid(), file=open('{tmp_path}/pid', 'w'), flush=True); time.sleep(300)"
    container, _ = app.hold(app.grant(Resource(64, 1)), then=python(hog))
    assert resize(app, container, call, size=large, version=1) == ""
    assert until(lambda: node.manager.grown.get(container.id)) == large
    assert "has update version [1] >= requested version [1]" in resize(app, container, call, size=large, version=1)
    assert "GPUs" in resize(app, container, call, size=Resource(400, 2, ((GPU, 1),)), version=2)
    app.release(container)
    pid_in(tmp_path / "pid")
    with app.client() as client:
        assert client.status(container.id, node.id).size == large
    node.manager.command(resized=(app.signed(container, size=Resource(60, 1), version=2),))
    assert (app.end(container).exit_status, app.end(container).size) == (-104, Resource(60, 1))
    assert "recently stopped" in resize(app, container, call, size=large, version=3)
    assert "is not handled by this NodeManager" in resize(app, app.grant(), call, version=1)


@pytest.mark.parametrize(
    ("retry", "codes"),
    [
        (Retry(2), [1, 2, 3]),
        (Retry(0), [1]),
        (Retry(-1), [1, 1, 1, 1, 0]),
        (Retry(-1), [1, 137]),
        (Retry(9, exit_codes=(4, 5)), [4, 5, 6]),
        (Retry(1, window_ms=3_600_000), [1, 2]),
        (Retry(1, pause_ms=30, window_ms=1), [1, 2, 3, 0]),
    ],
)
def test_a_failed_command_is_run_again_in_its_directory(node, tmp_path, retry, codes):
    (tmp_path / "run").write_text(
        f"codes=({' '.join(map(str, codes))} 99); echo >>runs; exit ${{codes[$(wc -l <runs) - 1]}}"
    )
    assert node.application().run(f". {tmp_path}/run", retry=retry).exit_status == codes[-1]


def test_a_stop_ends_the_pause_between_retries(node, tmp_path):
    app = node.application()
    container = app.start(f"touch {tmp_path}/ran; exit 1", retry=Retry(-1, pause_ms=3_600_000))
    until((tmp_path / "ran").exists)
    with app.client() as client:
        client.stop(container.id, node.id)
    assert app.end(container).exit_status in (-105, 1)


def test_files_are_localized_into_a_running_container(node, tmp_path):
    def localize(**files):
        entries = requests.launch(Launch("", files=files)).localResources
        app.call(calls.LOCALIZE, pb.ResourceLocalizationRequestProto(container_id=named, local_resources=entries))

    def statuses():
        reply = app.call(calls.LOCALIZATIONS, pb.GetLocalizationStatusesRequestProto(container_id=[named]))
        found = reply.cntn_localization_statuses[0].localization_statuses
        return {s.resource_key: (pb.LocalizationStateProto.Name(s.localization_state), s.diagnostics) for s in found}

    app = node.application()
    for name, code in (("early", "20"), ("late", "3")):
        (tmp_path / name).write_text(code)
    early, late = local_file(tmp_path / "early"), local_file(tmp_path / "late")
    container, _ = app.hold(then="exit $(($(cat early) + $(cat late)))", files={"early": early})
    named = basics.container_id(container.id)
    localize(late=late, early=late, missing=replace(late, path=f"{tmp_path}/missing"))
    until(lambda: "L_PENDING" not in str(statuses()))
    assert statuses() == {
        "early": ("L_COMPLETED", ""),
        "late": ("L_COMPLETED", ""),
        "missing": ("L_FAILED", f"Cannot localize file:{tmp_path}/missing: No such file or directory"),
    }
    app.release(container)
    assert app.end(container).exit_status == 23
    with pytest.raises(YarnError, match="does not exist"):
        localize(late=late)


def test_what_the_node_cannot_do_it_refuses(node):
    app = node.application()
    for call in (calls.REINITIALIZE, calls.RESTART, calls.ROLL_BACK, calls.COMMIT):
        with pytest.raises(YarnError, match=f"do not support {call.name}") as raised:
            app.call(call, call.request())
        assert raised.value.java_class.endswith(".YarnException")
    with pytest.raises(YarnError, match="credentials are not in Hadoop's format"):
        app.start("true", tokens=b"\x01\x02\x03")
    request = pb.StartContainersRequestProto()
    start = request.start_container_request.add(container_token=basics.token(app.grant().token))
    start.container_launch_context.localResources.add(key="data", value={"resource": {"file": "/x"}})
    (failure,) = app.call(calls.START, request).failed_requests
    assert failure.exception.message == "Null resource type for local resource data"


def test_a_container_that_logs_too_much_is_stopped(node):
    status = node.application().run("head -c 2000000 /dev/zero; sleep 300")
    assert status.exit_status == -109
    assert "total-size-limit-bytes is 1048576" in status.diagnostics
