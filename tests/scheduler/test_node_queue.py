"""Which of a node's containers start, wait and are killed."""

from mohair.model.resources import GPU, Resource
from mohair.scheduler.node_queue import NodeQueue

ONE, TWO, CAPACITY = Resource(1, 1), Resource(2, 1), Resource(4, 4, ((GPU, 1),))


def node(*running, capacity=CAPACITY):
    """A node with opportunistic containers of these sizes, which are named by their numbers."""
    queue = NodeQueue(capacity, limit=2)
    for number, size in enumerate(running):
        queue.add(number, size, is_opportunistic=True, has_started=True)
    return queue


def test_opportunistic_containers_start_in_turn():
    queue = node(TWO, ONE)
    queue.add("large", TWO, True)
    queue.add("small", ONE, True)
    assert (queue.decide(), queue.is_full) == (([], []), True)
    queue.remove(1)
    assert (queue.decide(), queue.is_full) == ((["large"], []), False)


def test_the_newest_are_killed_once_and_the_guaranteed_one_waits_for_their_exit():
    queue = node(ONE, ONE, ONE, ONE)
    queue.add("queued", ONE, True)
    queue.add("sure", TWO, False)
    assert queue.decide() == ([], [3, 2])
    queue.remove(3)
    assert queue.decide() == ([], [])
    queue.remove(2)
    assert queue.decide() == (["sure"], [])


def test_one_is_spared_if_it_holds_none_of_what_is_short():
    with_gpu = Resource(1, 1, ((GPU, 1),))
    queue = node(with_gpu, ONE)
    queue.add("sure", with_gpu, False)
    assert queue.decide() == ([], [0])


def test_nothing_is_killed_for_room_that_is_about_to_come_free():
    queue = node(TWO)
    queue.add("released", TWO, False, has_started=True)
    queue.stop("released")
    queue.add("sure", TWO, False)
    assert queue.decide() == (["sure"], [])


def test_a_guaranteed_container_never_waits_for_another():
    queue = node(capacity=Resource(4, 1))  # Whose manager does not count vcores.
    queue.add("one", ONE, False)
    queue.add("two", ONE, False)
    assert queue.decide() == (["one", "two"], [])


def test_a_guaranteed_container_that_grows_takes_its_room():
    queue = node(ONE, ONE)
    queue.add("sure", TWO, False, has_started=True)
    queue.change("sure", Resource(3, 1), False)
    assert queue.decide() == ([], [1])


def test_one_that_is_stopped_while_it_waits_never_starts():
    queue = node(TWO, TWO)
    queue.add("queued", ONE, True)
    queue.stop("queued")
    queue.remove(0)
    assert (queue.decide(), queue.status.queued) == (([], []), 0)
