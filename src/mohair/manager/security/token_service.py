"""Getting, renewing, listing and revoking delegation tokens, by Hadoop's calls and by ours.

Only a holder of the cluster secret makes a token from nothing. A user's token can fetch others for the same user, which
neither outlast it nor survive its revocation, and an application's token can fetch none.
"""

from msgspec import Struct

from mohair.manager.queries import Queries
from mohair.manager.security.audit import AuditEntry, AuditLog
from mohair.manager.security.authorization import Authorizer
from mohair.manager.security.delegation import Delegation, Issued, claims_of
from mohair.model.errors import AccessDeniedError, ApplicationNotFoundError, InputError
from mohair.model.records import Token
from mohair.net.server import Caller, RpcServer
from mohair.system.common import now_ms
from mohair.wire import calls, pb
from mohair.wire.convert import basics


class TokenService(Struct, frozen=True):
    queries: Queries
    tokens: Delegation
    authorizer: Authorizer
    audit: AuditLog

    def add_routes(self, server: RpcServer) -> None:
        server.route(calls.MANAGER_TOKEN, self._get)
        server.route(calls.RENEW_TOKEN, self._renew)
        server.route(calls.CANCEL_TOKEN, self._cancel)
        server.route(calls.ISSUE_TOKEN, self._issue)
        server.route(calls.LIST_TOKENS, self._list)
        server.route(calls.REVOKE_TOKENS, self._revoke)

    async def _get(
        self, request: pb.GetDelegationTokenRequestProto, caller: Caller
    ) -> pb.GetDelegationTokenResponseProto:
        token, _ = await self._make(caller, caller.user, request.renewer, 0)
        return pb.GetDelegationTokenResponseProto(token=basics.token(token))

    async def _issue(self, request: pb.IssueTokenRequest, caller: Caller) -> pb.IssueTokenResponse:
        if request.HasField("application"):
            app_id = basics.read_application_id(request.application)
            if not (report := self.queries.report(app_id)):
                raise ApplicationNotFoundError(f"{app_id} is unknown, or has ended")
            if report.user != caller.user:
                raise AccessDeniedError(f"{app_id} is another user's")
            return pb.IssueTokenResponse(token=basics.token(self.tokens.for_application(app_id)))
        if request.lifetime_ms <= 0:
            raise InputError("a token's lifetime must be more than zero")
        token, issued = await self._make(caller, request.owner or caller.user, "", request.lifetime_ms)
        return pb.IssueTokenResponse(token=basics.token(token), entry=_entry(issued))

    async def _make(self, caller: Caller, owner: str, renewer: str, life_ms: int) -> tuple[Token, Issued]:
        """Issue a token, and audit that."""
        with self.audit.recording(AuditEntry(caller.user, caller.host, "issueToken", detail=f"for {owner}")) as entry:
            parent = None
            if caller.token_identifier is not None:
                if not (parent := self.tokens.issued.get(claims_of(caller.token_identifier).sequenceNumber)):
                    raise AccessDeniedError("An application's token cannot buy another")
                if owner != caller.user:
                    raise AccessDeniedError("Only a holder of the cluster secret can make a token for someone else")
            token, issued = await self.tokens.issue(owner, renewer, life_ms, parent)
            entry.subject = f"token {issued.number}"
            return token, issued

    async def _renew(
        self, request: pb.RenewDelegationTokenRequestProto, caller: Caller
    ) -> pb.RenewDelegationTokenResponseProto:
        with self.audit.recording(AuditEntry(caller.user, caller.host, "renewToken")) as entry:
            number = await self._number_of(request.token, caller, entry)
            return pb.RenewDelegationTokenResponseProto(newExpiryTime=await self.tokens.renew(number))

    async def _cancel(
        self, request: pb.CancelDelegationTokenRequestProto, caller: Caller
    ) -> pb.CancelDelegationTokenResponseProto:
        with self.audit.recording(AuditEntry(caller.user, caller.host, "revokeToken")) as entry:
            await self.tokens.revoke({await self._number_of(request.token, caller, entry)})
        return pb.CancelDelegationTokenResponseProto()

    async def _number_of(self, message: pb.TokenProto, caller: Caller, entry: AuditEntry) -> int:
        """The number of a token that its owner, its renewer or an admin has sent."""
        token = basics.read_token(message)
        self.tokens.verify(token)
        if not (issued := self.tokens.issued.get(claims_of(token.identifier).sequenceNumber)):
            raise AccessDeniedError("An application's token lasts as long as the application")
        entry.subject = f"token {issued.number}"
        if caller.user not in (issued.owner, issued.renewer) and not await self._is_admin(caller):
            raise AccessDeniedError(f"{caller.user} is neither the owner nor the renewer of token {issued.number}")
        return issued.number

    async def _list(self, request: pb.TokensRequest, caller: Caller) -> pb.TokensResponse:
        return pb.TokensResponse(tokens=map(_entry, await self._chosen(request, caller)))

    async def _revoke(self, request: pb.TokensRequest, caller: Caller) -> pb.TokensResponse:
        subject = " ".join(("token", *map(str, request.numbers[:100]))) if request.numbers else ""
        detail = f"of {request.owner}" if request.owner else ""
        with self.audit.recording(AuditEntry(caller.user, caller.host, "revokeToken", subject, detail)):
            if not request.numbers and not request.owner:
                raise InputError("name the tokens to revoke, or their user")
            chosen = await self._chosen(request, caller, expired=True)
            gone = await self.tokens.revoke({each.number for each in chosen})
        return pb.TokensResponse(tokens=map(_entry, gone))

    async def _chosen(self, request: pb.TokensRequest, caller: Caller, expired: bool = False) -> list[Issued]:
        """The tokens that a request names. One who is no admin can name only their own."""
        owner, numbers, now = request.owner, set(request.numbers), now_ms()
        if not await self._is_admin(caller):
            if owner not in ("", caller.user):
                raise AccessDeniedError(f"User {caller.user} has no say over the tokens of {owner}")
            owner = caller.user
        owned = (each for _, each in sorted(self.tokens.issued.items()) if owner in ("", each.owner))
        named = (each for each in owned if not numbers or each.number in numbers)
        found = [each for each in named if expired or each.expires_ms > now]
        if missing := numbers - {each.number for each in found}:
            whose = f" of {owner}" if owner else ""
            raise InputError(f"there is no token {min(missing)}{whose}")
        return found

    async def _is_admin(self, caller: Caller) -> bool:
        return caller.is_cluster or (await self.authorizer.principal(caller.user)).is_admin


def _entry(issued: Issued) -> pb.TokenEntry:
    return pb.TokenEntry(
        number=issued.number,
        owner=issued.owner,
        issued_ms=issued.issued_ms,
        expires_ms=issued.expires_ms,
        limit_ms=issued.limit_ms,
    )
