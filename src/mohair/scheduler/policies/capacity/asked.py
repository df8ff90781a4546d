"""What each user waits for in each leaf, apart from gangs, kept from one round of preemption to the next."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Collection

from mohair.model.resources import NOTHING, Resource, excess
from mohair.scheduler.preemption import reserving_in
from mohair.scheduler.state import AppPartition, QueuePartition, User, precedence, total_asked
from mohair.scheduler.tracker import Tracker

_Entry = tuple[tuple[int, int], Resource, Resource]  # What `UserAsks` has counted of one application.


class UserAsks:
    """One user's applications that ask for single containers, by precedence, with the sum of what they ask for."""

    def __init__(self, user: User) -> None:
        self.user = user
        self.apps: list[tuple[tuple[int, int], AppPartition]] = []
        self.asked = NOTHING
        self.unreserved = NOTHING  # That less each one's node reservations.

    def add(self, app_part: AppPartition) -> _Entry:
        asked, key = total_asked(app_part.asks), precedence(app_part.app)
        unreserved = excess(asked, app_part.reserved)
        insort(self.apps, (key, app_part))
        self.asked += asked
        self.unreserved += unreserved
        return key, asked, unreserved

    def remove(self, entry: _Entry) -> None:
        key, asked, unreserved = entry
        del self.apps[bisect_left(self.apps, (key,))]
        self.asked -= asked
        self.unreserved -= unreserved


class Asked(Tracker):
    def __init__(self) -> None:
        super().__init__()
        self._by_leaf: defaultdict[QueuePartition, dict[User, UserAsks]] = defaultdict(dict)

    def in_leaf(self, leaf: QueuePartition) -> Collection[UserAsks]:
        """Those that room taken back would go to. If a gang of the leaf has reserved nodes, only its application."""
        for app_part in self.take_changed():
            self._refile(app_part)
        if not (favoured := reserving_in(leaf)):
            return self._by_leaf[leaf].values() if leaf in self._by_leaf else ()
        only = UserAsks(favoured.user)
        only.add(favoured)
        return [only]

    def _refile(self, app_part: AppPartition) -> None:
        user, by_user = app_part.user, self._by_leaf[app_part.leaf]
        theirs = by_user.get(user) or by_user.setdefault(user, UserAsks(user))
        if entry := self.filed.pop(app_part, None):
            theirs.remove(entry)
        if app_part.asks:
            self.filed[app_part] = theirs.add(app_part)
        if not theirs.apps:
            del by_user[user]
        if not by_user:
            del self._by_leaf[app_part.leaf]
