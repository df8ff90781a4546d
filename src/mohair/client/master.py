"""The client with which an application master asks the manager for containers."""

import asyncio
import itertools
from collections import Counter, OrderedDict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

from msgspec.structs import replace

from mohair.auth.identity import Identity, held_credentials
from mohair.client import refusals
from mohair.client.arguments import checked, checked_constraint
from mohair.client.changes import Changes
from mohair.client.lost import find_lost
from mohair.config.discovery import Endpoints, find_endpoints
from mohair.model import errors, records
from mohair.model.constraints import UNCONSTRAINED, Constraint, PlacementConstraint
from mohair.model.ids import AttemptId, ContainerId, NodeId
from mohair.model.records import Allocation, Container, ContainerStatus, FinalStatus, NodeReport, Registration, Token
from mohair.model.requests import Ask, AskKey, ExecutionType, Rejection, rows_of
from mohair.model.resources import Resource
from mohair.net.client import Channel
from mohair.net.failover import Failover
from mohair.net.pool import NodeTokens
from mohair.net.tasks import Background, first_of
from mohair.wire import calls, credentials, pb, tokens
from mohair.wire.convert import allocating, basics, containers, requests
from mohair.wire.credentials import Credentials
from mohair.wire.errors import printable

_POLL_S = 0.02
_ENDS_REMEMBERED = 100_000


