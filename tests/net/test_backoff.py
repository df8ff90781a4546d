from itertools import islice

from mohair.net.backoff import backoff


def test_pauses_double_up_to_the_ceiling_and_are_cut_by_at_most_half():
    for _ in range(100):
        pauses = islice(backoff(0.1, 1), 7)
        ceilings = [0.1, 0.2, 0.4, 0.8, 1, 1, 1]
        assert all(ceiling / 2 <= pause <= ceiling for pause, ceiling in zip(pauses, ceilings, strict=True))


def test_two_peers_do_not_retry_in_step():
    assert list(islice(backoff(1, 1), 5)) != list(islice(backoff(1, 1), 5))
