"""Reserves room on named nodes for services that do their work in their own processes.

`core` decides, and `shell` acts for it through a `connector`, which is `yarn` unless it is replaced. The
library is `blocking` and `asynchronous`; it reaches a shell in its own process, or a `service` through
`remote`. The names below are public, and docs/broker.md is their guide.
"""

from mohair.broker.asynchronous import AsyncBroker, AsyncClient, AsyncReservation
from mohair.broker.blocking import Broker, Client, Reservation
from mohair.broker.connector import Connector, Master
from mohair.broker.core.cluster import Ended, Granted, Limits, Order, Refused, Warned
from mohair.broker.core.errors import BrokerError, Code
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
from mohair.broker.tracking import ReservationEndedError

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
