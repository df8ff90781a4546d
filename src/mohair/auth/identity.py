"""Who the caller is, and how it proves that to each of a cluster's servers."""

import functools
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from mohair.auth import principals
from mohair.config.access import SECRET_FILE, read_secret
from mohair.config.discovery import LOGIN_TOKEN_FILE, TOKEN_VARIABLE, Endpoints
from mohair.config.security import MANAGER_PRINCIPAL, NAMENODE_PRINCIPAL, read_security
from mohair.model.errors import AuthenticationError, InputError
from mohair.model.ids import Address
from mohair.model.records import Token
from mohair.system.common import user_name
from mohair.wire import credentials, frames, pb, secret
from mohair.wire.login import Login, SecurityContext
from mohair.wire.tokens import MANAGER_DELEGATION

_CREDENTIALS_BYTES = 16 << 20
_DEFAULT_PATTERNS = {NAMENODE_PRINCIPAL: "*"}  # As in hdfs-default.xml, since several NameNodes share the setting.


class Identity:
    """One caller's name, tokens and logins.

    `user` is taken at its word where there is no Kerberos, and is someone to act for where there is.
    """

    def __init__(self, endpoints: Endpoints, user: str | None = None) -> None:
        self._properties = endpoints.properties
        self._managers = endpoints.clients
        self.security = read_security(endpoints.properties)
        self.acting_for = (self.security.kerberos and user) or os.environ.get("HADOOP_PROXY_USER") or ""
        self._given = user
        self._short_names = principals.ShortNames(endpoints.properties) if self.security.kerberos else None

    @property
    def is_ambient(self) -> bool:
        """Whether a library that reads only the environment would be the same caller."""
        return not self._given

    @functools.cached_property
    def held(self) -> credentials.Credentials:
        return held_credentials()

    @property
    def user(self) -> str:
        """The name that the cluster knows the caller by. Under Kerberos it may block."""
        return self.acting_for or self.real_user

    @functools.cached_property
    def real_user(self) -> str:
        """Who is really calling, whomever they act for."""
        if not self._short_names:
            return owner_of(self.manager_token) if self.manager_token else self._named or user_name()
        for token in self.held.tokens.values():
            if owner := owner_of(token):
                return self._short_names.of(owner)
        from mohair.auth import kerberos

        return self._short_names.of(kerberos.own_principal())

    @functools.cached_property
    def manager_token(self) -> Token | None:
        """The caller's delegation token for the manager, if it has one: from its token file, or else its login.

        Without Kerberos it must name these managers, as in Java, since the file may be for another cluster.
        """
        if self.security.kerberos:
            return self.token(MANAGER_DELEGATION)
        has_held = os.path.exists(os.environ.get(TOKEN_VARIABLE, "")) or self._properties.text(SECRET_FILE)
        candidates = [*self.held.tokens.values()] if has_held else []
        if os.path.isfile(of_login := self._properties.text(LOGIN_TOKEN_FILE) or ""):
            candidates += read_credentials(Path(of_login)).tokens.values()
        for token in candidates:
            names = (name for address in self._managers for name in service_names(address))
            if token.kind == MANAGER_DELEGATION and any(name in token.service.split(",") for name in names):
                return token
        return None

    @functools.cached_property
    def proof(self) -> Login | None:
        """The login for a Mohair cluster with a secret: the caller's token, or else the secret if it is readable."""
        if self.security.kerberos:
            return None
        if self.manager_token:
            return self.login_with(self.manager_token)
        if (path := self._properties.text(SECRET_FILE)) and os.access(path, os.R_OK):
            return secret.login(read_secret(Path(path)), self.acting_for or self._named)
        return None

    @property
    def _named(self) -> str:
        return self._given or os.environ.get("HADOOP_USER_NAME") or ""

    def manager_login(self, address: Address) -> Login:
        """The login for a manager's client port or admin port."""
        return self.proof or self.login(address, MANAGER_PRINCIPAL, self.manager_token)

    def viewers(self) -> dict[str, str]:
        """An ACL for one who acts for another, since a node's web port knows only who is really calling."""
        return {"VIEW_APP": self.real_user} if self.acting_for else {}

    def token(self, kind: str, service: Callable[[], str] | None = None) -> Token | None:
        """The held token of this kind. `service` is asked for the right one's name only if there are several."""
        tokens = [token for token in self.held.tokens.values() if token.kind == kind]
        if service and len(tokens) > 1:
            tokens = [token for token in tokens if token.service == service()]
        return tokens[0] if tokens else None

    def login(self, address: Address, principal_key: str, token: Token | None) -> Login:
        """The login for a Hadoop server: a name, or under Kerberos the token if there is one and else a ticket."""
        security = self.security
        if not security.kerberos:
            return Login(user=self.user, real_user=self.real_user if self.acting_for else "")
        if token:
            return self.login_with(token)
        own = user_name()  # Used only on a server that asks for no proof.
        return Login(
            user=self.acting_for or own,
            real_user=own if self.acting_for else "",
            kerberos=functools.partial(self._context, address, principal_key),
            protections=security.protections,
            may_fall_back=security.may_fall_back,
        )

    def login_with(self, token: Token) -> Login:
        return Login(token=token, protections=self.security.protections)

    def principal(self, key: str, host: str) -> str:
        """A server's Kerberos principal, from the setting `key`. It may block."""
        if not (principal := self._properties.text(key)):
            file = "hdfs-site.xml" if key.startswith("dfs.") else "yarn-site.xml"
            raise InputError(f"this cluster uses Kerberos, and {key} is not set; use the cluster's own {file}")
        return principal.replace("_HOST", canonical_name(host)) if "_HOST" in principal else principal

    def _context(self, address: Address, key: str, offered: str) -> SecurityContext:
        """Start Kerberos with the service that the server names, if the settings agree: an impostor could name any."""
        from mohair.auth.kerberos import GssContext

        name, at, realm = (self._properties.text(key) or "").replace("_HOST", address.host.lower()).partition("@")
        if pattern := self._properties.text(f"{key}.pattern") or _DEFAULT_PATTERNS.get(key):
            if not principals.fits(offered, pattern):
                raise AuthenticationError(f"{address} says that it is {offered}, and {key}.pattern is {pattern}")
            return GssContext(offered + at + realm if offered == name else offered)
        if offered != name:
            name = self.principal(key, address.host).partition("@")[0]
        if offered != name:
            raise AuthenticationError(
                f"{address} says that it is {offered}, and by {key} it should be {name}; correct that setting, or "
                "name the host as the cluster does"
            )
        return GssContext(offered + at + realm)


