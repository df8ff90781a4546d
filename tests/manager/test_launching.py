import asyncio
import subprocess
import sys

import pytest
from msgspec.structs import replace

from mohair.client import Container, ContainerId, Launch, NodeId, Resource, UnreachableError
from mohair.manager import launcher
from mohair.model.records import MasterKey
from mohair.model.tracking import NodeKeys
from mohair.wire.tokens import Signer
from tests.client.aids import closed_port

KEY = MasterKey(1, b"key")


def test_a_silent_node_is_tried_only_while_the_launch_is_wanted(monkeypatch):
    monkeypatch.setattr(launcher, "_CHECK_EVERY_S", 0.01)
    answers = iter([True, True])
    with closed_port() as address:
        container = Container(ContainerId.parse("container_1_1_1_1"), NodeId.parse(address), Resource(1, 1))
        signer = Signer(KEY, NodeKeys(1, KEY, KEY))
        container = replace(container, token=signer.container_token(container, "ann", 0, 1000, True))
        launch = launcher.start(container, "ann", Launch("true"), signer, lambda: next(answers, False))
        with pytest.raises(UnreachableError, match=address):
            asyncio.run(launch)
    assert list(answers) == []


def test_a_cluster_starts_without_what_it_may_never_use():
    program = "import sys, mohair.local.daemon, mohair.manager.daemon; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "mohair.manager.shell" in loaded
    unused = {"mohair.client", "mohair.node.image_store", "mohair.wire.spark", "pynvml", "xml.etree"}
    assert not unused.intersection(loaded)
