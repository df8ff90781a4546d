"""Which leaf an application goes to: the one that it names, or the one that a mapping gives it."""

from msgspec.structs import replace

from mohair.model.errors import QueueRefusedError, YarnError
from mohair.model.queue_names import ROOT, parent_path
from mohair.model.queues import ANY_NAME, NO_LABEL, CapacityQueue, CapacitySettings, PlacementRequest, QueueMapping
from mohair.scheduler.phrases import listed

_VARIABLES = frozenset(("%user", "%primary_group", "%secondary_group", "%application", "%specified", "%default"))


class _NoQueueError(Exception):
    """Says why a path leads to no leaf."""


def choose(settings: CapacitySettings, root: CapacityQueue, request: PlacementRequest) -> tuple[str, CapacityQueue]:
    """The leaf's full path, and the tree with any queues that had to be created."""
    mapped = None
    if settings.mappings and (request.queue == "default" or settings.mappings_override):
        mapped = _Mapper(root, request).first_of(settings.mappings)
    name, who = mapped or request.queue, f"Application {request.id} submitted by user {request.user}"
    if queue := _named(root, name):
        queue = queue.children[0] if queue.reservable else queue
        if not queue.leaf:
            raise QueueRefusedError(f"{who} to non-leaf queue : {name}. Name one of the queues under it", queue.path)
        if queue.dynamic and not mapped and not _is_flexible(root.nearest(parent_path(queue.path))):
            raise QueueRefusedError(f"{who} to {name} is prohibited: only a mapping may lead there", queue.path)
        return queue.path, root
    if _is_ambiguous(root, name):
        raise QueueRefusedError(f"{who} to ambiguous queue: {name} please use full queue path instead.")
    try:
        return name, _create(settings, root, name, for_mapping=bool(mapped))
    except _NoQueueError as error:
        if mapped:
            raise QueueRefusedError(f"{who} to queue : {name} failed : {error}", mapped) from None
        leaves = [queue.path for queue in root.walk() if queue.leaf]
        known = f". The queues are {listed(leaves, len(leaves))}" if leaves else ""
        raise QueueRefusedError(f"{who} to unknown queue: {name}{known}") from None


def recreate_queue(settings: CapacitySettings, root: CapacityQueue, path: str) -> CapacityQueue | None:
    """The tree with the leaf `path`, which an earlier tree had created; None if this one does not allow it."""
    if queue := root.find(path):
        return root if queue.leaf else None
    try:
        return _create(settings, root, path, for_mapping=True)
    except _NoQueueError:
        return None


def target_problem(root: CapacityQueue, target: str) -> str | None:
    """Why a mapping to `target` can never work. Hadoop refuses a file that has one."""
    parts = target.split(".")
    fixed = next((at for at, part in enumerate(parts) if part in _VARIABLES), len(parts))
    try:
        if "" in parts[:fixed]:
            return "a part of the path is empty"
        if fixed == len(parts):
            _leaf_path(root, target, create=True)
        elif fixed:
            path = _from_root(root, ".".join(parts[:fixed]))
            queue = root.nearest(path)
            if queue.leaf:
                return f"{queue.path} is a leaf, so nothing can go under it"
            if queue.path != path and not (queue.auto_creation and queue.path == parent_path(path)):
                return f"{path} does not exist, and nothing creates it"
    except _NoQueueError as error:
        return str(error)
    return None


def _named(root: CapacityQueue, name: str) -> CapacityQueue | None:
    """The queue that a full path or a unique short name means.

    Unlike `queue_names.resolve`, and as in Hadoop, `a` is ambiguous where there are `root.a` and `root.b.a`.
    """
    if "." in name or name == ROOT:
        return root.find(name)
    found = root.by_short_name.get(name, [])
    return found[0] if len(found) == 1 else None


def _is_ambiguous(root: CapacityQueue, name: str) -> bool:
    return "." not in name and len(root.by_short_name.get(name, [])) > 1


def _is_flexible(queue: CapacityQueue) -> bool:
    return queue.auto_creation is not None and queue.auto_creation.flexible


def _from_root(root: CapacityQueue, name: str) -> str:
    """The full path of one that starts from any queue whose name is unique."""
    first, dot, rest = name.partition(".")
    if not (start := _named(root, first)):
        how_many = "several queues are" if _is_ambiguous(root, first) else "no queue is"
        raise _NoQueueError(f"{how_many} named {first}")
    return start.path + dot + rest


