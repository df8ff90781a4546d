import contextlib
import socket

from mohair.config.properties import as_xml

TO_THE_LOG = "exec >><LOG_DIR>/stdout 2>><LOG_DIR>/stderr; "


def output(chunks):
    return b"".join(chunk.data for chunk in chunks if chunk.file == "stdout")


@contextlib.contextmanager
def closed_port():
    """An address that refuses connections, and that nobody else can take meanwhile."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def conf_with(directory, settings):
    directory.mkdir(exist_ok=True)
    (directory / "yarn-site.xml").write_text(as_xml(settings))
    return directory
