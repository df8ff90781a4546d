"""Cuts a long list into numbered pages, and counts it as far as that is cheap."""

from collections.abc import AsyncIterator, Callable, Sequence
from typing import Generic, TypeVar

from msgspec import Struct
from starlette.requests import Request

from mohair.web import query

T = TypeVar("T")

_MAX_PAGE = 10_000
_COUNTED_AHEAD = 1000


class Pager(Struct, frozen=True):
    """Which page of a list is shown. `parameter` has its `number` in the address."""

    parameter: str
    number: int
    length: int

    @classmethod
    def of(cls, request: Request, length: int, parameter: str = "page") -> "Pager":
        return cls(parameter, min(query.number(request, parameter, minimum=1) or 1, _MAX_PAGE), length)

    @property
    def start(self) -> int:
        return (self.number - 1) * self.length

    @property
    def stop(self) -> int:
        return self.number * self.length

    def cut(self, items: Sequence[T]) -> "Page[T]":
        return Page(self, list(items[self.start : self.stop]), len(items))

    async def read(self, batches: Callable[[int], AsyncIterator[list[T]]], total: int | None = None) -> "Page[T]":
        """Take this page from a list that is read up to some limit. Unless its `total` is known, it is counted."""
        limit = self.stop + (_COUNTED_AHEAD + 1 if total is None else 0)
        items: list[T] = []
        seen = 0
        async for batch in batches(limit):
            items += batch[max(self.start - seen, 0) : max(self.stop - seen, 0)]
            seen += len(batch)
        if total is None:
            return Page(self, items, min(seen, limit - 1), has_more=seen >= limit)
        return Page(self, items, max(total, seen))


class Page(Struct, Generic[T], frozen=True):
    """The `items` of one page, of a list that has a `total`, or if it `has_more`, over that."""

    pager: Pager
    items: list[T]
    total: int
    has_more: bool = False