def _leaf_path(root: CapacityQueue, target: str, create: bool) -> str:
    """The full path of a mapping's target. Raises unless that is a leaf, or may be created as one."""
    if "" in target.split("."):
        raise _NoQueueError("a part of the path is empty")
    path = _from_root(root, target)
    queue = root.nearest(path)
    missing = path.count(".") - queue.path.count(".")
    if not missing and not queue.leaf:
        raise _NoQueueError(f"{path} is not a leaf")
    if missing and not (create and queue.auto_creation and missing <= (2 if queue.auto_creation.flexible else 1)):
        raise _NoQueueError(f"{path} does not exist, and {queue.path} does not create it")
    return path


def _create(settings: CapacitySettings, root: CapacityQueue, path: str, for_mapping: bool) -> CapacityQueue:
    """The tree with the leaf `path`, and any parents that it lacks, made from the templates."""
    parent = root.nearest(path)
    names = path[len(parent.path) + 1 :].split(".")
    if not path.startswith(f"{parent.path}.") or "" in names:
        raise _NoQueueError(f"{path} cannot be created")
    for depth, name in enumerate(names, 1):
        creation = parent.auto_creation
        if not creation or not (creation.flexible or for_mapping):
            raise _NoQueueError(f"{parent.path} does not create queues")
        kinds = creation.leaves if depth == len(names) else creation.parents
        if not (template := kinds.get(name) or kinds.get(ANY_NAME)):
            raise _NoQueueError(f"{path} is deeper than {parent.path} creates, or its template is unusable")
        if len(parent.children) >= creation.max_children:
            raise _NoQueueError(f"{parent.path} already has its limit of {creation.max_children} queues")
        siblings = [child.quotas[NO_LABEL] for child in parent.children]
        if creation.flexible and settings.legacy_mode and siblings and all(q.weight is None for q in siblings):
            raise _NoQueueError(f"the queues under {parent.path} do not have weights")
        if creation.within_guarantee and _exceeds(parent, template):
            raise _NoQueueError(f"the queues under {parent.path} have reached its guaranteed capacity")
        parent = replace(template, path=f"{parent.path}.{name}")
        root = root.with_queue(parent)
    return root


def _exceeds(parent: CapacityQueue, template: CapacityQueue) -> bool:
    """Whether one more queue from the template would take the children over their parent's guarantee."""
    count, each, whole = len(parent.children) + 1, template.quotas[NO_LABEL], parent.quotas[NO_LABEL].min_resources
    if each.min_resources and whole:
        return count * each.min_resources.memory_mib > whole.memory_mib
    return count * each.percent > 100.001


def _clean(name: str) -> str:
    return name.replace(".", "_dot_")


class _Mapper:
    """Applies the mappings to one application."""

    def __init__(self, root: CapacityQueue, request: PlacementRequest) -> None:
        self._root = root
        self._request = request
        self._values = {
            "%user": _clean(request.user),
            "%specified": "" if request.queue == "default" else request.queue,
            "%application": request.name,
            "%default": "root.default",
        }
        if request.groups:
            self._values["%primary_group"] = _clean(request.groups[0])

    def first_of(self, mappings: tuple[QueueMapping, ...]) -> str | None:
        """The path that the first mapping to decide gives, or None if none does. Raises if that one rejects."""
        for mapping in filter(self._matches, mappings):
            if mapping.action == "set-default":
                self._values["%default"] = self._in_text(mapping.target)
                continue
            if mapping.action == "place":
                if path := self._reach(mapping.target, mapping.create):
                    return path
                if mapping.fallback == "skip":
                    continue
                if mapping.fallback == "placeDefault" and (path := self._reach("%default", create=False)):
                    return path
            why = f"it leads to {self._in_path(mapping.target)}, which is no leaf" if mapping.target else "it says so"
            raise YarnError(f"Application submission have been rejected by a mapping rule: {why}")
        return None

    def _matches(self, mapping: QueueMapping) -> bool:
        if mapping.matches is None:
            return True
        request = self._request
        names = {"user": (request.user,), "group": request.groups, "application": (request.name,)}
        return self._in_text(mapping.matches) in names[mapping.subject]

    def _reach(self, target: str, create: bool) -> str | None:
        try:
            return _leaf_path(self._root, self._in_path(target), create)
        except _NoQueueError:
            return None

    def _in_text(self, text: str) -> str:
        for variable, value in self._values.items():
            text = text.replace(variable, value)
        return text

    def _in_path(self, target: str) -> str:
        parts: list[str] = []
        for part in target.split("."):
            if part == "%secondary_group":
                groups = map(_clean, self._request.groups[1:])
                part = next((group for group in groups if _named(self._root, ".".join([*parts, group]))), "")
            parts.append(self._values.get(part, "" if part in _VARIABLES else part))
        return ".".join(parts)
