"""Who may use a cluster's ports, and how long its keys and tokens last. docs/security.md lists the settings."""

import stat
from pathlib import Path

from msgspec import Struct

from mohair.config.properties import Properties
from mohair.config.security import PROTECTION, read_protections
from mohair.model.errors import InputError
from mohair.model.protection import Protection

SECRET_FILE = "mohair.security.secret-file"
INSECURE = "mohair.security.insecure"
CERTIFICATE_FILE = "mohair.web.certificate-file"
KEY_FILE = "mohair.web.key-file"
BIND_HOST = "yarn.resourcemanager.bind-host"

SHORTEST_SECRET = 32
_LONGEST_SECRET = 4096
_DAY_MS = 86_400_000
_MANAGER = "yarn.resourcemanager."
_ROLLED = ("am-rm-tokens", "container-tokens", "nm-tokens")


class AccessSettings(Struct, frozen=True, kw_only=True):
    """`protections` are those that a connection with a token may choose from."""

    secret_file: Path | None = None
    insecure: bool = False
    bind_host: str | None = None
    protections: tuple[Protection, ...] = tuple(Protection)
    certificate_file: Path | None = None
    key_file: Path | None = None
    key_life_ms: int = _DAY_MS
    token_renewal_ms: int = _DAY_MS
    token_life_ms: int = 7 * _DAY_MS


def read_access(properties: Properties) -> AccessSettings:
    """No file is opened, since the settings may be another machine's."""
    default = AccessSettings()
    secret, certificate, key = (_path(properties, name) for name in (SECRET_FILE, CERTIFICATE_FILE, KEY_FILE))
    if (insecure := properties.flag(INSECURE, False)) and secret:
        raise InputError("give either a secret file or --insecure, not both")
    if key and not certificate:
        raise properties.refuse(KEY_FILE, f"and {CERTIFICATE_FILE} is not set")
    lives_ms = [
        *(properties.whole(f"{_MANAGER}{kind}.master-key-rolling-interval-secs", 0) * 1000 for kind in _ROLLED),
        properties.whole(f"{_MANAGER}delegation.key.update-interval", 0, least=1000),
    ]
    return AccessSettings(
        secret_file=secret,
        insecure=insecure,
        bind_host=properties.text(BIND_HOST),
        protections=read_protections(properties) if properties.text(PROTECTION) else default.protections,
        certificate_file=certificate,
        key_file=key,
        key_life_ms=min(filter(None, lives_ms), default=default.key_life_ms),
        token_renewal_ms=properties.whole(f"{_MANAGER}delegation.token.renew-interval", default.token_renewal_ms),
        token_life_ms=properties.whole(f"{_MANAGER}delegation.token.max-lifetime", default.token_life_ms),
    )


def read_secret(path: Path) -> bytes:
    """Without what an editor may have put round it, so that copies of one secret agree."""
    try:
        if not stat.S_ISREG(mode := path.stat().st_mode):
            raise InputError(f"the secret file {path} is not a plain file")
        if mode & stat.S_IRWXO:
            raise InputError(f"every user may open the secret file {path}; run chmod 600 on it")
        with path.open("rb") as file:
            data = file.read(_LONGEST_SECRET + 1)
    except OSError as error:
        raise InputError(f"cannot read the secret file {path}: {error.strerror}") from None
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        data = data.decode("utf-16", errors="replace").encode() if len(data) <= _LONGEST_SECRET else data
    secret = data.removeprefix(b"\xef\xbb\xbf").strip()
    if len(secret) < SHORTEST_SECRET or len(data) > _LONGEST_SECRET:
        raise InputError(
            f"the secret in {path} must have from {SHORTEST_SECRET} to {_LONGEST_SECRET} characters; "
            "`mohair token secret FILE` makes one"
        )
    return secret


def _path(properties: Properties, key: str) -> Path | None:
    if (text := properties.text(key)) and not text.startswith("/"):
        raise properties.refuse(key, "which is not an absolute path")
    return Path(text) if text else None
