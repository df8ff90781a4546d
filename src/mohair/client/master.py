"""An application master's conversation with the manager."""

import asyncio
import itertools
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from mohair.client.arguments import checked
from mohair.config.discovery import find_endpoints
from mohair.model.errors import (
    InputError,
    InvalidContainerReleaseError,
    InvalidResourceRequestError,
    UnsupportedCallError,
    YarnError,
)
from mohair.model.ids import Address, ContainerId, NodeId
from mohair.model.records import Allocation, Container, FinalStatus, NodeReport, Registration, Token
from mohair.model.requests import ANYWHERE, Ask, AskKey
from mohair.model.resources import Resource
from mohair.net.client import Channel
from mohair.net.tasks import first_of
from mohair.wire import calls, credentials, errors, pb, tokens
from mohair.wire.convert import basics, containers, requests

_FINISH_POLL_S = 0.02


class AsyncMasterClient:
    """`ask`, `cancel` and `release` take effect at the next `allocate`, or at once if one is waiting.

    Call `allocate` at least every few minutes, or the manager takes the master for dead. `node_tokens`
    is kept up to date for node clients to share.
    """

    def __init__(self, address: Address, token: Token) -> None:
        self.attempt = tokens.attempt_of(token.identifier)
        self.node_tokens: dict[NodeId, Token] = {}
        self._channel = Channel(address, calls.MASTER, token)
        self._maximum: Resource | None = None
        self._has_gangs = False
        self._allocation_ids = itertools.count(1)
        self._wanted: Counter[AskKey] = Counter()
        self._rows: dict[AskKey, list[Ask]] = {}
        self._warned: set[ContainerId] = set()
        self._surplus: set[ContainerId] = set()
        self._unsent = pb.AllocateRequestProto()
        self._unanswered: pb.AllocateRequestProto | None = None
        self._suspects: list[list[pb.ResourceRequestProto]] = []
        self._response_id = 0
        self._has_unsent = asyncio.Event()
        self._allocating = asyncio.Lock()

    @classmethod
    def in_container(cls) -> Self:
        """For a managed master, from the token file and the configuration that its node gave it."""
        location = os.environ.get("HADOOP_TOKEN_FILE_LOCATION")
        held = credentials.load(Path(location).read_bytes()).tokens.values() if location else ()
        for token in held:
            if token.kind == tokens.MASTER_TOKEN:
                return cls(find_endpoints(None).master, token)
        raise InputError("this is not an application master's container: it has no master's token")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    @checked
    async def register(self, host: str = "", rpc_port: int = -1, tracking_url: str = "") -> Registration:
        request = pb.RegisterApplicationMasterRequestProto(host=host, rpc_port=rpc_port, tracking_url=tracking_url)
        response = await self._channel.call(calls.REGISTER, request)
        self._keep_tokens(response.nm_tokens_from_previous_attempts)
        self._maximum = basics.read_resource(response.maximumCapability)
        self._has_gangs = response.has_gangs
        return Registration(
            queue=response.queue,
            maximum=self._maximum,
            counts_vcores=pb.SchedulerResourceTypes.Value("CPU") in response.scheduler_resource_types,
            inherited=tuple(map(containers.read_container, response.containers_from_previous_attempts)),
            acls=requests.read_acls(response.application_ACLs),
        )

    @checked
    def ask(
        self,
        size: Resource,
        count: int = 1,
        *,
        priority: int = 0,
        on: Sequence[NodeReport] = (),
        strict: bool = False,
        label: str = "",
    ) -> AskKey:
        """Ask for `count` more containers, preferably (or if `strict`, only) on the hosts of these nodes.

        They will come with the key that this returns. Lower priorities are served first.
        """
        self._require_valid(size, count, on, strict)
        return self._add(Ask(AskKey(priority, next(self._allocation_ids)), size, count, label=label), on, strict)

    @checked
    def ask_gang(
        self,
        roles: Sequence[tuple[Resource, int]],
        *,
        priority: int = 0,
        on: Sequence[NodeReport] = (),
        strict: bool = False,
        one_per_node: bool = False,
    ) -> list[AskKey]:
        """Ask for containers that come in one `allocate` or not at all. Each role is a size and a count.

        Returns a key for each role. Cancelling any of them withdraws the whole gang.
        """
        if not self._has_gangs:
            raise UnsupportedCallError("gangs need a Mohair cluster, and a master that has registered with it")
        if not roles:
            raise InputError("a gang needs at least one role")
        for size, count in roles:
            self._require_valid(size, count, on, strict)
        name = f"gang-{next(self._allocation_ids)}"
        return [
            self._add(
                Ask(AskKey(priority, next(self._allocation_ids), gang=name), size, count, spread=one_per_node),
                on,
                strict,
            )
            for size, count in roles
        ]

    @checked
    def cancel(self, key: AskKey) -> None:
        """Withdraw what is left of an ask. Containers that were already on their way are given back."""
        for each in [each for each in self._rows if each == key or (key.gang and each.gang == key.gang)]:
            self._send_rows(each, 0)
            self._drop(each)

    @checked
    def release(self, container_id: ContainerId) -> None:
        """Give a container back. If it is running, it is killed."""
        self._unsent.release.append(basics.container_id(container_id))
        self._has_unsent.set()

    @checked
    async def allocate(self, progress: float = 0.0, *, wait: float = 0.0) -> Allocation:
        """Send what is pending and fetch the news, waiting up to `wait` seconds for there to be some.

        If the call is cancelled or the connection fails, the next one fetches what this would have.
        """
        loop = asyncio.get_running_loop()
        deadline = loop.time() + wait
        while True:
            async with self._allocating:
                allocation = await self._exchange(progress)
            newly_warned, self._warned = not self._warned.issuperset(allocation.warned), set(allocation.warned)
            if allocation.granted or allocation.completed or newly_warned:
                return allocation
            if self._suspects:
                continue
            if loop.time() >= deadline:
                return allocation
            news = self._channel.await_news(calls.AWAIT_NEWS, pb.AwaitRequest(), deadline - loop.time())
            await first_of(news, self._has_unsent.wait())

    @checked
    async def finish(self, status: FinalStatus = FinalStatus.SUCCEEDED, diagnostics: str = "") -> None:
        request = pb.FinishApplicationMasterRequestProto(
            diagnostics=errors.printable(diagnostics), final_application_status=basics.FINAL_STATUS.name[status]
        )
        # Hadoop says yes only once it has saved the outcome.
        while not (await self._channel.call(calls.FINISH, request)).isUnregistered:  # noqa: ASYNC110
            await asyncio.sleep(_FINISH_POLL_S)

    async def close(self) -> None:
        """Hang up. This does not finish the application."""
        self._channel.close()

    def _require_valid(self, size: Resource, count: int, on: Sequence[NodeReport], strict: bool) -> None:
        if not 0 < count < 1 << 31:
            raise InputError(f"the count of containers must be from 1 to {(1 << 31) - 1}, not {count}")
        if strict and not on:
            raise InputError("a strict ask must name the nodes that it may run on")
        if self._maximum and not size.fits_in(self._maximum):
            raise InvalidResourceRequestError(f"a container of {size} is over the maximum of {self._maximum}")

    def _add(self, ask: Ask, on: Sequence[NodeReport], strict: bool) -> AskKey:
        relaxed = {node.id.host: True for node in on} | {node.rack: not strict for node in on}
        relaxed[ANYWHERE] = not strict
        self._rows[ask.key] = [
            replace(ask, location=place, relax_locality=relax, label=ask.label * (place == ANYWHERE))
            for place, relax in relaxed.items()
        ]
        self._wanted[ask.key] = ask.count
        self._send_rows(ask.key, ask.count)
        return ask.key

    async def _exchange(self, progress: float) -> Allocation:
        # A request that went unanswered is sent again as it was, and the manager replays its answer.
        if self._unanswered is None:
            if self._suspects:
                self._unanswered = pb.AllocateRequestProto(ask=self._suspects.pop(0))
            else:
                self._unanswered, self._unsent = self._unsent, pb.AllocateRequestProto()
                self._has_unsent.clear()
            self._unanswered.response_id, self._unanswered.progress = self._response_id, progress
        try:
            response = await self._channel.call(calls.ALLOCATE, self._unanswered)
        except YarnError as error:
            refused, self._unanswered = self._unanswered, None
            if self._salvage(refused, error):
                return Allocation()
            raise
        self._unanswered, self._response_id = None, response.response_id
        self._keep_tokens(response.nm_tokens)
        if response.HasField("am_rm_token"):
            self._channel.caller = basics.read_token(response.am_rm_token)
            self._channel.close()
        granted = map(containers.read_container, response.allocated_containers)
        warned = (*response.preempt.strictContract.container, *response.preempt.contract.container)
        completed = {s.id: s for s in map(containers.read_status, response.completed_container_statuses)}
        for surplus in self._surplus & completed.keys():  # The caller never saw it come.
            self._surplus.remove(surplus)
            del completed[surplus]
        return Allocation(
            granted=tuple(filter(self._accept, granted)),
            completed=tuple(completed.values()),
            warned=tuple({basics.read_container_id(each.id): None for each in warned}),
            headroom=basics.read_resource(response.limit),
            node_count=response.num_cluster_nodes,
        )

    def _salvage(self, refused: pb.AllocateRequestProto, error: YarnError) -> bool:
        """The manager refuses a request whole. Keep for the next one what was not at fault.

        Returns true if it is not yet known which of several asks was, and they are to be sent one by one.
        """
        asks: dict[object, list[pb.ResourceRequestProto]] = {}
        if isinstance(error, InvalidResourceRequestError):
            for row in refused.ask:
                asks.setdefault(row.gang or row.allocation_request_id, []).append(row)
            if len(asks) > 1:
                self._suspects += asks.values()
            for row in refused.ask if len(asks) == 1 else ():
                self._drop(requests.read_ask(row).key)
            refused = pb.AllocateRequestProto(release=refused.release)
        elif isinstance(error, InvalidContainerReleaseError):
            ours = [c for c in refused.release if basics.read_attempt_id(c.app_attempt_id) == self.attempt]
            refused = pb.AllocateRequestProto(ask=refused.ask, release=ours)
        refused.MergeFrom(self._unsent)
        self._unsent = refused
        return len(asks) > 1

    def _accept(self, container: Container) -> bool:
        """Hadoop can grant more than was asked, and a cancellation can cross a grant."""
        if container.key not in self._wanted:
            self.release(container.id)
            self._surplus.add(container.id)
            return False
        self._wanted[container.key] -= 1
        if not self._wanted[container.key]:
            if len(self._rows[container.key]) > 1:
                self._send_rows(container.key, 0)  # The rows of the hosts that were not used.
            self._drop(container.key)
        return True

    def _drop(self, key: AskKey) -> None:
        self._wanted.pop(key, None)
        self._rows.pop(key, None)

    def _send_rows(self, key: AskKey, count: int) -> None:
        for row in self._rows[key]:
            self._unsent.ask.append(requests.ask(row))
            self._unsent.ask[-1].num_containers = count
        self._has_unsent.set()

    def _keep_tokens(self, entries: Sequence[pb.NMTokenProto]) -> None:
        for entry in entries:
            self.node_tokens[basics.read_node_id(entry.nodeId)] = basics.read_token(entry.token)