class AsyncMasterClient:
    """An application master's client for the manager. Get one from `AsyncClusterClient.master` or `in_container`.

    `ask`, `cancel`, `release` and the changes to containers take effect at the next `allocate`, or at once if one is
    waiting. Call `allocate` at least every few minutes, or the manager expires the master.

    A failover needs nothing of the caller. The client registers with the new manager and tells it what the old
    one knew. A grant that had not been started is lost, and is reported as completed with `ExitStatus.ABORTED`.
    """

    def __init__(
        self, endpoints: Endpoints, token: Token, passed_on: Credentials, acls: Mapping[str, str] = {}
    ) -> None:
        self._attempt = tokens.attempt_of(token.identifier)
        self._has_gangs = False
        self._login = Identity(endpoints).login_with
        for_containers = credentials.dump(passed_on) if passed_on.tokens or passed_on.secrets else b""
        self._node_tokens = NodeTokens(self._login(token).protections, for_containers)
        self._node_tokens.acls |= acls
        channels = [Channel(address, calls.MASTER, self._login(token)) for address in endpoints.masters]
        self._channel = Failover(
            channels, "the manager", patience_s=endpoints.max_wait_s, trusted=True, may_return=endpoints.may_return
        )
        self._registration: pb.RegisterApplicationMasterRequestProto | None = None
        self._maximum: Resource | None = None
        self._allocation_ids = itertools.count(1)
        self._wanted: Counter[AskKey] = Counter()
        self._rows: dict[AskKey, list[Ask]] = {}  # Each ask, as one request for each location.
        self._avoided: set[str] = set()
        self._held: dict[ContainerId, Container] = {}
        self._changes = Changes(self._held)
        self._released: set[ContainerId] = set()
        self._reported_ends: OrderedDict[ContainerId, None] = OrderedDict()  # Not to be reported again.
        self._lost: list[ContainerStatus] = []
        self._warned: set[ContainerId] = set()
        self._unsent = pb.AllocateRequestProto()
        self._unanswered: pb.AllocateRequestProto | None = None
        self._suspects: list[pb.AllocateRequestProto] = []  # Refused together, so sent singly.
        self._response_id = 0
        self._has_unsent = asyncio.Event()
        self._allocating = asyncio.Lock()
        self._recovery = Background()

    @property
    def attempt(self) -> AttemptId:
        """The attempt that this is the master of."""
        return self._attempt

    @property
    def has_gangs(self) -> bool:
        """Whether the manager takes `ask_gang`, as Mohair's does. It is known after `register`."""
        return self._has_gangs

    @property
    def node_tokens(self) -> Mapping[NodeId, Token]:
        """The tokens for node clients. Pass this and not a copy: it is kept up to date, and carries `credentials`."""
        return self._node_tokens

    @property
    def credentials(self) -> bytes:
        """The tokens that a container gets if its `Launch` has no `tokens`."""
        return self._node_tokens.credentials

    @classmethod
    def in_container(cls) -> Self:
        """Make a managed master's client, from the token file and the configuration that its node gave it."""
        held = held_credentials()
        for token in held.tokens.values():
            if token.kind == tokens.MASTER_TOKEN:
                return cls(find_endpoints(None), token, credentials.for_containers(held))
        raise errors.InputError("this is not an application master's container: it has no master's token")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    @checked
    async def register(self, *, host: str = "", rpc_port: int = -1, tracking_url: str = "") -> Registration:
        """Register with the manager, as the first call. The arguments are shown in the application's report."""
        request = pb.RegisterApplicationMasterRequestProto(host=host, rpc_port=rpc_port, tracking_url=tracking_url)
        response = await self._channel.call(calls.REGISTER, request)
        self._keep_tokens(response.nm_tokens_from_previous_attempts)
        self._maximum = basics.read_resource(response.maximumCapability)
        self._registration, self._has_gangs = request, response.has_gangs
        acls = requests.read_acls(response.application_ACLs)
        self._node_tokens.acls |= acls
        inherited = tuple(map(containers.read_container, response.containers_from_previous_attempts))
        self._held.update((container.id, container) for container in inherited)
        counts_vcores = pb.SchedulerResourceTypes.Value("CPU") in response.scheduler_resource_types
        return Registration(
            queue=response.queue, maximum=self._maximum, counts_vcores=counts_vcores, inherited=inherited, acls=acls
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
        by_port: bool = False,
        opportunistic: bool = False,
    ) -> AskKey:
        """Ask for `count` more containers, preferably (or if `strict`, only) on the hosts of these nodes.

        They will come with the key that this returns. Lower priorities are served first. `by_port` names the
        nodes themselves, for a cluster with yarn.scheduler.include-port-in-node-name.

        An `opportunistic` container may wait on its node, and be killed to make room. On a cluster that has not enabled
        those it is guaranteed, and its key differs in that.
        """
        self._require_valid(size, count, on, strict)
        execution_type = ExecutionType.OPPORTUNISTIC if opportunistic else ExecutionType.GUARANTEED
        key = AskKey(priority, next(self._allocation_ids), execution_type)
        self._add(Ask(key, size, count, label=label), on, strict, by_port)
        return key

    def ask_tagged(
        self,
        size: Resource,
        count: int,
        tags: Sequence[str],
        constraint: Constraint = UNCONSTRAINED,
        *,
        priority: int = 0,
        label: str = "",
    ) -> AskKey:
        """Ask for containers that carry `tags`, on nodes that meet the constraint. It is Hadoop's scheduling request.

        Under the placement processor, what cannot be placed soon comes back among the `rejected`.
        """
        size, count, tags, priority, label = _ask_tagged(size, count, tags, priority, label)
        self._require_valid(size, count, (), False)
        key = AskKey(priority, next(self._allocation_ids))
        rule = PlacementConstraint(tuple(tags), checked_constraint(constraint))
        self._add(Ask(key, size, count, label=label, rule=rule), (), False, False)
        return key

    @checked
    def ask_gang(
        self,
        roles: Sequence[Sequence[Any]],
        *,
        priority: int = 0,
        on: Sequence[NodeReport] = (),
        strict: bool = False,
        one_per_node: bool = False,
        by_port: bool = False,
    ) -> list[AskKey]:
        """Ask for containers that come in one `allocate` or not at all.

        Each role is `(size, count)`, or `(size, count, on, strict)` if it has nodes of its own. Returns a key
        for each role. Cancelling any of them withdraws the whole gang.
        """
        if not self._has_gangs:
            raise errors.UnsupportedCallError("gangs need a Mohair cluster, and a master that has registered with it")
        if not roles or any(len(role) not in (2, 4) for role in roles):
            raise errors.InputError("a gang needs at least one role, each (size, count) or (size, count, on, strict)")
        placed = [_role(*role) if len(role) == 4 else _role(role[0], role[1], on, strict) for role in roles]
        for role in placed:
            self._require_valid(*role)
        name = f"gang-{next(self._allocation_ids)}"
        keys = [AskKey(priority, next(self._allocation_ids), gang=name) for _ in placed]
        for key, (size, count, nodes, only) in zip(keys, placed, strict=True):
            self._add(Ask(key, size, count, spread=one_per_node), nodes, only, by_port)
        return keys

    @checked
    def cancel(self, key: AskKey, *, keep: int = 0) -> None:
        """Withdraw what is left of an ask, or all but `keep` of its containers. Any more that come are given back."""
        if keep < 0 or (keep and key.gang):
            raise errors.InputError(f"keep must be 0{' for a gang' if key.gang else ' or more'}, not {keep}")
        if keep:
            if keep < self._wanted[key]:
                self._wanted[key] = keep
                self._queue_ask(key, keep)
            return
        keys = [each for each in self._rows if each.gang == key.gang] if key.gang else self._rows.keys() & {key}
        for each in keys:
            self._queue_ask(each, 0)
            self._drop(each)

    def wanted(self, key: AskKey) -> int:
        """How many of an ask's containers are still to come: none if it is filled, cancelled or refused."""
        return self._wanted[key]

    @checked
    def release(self, container_id: ContainerId) -> None:
        """Give a container back. If it is running, it is killed."""
        if container_id in self._held:
            self._released.add(container_id)
        self._unsent.release.append(basics.container_id(container_id))
        self._has_unsent.set()

    @checked
    def resize(self, container_id: ContainerId, size: Resource) -> None:
        """Ask for a container to grow or shrink where it is. It comes among the `updated`, or the `refused`.

        It grows when its node has room. Give the updated container to a node client's `update`, or to `start`.
        """
        self._require_valid(size, 1, (), False)
        self._changes.resize(container_id, size)
        self._has_unsent.set()

    @checked
    def promote(self, container_id: ContainerId) -> None:
        """Ask for an opportunistic container to become guaranteed, when its node has room. The rest is as `resize`."""
        self._changes.retype(container_id, ExecutionType.GUARANTEED)
        self._has_unsent.set()

    @checked
    def demote(self, container_id: ContainerId) -> None:
        """Ask for a guaranteed container to become opportunistic. The rest is as `resize`."""
        self._changes.retype(container_id, ExecutionType.OPPORTUNISTIC)
        self._has_unsent.set()

    @checked
    def avoid(self, hosts: Collection[str]) -> None:
        """Take no more containers on these hosts. They replace those of the last call."""
        self._avoided, before = set(hosts), self._avoided
        pending = self._unsent.blacklist_request
        pending.blacklist_removals[:] = sorted((before | set(pending.blacklist_removals)) - self._avoided)
        pending.blacklist_additions[:] = sorted(self._avoided)
        self._has_unsent.set()

    @checked
    async def allocate(self, *, progress: float = 0.0, wait: float = 0.0) -> Allocation:
        """Send what is pending and fetch updates, waiting up to `wait` seconds for there to be some.

        If the call is cancelled or the connection fails, the next one fetches what this would have.
        """
        loop = asyncio.get_running_loop()
        deadline = loop.time() + wait
        while True:
            async with self._allocating:
                allocation = await self._exchange(progress)
            newly_warned, self._warned = not self._warned.issuperset(allocation.warned), set(allocation.warned)
            has_changes = allocation.updated or allocation.refused or allocation.rejected
            if allocation.granted or allocation.completed or newly_warned or has_changes:
                return allocation
            if self._suspects:
                continue
            if loop.time() >= deadline:
                return allocation
            updates = self._channel.long_poll(calls.AWAIT_UPDATES, pb.AwaitRequest(), deadline - loop.time())
            await first_of(updates, self._has_unsent.wait())

    @checked
    async def finish(self, status: FinalStatus = FinalStatus.SUCCEEDED, diagnostics: str = "") -> None:
        """End the application, and any containers that still run. It is the last call."""
        request = pb.FinishApplicationMasterRequestProto(
            diagnostics=printable(diagnostics), final_application_status=basics.FINAL_STATUS.name[status]
        )
        while True:
            try:
                if (await self._channel.call(calls.FINISH, request)).isUnregistered:
                    self._registration = None
                    return
                await asyncio.sleep(_POLL_S)  # Hadoop says yes only once it has saved the outcome.
            except errors.MasterNotRegisteredError:
                if not self._registration:
                    raise
                await self._register_again(self._registration)

    async def close(self) -> None:
        """Hang up. This does not finish the application."""
        await self._recovery.cancel()
        self._channel.close()

    def _require_valid(self, size: Resource, count: int, on: Sequence[NodeReport], strict: bool) -> None:
        if not 0 < count < 1 << 31:
            raise errors.InputError(f"the count of containers must be from 1 to {(1 << 31) - 1}, not {count}")
        if strict and not on:
            raise errors.InputError("a strict ask must name the nodes that it may run on")
        if self._maximum and not size.fits_in(self._maximum):
            raise errors.InvalidResourceRequestError(f"a container of {size} is over the maximum of {self._maximum}")

    def _add(self, ask: Ask, on: Sequence[NodeReport], strict: bool, by_port: bool) -> None:
        """Record an ask as Hadoop wants it: one request for each host, each rack, and anywhere."""
        places = [(str(node.id) if by_port else node.id.host, node.rack) for node in on]
        self._rows[ask.key] = rows_of(ask, places, strict)
        self._wanted[ask.key] = ask.count
        self._queue_ask(ask.key, ask.count)

    async def _exchange(self, progress: float) -> Allocation:
        """Make one allocate call. An unanswered request is sent again as it was, and the manager replays its answer."""
        if self._unanswered is None:
            if self._suspects:
                self._unanswered = self._suspects.pop(0)
            else:
                self._unanswered, self._unsent = self._unsent, pb.AllocateRequestProto()
                self._unanswered.update_requests.extend(map(allocating.resize, self._changes.take_unsent()))
                self._has_unsent.clear()
            self._unanswered.response_id, self._unanswered.progress = self._response_id, progress
        try:
            response = await self._channel.call(calls.ALLOCATE, self._unanswered)
        except errors.YarnError as error:
            if isinstance(error, errors.MasterNotRegisteredError) and self._registration:
                await self._register_again(self._registration)
                return await self._exchange(progress)
            refused, self._unanswered = self._unanswered, None
            if self._requeue_refused(refused, error):
                return Allocation()
            raise
        self._unanswered, self._response_id = None, response.response_id
        self._keep_tokens(response.nm_tokens)
        if response.HasField("am_rm_token"):
            self._channel.become(self._login(basics.read_token(response.am_rm_token)))
        granted = tuple(filter(self._accept, map(containers.decode_container, response.allocated_containers)))
        warned = (*response.preempt.strictContract.container, *response.preempt.contract.container)
        ended, self._lost = [*map(containers.decode_status, response.completed_container_statuses), *self._lost], []
        updated = tuple(containers.read_container(each.container) for each in response.updated_containers)
        refused_changes = tuple(map(allocating.read_resize_refusal, response.update_errors))
        self._changes.note_updates(updated, refused_changes)
        rejected = map(allocating.read_rejection, response.rejected_scheduling_requests)
        return Allocation(
            granted=granted,
            completed=tuple(status for status in ended if self._note_end(status.id)),
            warned=tuple({basics.read_container_id(each.id): None for each in warned}),
            headroom=basics.read_resource(response.limit),
            node_count=response.num_cluster_nodes,
            updated=updated,
            refused=refused_changes,
            rejected=tuple(filter(self._note_rejection, rejected)),
        )

    async def _register_again(self, registration: pb.RegisterApplicationMasterRequestProto) -> None:
        """Register with a new manager, which knows the application and its running containers, and nothing else."""
        # First, so that all is in place even if the caller is cancelled while the manager answers.
        self._response_id, self._unanswered, self._suspects = 0, None, []
        self._unsent = pb.AllocateRequestProto(release=map(basics.container_id, self._released))
        self.avoid(self._avoided)
        for key, count in self._wanted.items():
            self._queue_ask(key, count)
        self._changes.send_again()
        await self._recovery.cancel()
        if self._has_gangs:  # A Mohair manager accounts for each of them.
            registration.held.CopyFrom(containers.held({each.id: each.node for each in self._held.values()}))
        else:
            self._recovery.start(find_lost(self._held, self._node_tokens, self._report_lost))
        with suppress(errors.InvalidMasterRequestError):  # It had got through, and only the answer was lost.
            self._keep_tokens((await self._channel.call(calls.REGISTER, registration)).nm_tokens_from_previous_attempts)

    def _report_lost(self, container: ContainerId, why: str) -> None:
        if container in self._held:
            status = ContainerStatus(container, records.ContainerState.COMPLETE, records.ExitStatus.ABORTED, why)
            self._lost.append(status)
            self.release(container)  # In case its start was on the way.

    def _note_end(self, container_id: ContainerId) -> bool:
        """Forget a container, and say whether its end is still to be reported. A new manager repeats old ends."""
        self._held.pop(container_id, None)
        self._changes.forget(container_id)
        self._released.discard(container_id)
        if container_id in self._reported_ends:
            return False
        self._reported_ends[container_id] = None
        if len(self._reported_ends) > _ENDS_REMEMBERED:
            self._reported_ends.popitem(last=False)
        return True

    def _requeue_refused(self, refused: pb.AllocateRequestProto, error: errors.YarnError) -> bool:
        """Keep for the next request what was not at fault in one that the manager refused whole.

        Returns true if it is not yet known which of several parts was, and they are to be sent one by one.
        """
        suspects, refused = refusals.split(refused, error, self._attempt)
        if len(suspects) > 1:
            self._suspects += suspects
        elif suspects:
            self._give_up(suspects[0])
        refused.MergeFrom(self._unsent)
        self._unsent = refused
        if refused.blacklist_request.ListFields():
            self.avoid(self._avoided)  # Hadoop refuses a host that is both added and removed.
        return len(suspects) > 1

    def _give_up(self, refused: pb.AllocateRequestProto) -> None:
        for row in refused.ask:
            self._drop(requests.read_ask(row).key)
        for request in refused.scheduling_requests:
            self._drop(AskKey(request.priority.priority, request.allocationRequestId))
        for change in refused.update_requests:
            self._changes.note_refused(basics.read_container_id(change.container_id))

    def _accept(self, container: Container) -> bool:
        """Count a grant, or release it if it is surplus: Hadoop can grant too many, and a cancellation can cross it."""
        key = container.key
        if key not in self._wanted:  # It is guaranteed where opportunistic ones are not enabled.
            key = replace(key, execution_type=ExecutionType.OPPORTUNISTIC)
        if key not in self._wanted:
            self.release(container.id)
            self._note_end(container.id)  # The caller never saw it come.
            return False
        self._held[container.id] = container
        self._want_fewer(key, 1)
        return True

    def _note_rejection(self, rejection: Rejection) -> bool:
        """Count a rejection, and say whether its ask was still wanted."""
        if is_wanted := rejection.key in self._wanted:
            self._want_fewer(rejection.key, rejection.count)
        return is_wanted

    def _want_fewer(self, key: AskKey, count: int) -> None:
        self._wanted[key] -= count
        if self._wanted[key] <= 0:
            if len(self._rows[key]) > 1:
                self._queue_ask(key, 0)  # The rows of the hosts that were not used.
            self._drop(key)

    def _drop(self, key: AskKey) -> None:
        self._wanted.pop(key, None)
        self._rows.pop(key, None)

    def _queue_ask(self, key: AskKey, count: int) -> None:
        for row in self._rows[key]:
            if row.rule:
                self._unsent.scheduling_requests.append(allocating.scheduling_request(replace(row, count=count)))
            else:
                self._unsent.ask.append(requests.ask(replace(row, count=count)))
        self._has_unsent.set()

    def _keep_tokens(self, entries: Sequence[bytes]) -> None:
        self._node_tokens.update(map(containers.decode_node_token, entries))


@checked
def _ask_tagged(
    size: Resource, count: int, tags: Sequence[str], priority: int, label: str
) -> tuple[Resource, int, Sequence[str], int, str]:
    """Check the types of all the arguments but the constraint."""
    return size, count, tags, priority, label


@checked
def _role(
    size: Resource, count: int, on: Sequence[NodeReport], strict: bool
) -> tuple[Resource, int, Sequence[NodeReport], bool]:
    """Check the types in one role of a gang."""
    return size, count, on, strict
