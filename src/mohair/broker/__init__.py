"""Reserves room on named nodes for services that do their work in their own processes. It saves nothing.

Deciding:     `core` is pure. `shell` acts for it, with `placement`, and fills each client's `feed` of events.
The cluster:  only through a `connector`, which is `yarn` with `yarn_master` unless it is replaced.
The library:  `asynchronous` has each call, and `blocking` is derived from it. They reach a shell in their own
              `process` through `backends`, or a service through `http_backend` and `transport`.
The service:  `daemon` runs `service`, whose `routes` take and give the bodies in `api`. Beside them are
              `credentials`, `metrics`, `openapi` and `status_page`.
"""

from mohair.broker.asynchronous import AsyncBroker, AsyncClient, AsyncReservation
from mohair.broker.blocking import Broker, Client, Reservation
from mohair.broker.connector import Connector, Master
from mohair.broker.core.cluster import Ended, Granted, Limits, Order, Refused, Warned
from mohair.broker.core.errors import BrokerError, Code, ReservationEndedError
from mohair.broker.core.records import (
    Ask,
    Cause,
    ClientReport,
    Event,
    Locality,
    Node,
    Overview,
    PartReport,
    QueueReport,
    ReservationReport,
    Status,
)

__all__ = [
    "Ask",
    "AsyncBroker",
    "AsyncClient",
    "AsyncReservation",
    "Broker",
    "BrokerError",
    "Cause",
    "Client",
    "ClientReport",
    "Code",
    "Connector",
    "Ended",
    "Event",
    "Granted",
    "Limits",
    "Locality",
    "Master",
    "Node",
    "Order",
    "Overview",
    "PartReport",
    "QueueReport",
    "Refused",
    "Reservation",
    "ReservationEndedError",
    "ReservationReport",
    "Status",
    "Warned",
]
