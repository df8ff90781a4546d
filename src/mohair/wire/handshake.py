"""The opening of a connection, from each end: the preamble, any SASL, then the context."""

from collections.abc import Callable

from msgspec import Struct

from mohair.model.errors import AccessDeniedError, AuthenticationError, InvalidTokenError, MohairError, ProtocolError
from mohair.model.ids import Address
from mohair.model.protection import Protection
from mohair.model.records import Token
from mohair.wire import digest, fields, frames, pb, secret, tokens
from mohair.wire.frames import Frame
from mohair.wire.login import KerberosMechanism, Login, TokenMechanism
from mohair.wire.protection import Layer

# A name or a token stands for the plainest login with it.
AnyLogin = str | Token | Login

_Sasl = pb.RpcSaslProto

_MAGIC = b"hrpc\x09"
_SIMPLE, _WITH_SASL = 0x00, 0xDF
PREAMBLE_LENGTH = 7

# The parts of a protected message that never change.
_WRAPPED_REQUEST, _WRAPPED_REPLY = frames.request_header(frames.SASL, b""), frames.reply_header(frames.SASL)
_WRAP, _TOKEN = _Sasl(state=_Sasl.WRAP).SerializeToString(), fields.headers(_Sasl, "token")


class Access(Struct, frozen=True):
    """Who may connect to a port. `password_for` takes a token's identifier, or raises if it is none.

    With a `secret` nobody gets in on their word alone, and whoever proves it must do so with privacy.
    """

    without_token: bool
    password_for: Callable[[bytes], bytes] | None = None
    secret: bytes | None = None
    protections: tuple[Protection, ...] = tuple(Protection)

    def __repr__(self) -> str:
        return "<access>"


class ServerHandshake:
    """The server's side of the handshake.

    Once `done`, the caller is `token_identifier` if it proved one, and otherwise says it is `user`.
    From the context on, if there is a `layer`, everything passes through `wrapped` and `unwrapped`.
    """

    def __init__(self, access: Access, nonce: str) -> None:
        self.done = False
        self.user = ""
        self.token_identifier: bytes | None = None
        self.layer: Layer | None = None
        self._access = access
        self._allows_simple = access.without_token and not access.secret
        self._levels = sorted({*access.protections, *([Protection.PRIVACY] if access.secret else [])})
        self._nonce = nonce
        self._in_sasl = False

    def open(self, preamble: bytes) -> None:
        if not preamble.startswith(_MAGIC) or preamble[6] not in (_SIMPLE, _WITH_SASL):
            raise ProtocolError("this port speaks version 9 of Hadoop RPC")
        self._in_sasl = preamble[6] == _WITH_SASL
        if not self._in_sasl:
            self._accept_simple()

    def receive(self, call_id: int, frame: Frame) -> bytes:
        """Take one frame, and return what to send back, which may be nothing."""
        if call_id == frames.SASL and self._in_sasl:
            answer = self._negotiate(frame.read(_Sasl))
            return frames.reply(frames.SASL, answer) if answer else b""
        if call_id == frames.CONTEXT and not self._in_sasl:
            self.user = frame.read(pb.IpcConnectionContextProto).userInfo.effectiveUser
            self.done = True
            return b""
        raise ProtocolError(f"call {call_id} came before the handshake was over")

    def wrapped(self, frame: bytes) -> bytes:
        return _wrap(_WRAPPED_REPLY, self.layer.wrap(frame)) if self.layer else frame

    def unwrapped(self, outer: Frame) -> bytes:
        assert self.layer
        call_id = outer.read(pb.RpcRequestHeaderProto).callId
        if call_id == frames.PING:  # Java sends these bare.
            return b""
        if call_id != frames.SASL or (message := outer.read(_Sasl)).state != _Sasl.WRAP:
            raise ProtocolError("a message came without the protection that was agreed")
        return self.layer.unwrap(message.token)

    def _negotiate(self, message: pb.RpcSaslProto) -> pb.RpcSaslProto | None:
        takes_tokens = self._access.password_for or self._access.secret
        if message.state == _Sasl.NEGOTIATE:
            if takes_tokens:
                return self._offer()
            self._accept_simple()  # Java starts SASL whenever it holds any token; success ends that.
            return _Sasl(state=_Sasl.SUCCESS)
        if message.state != _Sasl.INITIATE or len(message.auths) != 1:
            raise ProtocolError("unexpected SASL message")
        if message.auths[0].method == "SIMPLE":
            self._accept_simple()
            return None
        if message.auths[0].method != "TOKEN" or not takes_tokens:
            raise AccessDeniedError(f"{message.auths[0].method[:40]} authentication is not enabled")
        identifier, answer = digest.verify(message.token, self._nonce, self._password)
        allowed = [Protection.PRIVACY] if secret.is_secret_login(identifier) else self._levels
        if answer.protection not in allowed:
            raise AccessDeniedError(f"hadoop.rpc.protection must be {' or '.join(map(str, allowed))} here")
        self.token_identifier, self.layer, self._in_sasl = identifier, answer.layer(as_client=False), False
        return _Sasl(state=_Sasl.SUCCESS, token=answer.proof)

    def _password(self, identifier: bytes) -> bytes:
        access = self._access
        if secret.is_secret_login(identifier):
            if not access.secret:
                raise InvalidTokenError("This server was started without a cluster secret, or this port is for masters")
            return secret.password(access.secret, identifier)
        if not access.password_for:
            raise InvalidTokenError("This port takes only the cluster secret")
        return access.password_for(identifier)

    def _offer(self) -> pb.RpcSaslProto:
        offer = _Sasl(state=_Sasl.NEGOTIATE)
        challenge = digest.challenge(self._nonce, self._levels)
        offer.auths.add(method="TOKEN", mechanism="DIGEST-MD5", protocol="", serverId=digest.REALM, challenge=challenge)
        if self._allows_simple:
            offer.auths.add(method="SIMPLE", mechanism="")
        return offer

    def _accept_simple(self) -> None:
        if not self._allows_simple:
            raise AccessDeniedError("SIMPLE authentication is not enabled.  Available:[TOKEN]")
        self._in_sasl = False


