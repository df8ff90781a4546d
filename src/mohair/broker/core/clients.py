"""Registers and drops the clients that own reservations.

Ids and addresses are each caller's own, so one caller cannot displace another's clients.
"""

from typing import Any

from mohair.broker.core import checks, statuses
from mohair.broker.core.effects import CloseStream, OpenStream
from mohair.broker.core.errors import BrokerError, Code
from mohair.broker.core.inputs import ClientCall, Register, Unregister
from mohair.broker.core.records import Cause, Status
from mohair.broker.core.state import Client, State
from mohair.model.units import format_ms


def register(state: State, call: Register) -> str:
    """Register a client, and return its handle. A new id at a used address replaces the client that was there."""
    checks.require_id(call.client_id, "the client's id")
    if call.address != "":
        checks.require_name(call.address, "address")
    caller, address = call.caller.name, call.address.lower()
    same_id = state.by_client_id.get((caller, call.client_id))
    same_address = state.by_address.get((caller, address))
    if same_id and same_id.address == address:
        same_id.heard_ms = state.now_ms
        return same_id.handle
    if same_id and same_address:
        message = f"{call.client_id} is registered at {same_id.address}, and {same_address.id} at {address}"
        raise BrokerError(Code.CONFLICTING_REGISTRATION, message)
    if same_id:
        raise BrokerError(Code.CLIENT_ID_TAKEN, f"{call.client_id} is registered at {same_id.address or 'no address'}")
    if same_address:
        drop(state, same_address, Cause.BROKER, f"a new client has registered at {address}")
    client = Client(call.fresh_handle, call.client_id, address, caller, call.leased, state.now_ms)
    state.clients[client.handle] = state.by_client_id[caller, client.id] = client
    if address:
        state.by_address[caller, address] = client
    state.effects.append(OpenStream(client.handle))
    return client.handle


def unregister(state: State, call: Unregister) -> None:
    if (client := state.clients.get(call.handle)) and client.caller == call.caller.name:
        drop(state, client, Cause.CLIENT, "the client has closed")


def renew_lease(state: State, call: ClientCall[Any]) -> Client:
    """Return the caller's client with this handle, and record that it has called."""
    client = state.clients.get(call.handle)
    if not client or client.caller != call.caller.name:
        raise BrokerError(Code.UNKNOWN_HANDLE, "this client is not registered; register again, and reserve afresh")
    client.heard_ms = state.now_ms
    return client


def drop_expired(state: State) -> None:
    lease_ms = state.settings.lease_ms
    for client in [c for c in state.clients.values() if c.leased and state.now_ms - c.heard_ms > lease_ms]:
        state.metrics.clients_lost += 1
        drop(state, client, Cause.BROKER, f"the client was silent for {format_ms(lease_ms)}")


def drop(state: State, client: Client, cause: Cause, reason: str, cache: bool = True) -> None:
    """Release all that a client has, forget it, and close its stream."""
    statuses.end_all(state, client.reservations, Status.RELEASED, cause, reason, cache)
    del state.clients[client.handle], state.by_client_id[client.caller, client.id]
    state.by_address.pop((client.caller, client.address), None)
    state.stream_closes.append(CloseStream(client.handle, reason))
