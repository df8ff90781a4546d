import types

import pytest

from mohair.manager.core import lifecycles
from mohair.manager.core.lifecycles import Trigger

TABLES = [lifecycles.APPLICATION, lifecycles.ATTEMPT, lifecycles.CONTAINER, lifecycles.NODE]


@pytest.mark.parametrize("table", TABLES)
def test_every_pair_moves_or_is_ignored_for_a_reason_or_is_refused(table):
    states = {*table.moves, *(state for moves in table.moves.values() for state in moves.values())}
    for state in states:
        for trigger in Trigger:
            thing = types.SimpleNamespace(state=state)
            if trigger in table.moves.get(state, {}):
                assert (state, trigger) not in table.ignored
                assert table.advance(thing, trigger)
                assert thing.state == table.moves[state][trigger]
            elif state not in table.moves or table.ignored.get((state, trigger)):
                assert not table.advance(thing, trigger)
                assert thing.state == state
            else:
                with pytest.raises(AssertionError, match="cannot happen"):
                    table.advance(thing, trigger)


@pytest.mark.parametrize("table", TABLES)
def test_a_final_state_is_one_move_from_anywhere(table):
    assert all(any(target not in table.moves for target in moves.values()) for moves in table.moves.values())
