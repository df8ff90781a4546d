"""The web addresses of applications and containers."""

from functools import cached_property
from urllib.parse import quote

from msgspec import Struct

from mohair.model.ids import Address, ApplicationId, ContainerId
from mohair.model.records import ApplicationReport


def has_page(registered_url: str) -> bool:
    """Whether a master has registered a page of its own."""
    return registered_url not in ("", "N/A")


def log_url(http_address: str, container: ContainerId, user: str, scheme: str = "http") -> str:
    return f"{scheme}://{http_address}/node/containerlogs/{container}/{quote(user, safe='')}"


class Links(Struct, frozen=True, dict=True):
    """Makes links to the manager's web port."""

    web: Address
    scheme: str = "http"

    @cached_property
    def root(self) -> str:
        return f"{self.scheme}://{self.web}"

    def page(self, application: ApplicationId) -> str:
        return f"{self.root}/cluster/app/{application}"

    def tracking(self, report: ApplicationReport, registered_url: str | None = None) -> str:
        """The tracking URL, which leads to the master's own page while there is one, and otherwise to ours.

        As in Hadoop, an unmanaged master's page is given as it was registered.
        """
        registered_url = report.tracking_url if registered_url is None else registered_url
        if report.state.ended and (report.state != "FINISHED" or not has_page(registered_url)):
            return self.page(report.id)
        if report.unmanaged:
            return registered_url if has_page(registered_url) else self.page(report.id)
        return f"{self.root}/proxy/{report.id}/"
