"""An executor's side of Spark's shuffle service, written apart from the code that it tests."""

import socket
import struct
import zlib
from pathlib import Path

from mohair.model.protection import Protection
from mohair.model.records import Token
from mohair.wire import digest

SUBDIRECTORIES = 4


class RefusedError(Exception):
    pass


def text(value):
    data = value if isinstance(value, bytes) else str(value).encode()
    return struct.pack(">i", len(data)) + data


def texts(values):
    return struct.pack(">i", len(values)) + b"".join(map(text, values))


def frame(kind, fields):
    return struct.pack(">qb", 9 + len(fields), kind) + fields


def java_hash(name):
    code = sum(ord(char) * 31**power for power, char in enumerate(reversed(name))) % 2**32
    return abs(code - 2**32 * (code >= 2**31))


class Executor:
    """An executor's files, in a container that has ended. Its application is `app`, and its service is at `port`."""

    def __init__(self, master, app, directory, secret="", name="1", **launch):
        said = directory / "said"
        script = f"echo $LOCAL_DIRS $JAVA_TOOL_OPTIONS >{said}"
        assert master.run(script, service_data={"spark_shuffle": secret.encode()}, **launch).exit_status == 0
        tops, *self.java_options, port = said.read_text().split()
        self.app, self.name, self.port = app, name, int(port.removeprefix("-Dspark.shuffle.service.port="))
        self.directories = [Path(top).resolve() / f"blockmgr-{name}" for top in tops.split(",")]

    def path(self, name):
        rest, index = divmod(java_hash(name), len(self.directories))
        (folder := self.directories[index] / f"{rest % SUBDIRECTORIES:02x}").mkdir(parents=True, exist_ok=True)
        return folder / name

    def write(self, map_id, parts):
        offsets = [sum(map(len, parts[:count])) for count in range(len(parts) + 1)]
        self.path(f"shuffle_0_{map_id}_0.data").write_bytes(b"".join(parts))
        for extension, numbers in (("index", offsets), ("checksum.ADLER32", list(map(zlib.adler32, parts)))):
            self.path(f"shuffle_0_{map_id}_0.{extension}").write_bytes(struct.pack(f">{len(numbers)}q", *numbers))

    def connect(self, host="127.0.0.1"):
        return Connection(self, host)


class Connection:
    def __init__(self, executor, host):
        self.executor, self.app = executor, executor.app
        self.socket = socket.create_connection((host, executor.port), timeout=60)
        self._file = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._file.close()
        self.socket.close()

    def is_closed(self):
        try:
            return not self._file.read()
        except ConnectionResetError:
            return True

    def receive(self):
        length, kind = struct.unpack(">qb", self._file.read(9))
        fields = self._file.read(length - 9)
        if kind in (2, 5, 8):
            raise RefusedError(fields.decode("latin-1"))
        return self._file.read(int.from_bytes(fields[-8:])) if kind == 7 else fields[12:]

    def call(self, body):
        self.socket.sendall(frame(3, bytes(8) + text(body)))
        return self.receive()

    def about(self, kind, rest):
        return self.call(bytes([kind]) + text(self.app) + text(self.executor.name) + rest)

    def log_in(self, secret):
        challenge = self.call(b"\xea" + text(self.app) + text(b""))
        token = Token(b"sparkSaslUser", secret.encode(), "", "")
        answer = digest.respond(challenge, token, "null/default", "ours", [Protection.AUTHENTICATION])
        assert self.call(b"\xea" + text(self.app) + text(answer.response)) == answer.proof

    def register(self, directories=None):
        layout = texts(directories or self.executor.directories) + struct.pack(">i", SUBDIRECTORIES)
        return self.about(2, layout + text("org.apache.spark.shuffle.sort.SortShuffleManager"))

    def open(self, reduces_by_map, are_ranges=False):
        count = len(reduces_by_map)
        maps = struct.pack(f">ii{count}qi", 0, count, *reduces_by_map, count)
        reduces = b"".join(struct.pack(f">{len(each) + 1}i", len(each), *each) for each in reduces_by_map.values())
        return self.about(9, maps + reduces + bytes([are_ranges]))

    def ask(self, handle, to_disk=False):
        """Ask for every block of a stream, and return how many there are."""
        stream, count = struct.unpack(">xqi", handle)
        each = (
            frame(6, text(f"{stream}_{n}")) if to_disk else frame(0, struct.pack(">qi", stream, n))
            for n in range(count)
        )
        self.socket.sendall(b"".join(each))
        return count

    def read(self, handle, to_disk=False):
        return [self.receive() for _ in range(self.ask(handle, to_disk))]

    def fetch(self, *names):
        return self.read(self.about(0, texts(names)))
