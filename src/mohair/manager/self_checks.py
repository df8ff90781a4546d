"""Keeps the index of applications from falling behind, and validates a state that is too large to check in one step."""

import asyncio
from functools import partial

from mohair.manager.core.validate import is_small, validate_in_parts
from mohair.manager.queries import Queries
from mohair.manager.shell import VALIDATION_BUDGET, Shell

_BETWEEN_PARTS_S = 0.5
_BETWEEN_PASSES_S = 60.0


async def keep_checking(shell: Shell, queries: Queries) -> None:
    while True:
        await queries.catch_up()
        if not shell.state.recovering and not is_small(shell.state, VALIDATION_BUDGET):
            parts = validate_in_parts(shell.state, queries.index, VALIDATION_BUDGET)
            while shell.check(partial(next, parts, True)) is None:
                await asyncio.sleep(_BETWEEN_PARTS_S)
                await queries.catch_up()
        await asyncio.sleep(_BETWEEN_PASSES_S)