def held_credentials() -> credentials.Credentials:
    """Read the caller's token file, which a container was given or a user got from `mohair token`."""
    if location := os.environ.get(TOKEN_VARIABLE):
        return read_credentials(Path(location), f", which {TOKEN_VARIABLE} names")
    return credentials.Credentials()


def read_credentials(path: Path, named_by: str = "") -> credentials.Credentials:
    try:
        with path.open("rb") as file:
            return credentials.load(file.read(_CREDENTIALS_BYTES))
    except (OSError, InputError) as error:
        why = error.strerror if isinstance(error, OSError) else error
        raise InputError(f"cannot read {path}{named_by}: {why}") from None


def service_names(address: Address) -> Iterator[str]:
    """Yield the names that a token's service may have for this address. Asking for the second may block."""
    yield str(address).lower()
    with suppress(OSError, UnicodeError):
        yield f"{socket.gethostbyname(address.host)}:{address.port}"


def canonical_name(host: str) -> str:
    """A host's canonical name, found as Java does: by its address, and then that address's name. It may block."""
    with suppress(OSError, UnicodeError):
        return socket.gethostbyaddr(socket.gethostbyname(host))[0].lower()
    return host.lower()


def owner_of(token: Token) -> str:
    """The user of a manager's delegation token, or "" for any other kind."""
    if token.kind != MANAGER_DELEGATION:
        return ""
    return frames.parse(pb.YARNDelegationTokenIdentifierProto, token.identifier).owner
