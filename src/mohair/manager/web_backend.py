"""What a manager hands to its web application. The web package is a layer above, so it comes as a factory."""

from collections.abc import Callable

from msgspec import Struct

from mohair.manager.queries import Queries
from mohair.manager.refresh import Refresher
from mohair.manager.security.context import ManagerSecurity
from mohair.manager.shell import Shell
from mohair.net.http_middleware import AsgiApp
from mohair.net.http_server import HttpServer
from mohair.net.listener_policy import ListenerPolicy
from mohair.net.timing import CallTimes


class WebBackend(Struct, frozen=True):
    """The parts of an active manager that its routes use. `is_elected` says whether it has standbys."""

    shell: Shell
    queries: Queries
    security: ManagerSecurity
    refresher: Refresher
    call_times: CallTimes
    is_elected: bool


# Makes the server of a manager's web port, from its policy, the backend (None while the manager is not active), and
# what `HttpServer` calls `unfiltered`.
WebFactory = Callable[[ListenerPolicy, Callable[[], WebBackend | None], dict[str, Callable[[], AsgiApp]]], HttpServer]