class ClientHandshake:
    """The client's side of the handshake.

    Send what `open` returns, then what `receive` returns for each reply, until `done`.
    From then on everything must pass through `layer`, if there is one. Under Kerberos `receive` may block.
    """

    def __init__(self, protocol: str, caller: AnyLogin, client_id: bytes, cnonce: str) -> None:
        self.done = False
        self.layer: Layer | None = None
        self.login = _as_login(caller)
        self._protocol = protocol
        self._client_id = client_id
        self._cnonce = cnonce
        self._mechanism: TokenMechanism | KerberosMechanism | None = None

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

    def explained(self, refusal: MohairError, server: Address) -> MohairError:
        """Add advice to a refused handshake, where the cause is a known one."""
        if "SIMPLE authentication is not enabled" in str(refusal) and "KERBEROS" in str(refusal):
            return AuthenticationError(
                f"{server} demands Kerberos, and hadoop.security.authentication is not kerberos here; "
                "use the cluster's own core-site.xml"
            )
        token = self.login.token
        if "SIMPLE authentication is not enabled.  Available:[TOKEN]" in str(refusal):
            return AuthenticationError(
                f"{server} demands a token or the cluster secret ({refusal}); a user runs `mohair login` or sets "
                "HADOOP_TOKEN_FILE_LOCATION, with a file from `mohair token`, and a node needs --secret-file"
            )
        if token and token.kind == secret.KIND and "Mismatched response" in str(refusal):
            return AuthenticationError(f"{server} has another cluster secret than this one")
        if token and token.kind == tokens.MANAGER_DELEGATION and isinstance(refusal, InvalidTokenError):
            return InvalidTokenError(f"{server} refuses your token: {refusal}")
        if self.login.kerberos and isinstance(refusal, InvalidTokenError):
            advice = "run kinit again, and check this machine's clock"
            return AuthenticationError(f"{server} refused the Kerberos ticket ({refusal}); {advice}")
        return refusal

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
        if login.token and login.token.kind == secret.KIND:
            raise InvalidTokenError("This server was started without a cluster secret")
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


def _as_login(caller: AnyLogin) -> Login:
    if isinstance(caller, Login):
        return caller
    return Login(token=caller) if isinstance(caller, Token) else Login(user=caller)


def wrapped(layer: Layer | None, frame: bytes) -> bytes:
    """Protect a client's frame, if there is a layer. It travels whole, its length included, inside a SASL message."""
    return _wrap(_WRAPPED_REQUEST, layer.wrap(frame)) if layer else frame


def _wrap(header: bytes, token: bytes) -> bytes:
    return frames.join([header, _WRAP + _TOKEN[len(token)] + token])


def _sasl(message: pb.RpcSaslProto) -> bytes:
    return frames.request(frames.SASL, b"", message)
