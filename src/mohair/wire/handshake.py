"""The opening of a connection, from each end: the preamble, any SASL, then the context."""

import hmac
from collections.abc import Callable

from msgspec import Struct

from mohair.model.errors import AccessDeniedError, InvalidTokenError, ProtocolError
from mohair.model.records import Token
from mohair.wire import digest, frames, pb
from mohair.wire.frames import Frame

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
    """Send what `open` returns, then what `receive` returns for each reply, until `done`."""

    def __init__(self, protocol: str, caller: str | Token, client_id: bytes, cnonce: str) -> None:
        self.done = False
        self._protocol = protocol
        self._caller = caller
        self._client_id = client_id
        self._cnonce = cnonce
        self._proof: bytes | None = None

    def open(self) -> bytes:
        if isinstance(self._caller, Token):
            return _MAGIC + bytes([0, _WITH_SASL]) + self._sasl(_Sasl(state=_Sasl.NEGOTIATE))
        return _MAGIC + bytes([0, _SIMPLE]) + self._context(pb.UserInformationProto(effectiveUser=self._caller))

    def receive(self, frame: Frame) -> bytes:
        assert isinstance(self._caller, Token)
        message = frame.read(_Sasl)
        if message.state == _Sasl.SUCCESS and self._proof:
            if not hmac.compare_digest(message.token, self._proof):
                raise InvalidTokenError("the server could not prove that it knows the token")
            return self._context(None)
        for offer in message.auths:
            if offer.method == "TOKEN" and offer.mechanism == "DIGEST-MD5" and not self._proof:
                uri = f"{offer.protocol}/{offer.serverId}"
                response, self._proof = digest.respond(offer.challenge, self._caller, uri, self._cnonce)
                offer.ClearField("challenge")
                return self._sasl(_Sasl(state=_Sasl.INITIATE, token=response, auths=[offer]))
        raise InvalidTokenError(f"the server does not take a {self._caller.kind} with DIGEST-MD5")

    def _sasl(self, message: pb.RpcSaslProto) -> bytes:
        return frames.request(frames.SASL, b"", message)

    def _context(self, user: pb.UserInformationProto | None) -> bytes:
        self.done = True
        context = pb.IpcConnectionContextProto(userInfo=user, protocol=self._protocol)
        return frames.request(frames.CONTEXT, self._client_id, context)
