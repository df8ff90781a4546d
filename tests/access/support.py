"""A cluster with a secret, and its users."""

import asyncio
import base64
import contextlib
import json
import os
import re
import secrets
import sqlite3
from unittest import mock

from mohair.client import ClusterClient
from mohair.config import discovery
from mohair.config.access import SECRET_FILE
from mohair.model.ids import Address
from mohair.net.client import Channel
from mohair.system.files import write_private
from mohair.wire import calls, credentials, pb, secret
from mohair.wire.convert import basics
from tests.support import Mohair
from tests.web.support import Web

PORTS = {
    calls.CLIENT: discovery.CLIENT_ADDRESS,
    calls.LOGS: discovery.CLIENT_ADDRESS,
    calls.MASTER: discovery.MASTER_ADDRESS,
    calls.TRACKER: discovery.TRACKER_ADDRESS,
    calls.ADMIN: discovery.ADMIN_ADDRESS,
}


def new_secret(path):
    write_private(path, secrets.token_hex(24).encode())
    return path


def call_at(address, caller, call, request):
    async def ask():
        with contextlib.closing(Channel(address, call.protocol, caller)) as channel:
            return await channel.call(call, request)

    return asyncio.run(ask())


class Secured:
    """By its client files."""

    def __init__(self, conf, scratch):
        self.conf, self.scratch = conf, scratch
        self.properties = discovery.read_endpoints(conf).properties
        with open(self.properties.text(SECRET_FILE), "rb") as file:
            self.secret = file.read().strip()
        self.root = secret.login(self.secret)
        self.web = Web.of(conf)

    def address(self, protocol):
        return Address.parse(self.properties.text(PORTS.get(protocol, discovery.CLIENT_ADDRESS)))

    def call(self, caller, call, **fields):
        return call_at(self.address(call.protocol), caller, call, call.request(**fields))

    def call_node(self, node, caller, call):
        return call_at(node, caller, call, call.request())

    def saved_keys(self):
        with contextlib.closing(sqlite3.connect(self.conf.parent / "state.db")) as database:
            facts = b"".join(value for (value,) in database.execute("SELECT value FROM facts"))
        return [base64.b64decode(each) for each in re.findall(rb'"secret":"([^"]+)"', facts)]

    def user(self, name, lifetime_ms=3_600_000):
        reply = self.call(self.root, calls.ISSUE_TOKEN, owner=name, lifetime_ms=lifetime_ms)
        return User(self, name, basics.read_token(reply.token))

    def audit(self):
        return [
            json.loads(line)
            for line in (self.conf.parent / "audit.log").read_text().splitlines(True)
            if line[-1] == "\n"
        ]


class User:
    def __init__(self, cluster, name, token):
        self.cluster, self.name, self.token = cluster, name, token
        self.number = pb.YARNDelegationTokenIdentifierProto.FromString(token.identifier).sequenceNumber
        self.text = credentials.for_url(token)
        self.file = cluster.scratch / f"{name}-{self.number}.token"
        write_private(self.file, credentials.dump(credentials.Credentials({"": token})))
        self.env = {"HADOOP_TOKEN_FILE_LOCATION": str(self.file), "HADOOP_CONF_DIR": str(cluster.conf)}
        self.mohair = Mohair(cluster.scratch, MOHAIR_HOME=str(cluster.scratch / "home"), **self.env)

    def call(self, call, **fields):
        return self.cluster.call(self.token, call, **fields)

    def web(self, path, method="GET", body=None, **headers):
        return self.cluster.web(path, method, body, Authorization=f"Bearer {self.text}", **headers)

    def sign_in(self):
        """The Cookie header of a browser that has signed in."""
        return self.cluster.web("/login", "POST", f"token={self.text}").headers["set-cookie"].partition(";")[0]

    def client(self):
        with mock.patch.dict(os.environ, self.env):
            return ClusterClient(self.cluster.conf)
