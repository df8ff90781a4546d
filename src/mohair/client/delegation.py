"""The tokens with which an application's containers act as their user, where they have no Kerberos ticket."""

from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace

from mohair.config import storage
from mohair.config.security import MANAGER_PRINCIPAL
from mohair.model.errors import AuthenticationError, InputError
from mohair.model.records import Token
from mohair.net.session import Session
from mohair.net.threads import in_thread
from mohair.wire import calls, credentials, pb, tokens
from mohair.wire.convert import basics


async def fetch(session: Session, also: Iterable[storage.Location]) -> credentials.Credentials:
    """Under Kerberos, get delegation tokens for the manager and for HDFS, including the file systems of `also`.

    They are new each time, since the manager cancels them when the application ends. A caller who has only tokens
    cannot get more, and passes on its own.
    """
    identity, properties = session.identity, session.properties
    if identity.token(tokens.MANAGER_DELEGATION):
        return credentials.for_containers(identity.held)
    active = await session.manager.find()
    renewer = await in_thread(identity.principal, MANAGER_PRINCIPAL, active.address.host)
    request = pb.GetDelegationTokenRequestProto(renewer=renewer)
    managers = await in_thread(lambda: ",".join(map(session.service, session.endpoints.clients)))
    fetched = {managers: _token(await session.manager.call(calls.MANAGER_TOKEN, request), managers)}
    places = [storage.default_file_system(properties), *also]
    with suppress(InputError):  # Nodes aggregate logs as the user. An odd setting for that must not stop the job.
        places += storage.log_roots(properties).values()
    for authority in dict.fromkeys(place.authority for place in places if place.scheme == "hdfs"):
        service = await in_thread(session.hdfs_service, authority)
        held = session.held_hdfs_token(authority)
        fetched[service] = held or _token(await session.namenode(authority).call(calls.HDFS_TOKEN, request), service)
    return credentials.Credentials(fetched)


def _token(response: pb.GetDelegationTokenResponseProto, service: str) -> Token:
    if not response.HasField("token"):
        raise AuthenticationError(f"{service} issues no delegation tokens, so it does not use Kerberos")
    return replace(basics.read_token(response.token), service=service)  # Hadoop leaves it empty.
