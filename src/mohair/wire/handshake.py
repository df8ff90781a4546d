"""The opening of a connection, from each end: the preamble, any SASL, then the context."""

from collections.abc import Callable

from msgspec import Struct

from mohair.model.errors import AccessDeniedError, AuthenticationError, InvalidTokenError, ProtocolError
from mohair.model.records import Token
from mohair.wire import digest, frames, pb
from mohair.wire.frames import Frame
from mohair.wire.login import KerberosMechanism, Login, Mechanism, TokenMechanism
from mohair.wire.protection import Layer

# A name or a token stands for the plainest login with it.
Caller = str | Token | Login

_Sasl = pb.RpcSaslProto

_MAGIC = b"hrpc\x09"
_SIMPLE, _WITH_SASL = 0x00, 0xDF
PREAMBLE_LENGTH = 7


class Access(Struct, frozen=True):
    """Who may connect to a port. `password_for` takes a token's identifier, or raises if it is none."""

    without_token: bool
    password_for: Callable[[bytes], bytes] | None = None


class ServerHandshake:
    """Once `done`, the caller is `token_identifier` if it proved one, and otherwise says it is `user`."""

    def __init__(self, access: Access, nonce: str) -> None:
        self.done = False
        self.user = ""
        self.token_identifier: bytes | None = None
        self._access = access
        self._nonce = nonce
        self._in_sasl = False

    def open(self, preamble: bytes) -> None:
        if not preamble.startswith(_MAGIC) or preamble[6] not in (_SIMPLE, _WITH_SASL):
            raise ProtocolError("this port speaks version 9 of Hadoop RPC")
        self._in_sasl = preamble[6] == _WITH_SASL
        if not self._in_sasl:
            self._go_simple()

    def receive(self, call_id: int, frame: Frame) -> bytes:
        """What to send back, which may be nothing."""
        if call_id == frames.SASL and self._in_sasl:
            answer = self._negotiate(frame.read(_Sasl))
            return frames.reply(frames.SASL, answer) if answer else b""
        if call_id == frames.CONTEXT and not self._in_sasl:
            self.user = frame.read(pb.IpcConnectionContextProto).userInfo.effectiveUser
            self.done = True
            return b""
        raise ProtocolError(f"call {call_id} came before the handshake was over")

    def _negotiate(self, message: pb.RpcSaslProto) -> pb.RpcSaslProto | None:
        password_for = self._access.password_for
        if message.state == _Sasl.NEGOTIATE:
            if password_for:
                return self._offer()
            self._go_simple()  # Java starts SASL whenever it holds any token; success ends that.
            return _Sasl(state=_Sasl.SUCCESS)
        if message.state != _Sasl.INITIATE or len(message.auths) != 1:
            raise ProtocolError("unexpected SASL message")
        if message.auths[0].method == "SIMPLE":
            self._go_simple()
            return None
        if message.auths[0].method != "TOKEN" or not password_for:
            raise AccessDeniedError(f"{message.auths[0].method} authentication is not enabled")
        self.token_identifier, proof = digest.verify(message.token, self._nonce, password_for)
        self._in_sasl = False
        return _Sasl(state=_Sasl.SUCCESS, token=proof)

    def _offer(self) -> pb.RpcSaslProto:
        offer = _Sasl(state=_Sasl.NEGOTIATE)
        challenge = digest.challenge(self._nonce)
        offer.auths.add(method="TOKEN", mechanism="DIGEST-MD5", protocol="", serverId=digest.REALM, challenge=challenge)
        if self._access.without_token:
            offer.auths.add(method="SIMPLE", mechanism="")
        return offer

    def _go_simple(self) -> None:
        if not self._access.without_token:
            raise AccessDeniedError("SIMPLE authentication is not enabled.  Available:[TOKEN]")
        self._in_sasl = False


class ClientHandshake:
    """Send what `open` returns, then what `receive` returns for each reply, until `done`.

    From then on everything must pass through `layer`, if there is one. Under Kerberos `receive` may block.
    """

    def __init__(self, protocol: str, caller: Caller, client_id: bytes, cnonce: str) -> None:
        self.done = False
        self.layer: Layer | None = None
        self.login = as_login(caller)
        self._protocol = protocol
        self._client_id = client_id
        self._cnonce = cnonce
        self._mechanism: Mechanism | None = None

    def open(self) -> bytes:
        if self.login.token or self.login.kerberos:
            return _MAGIC + bytes([0, _WITH_SASL]) + _sasl(_Sasl(state=_Sasl.NEGOTIATE))
        return _MAGIC + bytes([0, _SIMPLE]) + self._plain_context()

    def receive(self, frame: Frame) -> bytes:
        message = frame.read(_Sasl)
        if not self._mechanism:
            return self._initiate(message)
        if message.state == _Sasl.CHALLENGE:
            return _sasl(_Sasl(state=_Sasl.RESPONSE, token=self._mechanism.respond(message.token)))
        if message.state != _Sasl.SUCCESS:
            raise ProtocolError("unexpected SASL message")
        self.layer = self._mechanism.finish(message.token)
        # The server knows who has proved themselves. Any name here is of someone that they act for.
        acting = self.login.real_user and not self.login.token
        return self._context(pb.UserInformationProto(effectiveUser=self.login.user) if acting else None)

    def _initiate(self, negotiation: pb.RpcSaslProto) -> bytes:
        login = self.login
        for offer in negotiation.auths:
            if login.token and (offer.method, offer.mechanism) == ("TOKEN", "DIGEST-MD5"):
                self._mechanism = TokenMechanism(login.token, offer, self._cnonce, login.protections)
            elif login.kerberos and offer.method == "KERBEROS":
                context = login.kerberos(f"{offer.protocol}/{offer.serverId}")
                self._mechanism = KerberosMechanism(context, login.protections)
            else:
                continue
            response = self._mechanism.respond(offer.challenge)
            offer.ClearField("challenge")
            return _sasl(_Sasl(state=_Sasl.INITIATE, token=response, auths=[offer]))
        if login.token:
            raise InvalidTokenError(f"the server does not take a {login.token.kind} with DIGEST-MD5")
        if not login.may_fall_back:
            raise AuthenticationError(
                "hadoop.security.authentication is kerberos here, and the server does not use Kerberos; use the "
                "cluster's own core-site.xml, or set ipc.client.fallback-to-simple-auth-allowed"
            )
        simple = [offer for offer in negotiation.auths if offer.method == "SIMPLE"]
        return (_sasl(_Sasl(state=_Sasl.INITIATE, auths=simple)) if simple else b"") + self._plain_context()

    def _plain_context(self) -> bytes:
        login = self.login
        return self._context(pb.UserInformationProto(effectiveUser=login.user, realUser=login.real_user or None))

    def _context(self, user: pb.UserInformationProto | None) -> bytes:
        self.done = True
        context = pb.IpcConnectionContextProto(userInfo=user, protocol=self._protocol)
        return wrapped(self.layer, frames.request(frames.CONTEXT, self._client_id, context))


def as_login(caller: Caller) -> Login:
    if isinstance(caller, Login):
        return caller
    return Login(token=caller) if isinstance(caller, Token) else Login(user=caller)


def wrapped(layer: Layer | None, frame: bytes) -> bytes:
    """A protected frame travels whole, its length included, inside a SASL message."""
    return _sasl(_Sasl(state=_Sasl.WRAP, token=layer.wrap(frame))) if layer else frame


def _sasl(message: pb.RpcSaslProto) -> bytes:
    return frames.request(frames.SASL, b"", message)
