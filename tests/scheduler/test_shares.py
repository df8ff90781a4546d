import pytest
from hypothesis import given
from hypothesis import strategies as st

from mohair.model.resources import GPU, Resource
from mohair.scheduler.policies.fair.shares import NO_VCORE_LIMIT, bounds, divide
from mohair.scheduler.sizing import UNLIMITED
from tests.config.queue_support import fair


@pytest.mark.parametrize(
    ("most", "expected"),
    [
        (None, (UNLIMITED, NO_VCORE_LIMIT, UNLIMITED)),
        ("50%", (5000, 5, 4)),
        ("30% cpu, 50% memory", (5000, 3, 0)),
        ("vcores=30%", (10_000, 3, 8)),
        ("1000 mb, 4 vcores", (2000, 4, 0)),
        (f"vcores=4, {GPU}=2", (UNLIMITED, 4, 2)),
        ("memory-mb=3000", (3000, 1, UNLIMITED)),
    ],
)
def test_bounds(most, expected):
    inside = "<minResources>2000mb,1vcores</minResources>" + (f"<maxResources>{most}</maxResources>" if most else "")
    (queue,) = fair(f'<queue name="a">{inside}</queue>', f"yarn.resource-types={GPU}").queues.root.children
    least, limit = bounds(queue, Resource(10_000, 10, ((GPU, 8),)))
    assert (least, (limit.memory_mib, limit.vcores, dict(limit.named).get(GPU, 0))) == (Resource(2000, 1), expected)


@pytest.mark.parametrize(
    ("amount", "claims", "expected"),
    [
        (10_240_000, [(1, 0, UNLIMITED)] * 3, [3_413_334] * 3),
        (10_240_000, [(1, 0, UNLIMITED), (2, 0, UNLIMITED)], [3_413_333, 6_826_667]),
        (100, [(1, 70, UNLIMITED), (1, 0, 10), (1, 0, UNLIMITED)], [70, 10, 20]),
        (100, [(0, 30, UNLIMITED), (1, 5, 0), (1, 0, UNLIMITED)], [30, 0, 70]),
        (100, [], []),
    ],
)
def test_shares_are_hadoops(amount, claims, expected):
    assert divide(amount, claims) == expected


@given(st.integers(0, 10**7), st.lists(st.tuples(st.floats(0.01, 100), st.integers(0, 10**6), st.integers(1, 10**7))))
def test_shares_keep_within_their_bounds_and_use_what_they_can(amount, rows):
    claims = [(weight, least, least + more) for weight, least, more in rows]
    shares = divide(amount, claims)
    assert all(least <= queue <= most for queue, (_, least, most) in zip(shares, claims, strict=True))
    assert sum(shares) >= min(amount, sum(most for _, _, most in claims))
