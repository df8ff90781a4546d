"""Real Chromium, by Playwright, and real Firefox, by WebDriver BiDi. Neither can reach anything but loopback."""

import contextlib
import itertools
import json
import os
import shutil
import socket
import subprocess

import pytest

from tests.support import until

PATIENCE_MS = 60_000

_QUIET = ("gpu", "quic", "background-networking", "component-update", "sync")
_ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost, EXCLUDE *.localhost"


def _lacking(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@contextlib.contextmanager
def chromium():
    try:
        from playwright.sync_api import expect, sync_playwright
    except ImportError:
        _lacking("Playwright: uv run --group interop pytest -m interop")
    program = shutil.which("chromium") or _lacking("chromium on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        flags = ["--no-proxy-server", _ONLY_LOOPBACK, *(f"--disable-{each}" for each in _QUIET)]
        with contextlib.closing(playwright.chromium.launch(executable_path=program, args=flags)) as browser:
            yield browser


class Firefox:
    """One tab. `errors` has what its scripts have thrown or logged as errors."""

    def __init__(self, connection):
        self._connection, self._ids, self.errors = connection, itertools.count(), []
        self.call("session.new", capabilities={})
        self.call("session.subscribe", events=["log.entryAdded"])
        self.tab = self.call("browsingContext.create", type="tab")["context"]

    def call(self, method, **parameters):
        self._connection.send(json.dumps({"id": (sent := next(self._ids)), "method": method, "params": parameters}))
        while (message := json.loads(self._connection.recv())).get("id") != sent:
            if message["params"].get("level") == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def open(self, url):
        self.call("browsingContext.navigate", context=self.tab, url=url, wait="complete")

    def resize(self, width):
        self.call("browsingContext.setViewport", context=self.tab, viewport={"width": width, "height": 700})

    def evaluate(self, expression):
        given = {"expression": f"JSON.stringify(({expression}) ?? null)", "awaitPromise": False}
        result = self.call("script.evaluate", target={"context": self.tab}, **given)
        assert result["type"] == "success", result
        return json.loads(result["result"]["value"])

    def text(self, selector):
        return self.evaluate(f"document.querySelector({selector!r})?.innerText") or ""

    def click(self, selector):
        """Click with the mouse, so that the element must really be there to be hit."""
        self.evaluate(f"document.querySelector({selector!r}).scrollIntoView({{block: 'center'}})")
        box = self.evaluate(f"document.querySelector({selector!r}).getBoundingClientRect()")
        move = {"type": "pointerMove", "x": int(box["x"] + box["width"] / 2), "y": int(box["y"] + box["height"] / 2)}
        self._act("pointer", [move, {"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}])

    def type(self, text):
        self._act("key", [{"type": kind, "value": key} for key in text for kind in ("keyDown", "keyUp")])

    def _act(self, device, actions):
        self.call(
            "input.performActions", context=self.tab, actions=[{"type": device, "id": device, "actions": actions}]
        )


@contextlib.contextmanager
def firefox(profile):
    """Firefox's own traffic goes to a proxy that refuses it: a port of ours on which nothing listens."""
    try:
        import websocket
    except ImportError:
        _lacking("websocket-client: uv run --group interop pytest -m interop")
    program = shutil.which("firefox-esr") or shutil.which("firefox") or _lacking("firefox on PATH")
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        preferences = {
            "network.proxy.type": 1,
            **{f"network.proxy.{kind}": "127.0.0.1" for kind in ("http", "ssl")},
            **{f"network.proxy.{kind}_port": refusing.getsockname()[1] for kind in ("http", "ssl")},
            "network.proxy.allow_bypass": False,
            "network.proxy.failover_direct": False,
            "network.dns.disabled": True,
            "network.trr.mode": 5,
            "network.captive-portal-service.enabled": False,
            "network.connectivity-service.enabled": False,
        }
        lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in preferences.items())
        (profile / "user.js").write_text("".join(lines))
        command = [program, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
        with subprocess.Popen(command, env=os.environ | {"HOME": str(profile)}, stderr=subprocess.DEVNULL) as process:
            try:
                announced = profile / "WebDriverBiDiServer.json"
                port = json.loads(until(lambda: announced.exists() and announced.read_text()))["ws_port"]
                with socket.create_connection(("127.0.0.1", port), PATIENCE_MS / 1000) as direct:
                    url = f"ws://127.0.0.1:{port}/session"
                    yield Firefox(
                        websocket.create_connection(url, PATIENCE_MS / 1000, socket=direct, suppress_origin=True)
                    )
            finally:
                process.terminate()
