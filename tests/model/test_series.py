from mohair.model.resources import GPU, Resource
from mohair.model.series import MAX_SAMPLES, Series
from mohair.model.utilization import Sample, Utilization

HELD = Resource(4096, 2, ((GPU, 1),))


def test_a_long_series_stays_short_and_keeps_its_start_and_its_peaks():
    series = Series()
    for second in range(5000):
        series.add(second * 1000, HELD, Utilization(900 if second == 77 else 10, 1.5 if second == 4000 else None))
    samples = series.samples()
    assert MAX_SAMPLES // 2 <= len(samples) <= MAX_SAMPLES
    assert samples[0] == Sample(0, HELD, Utilization(10))
    assert [each.utilization for each in samples if each.utilization != Utilization(10)] == [
        Utilization(900),
        Utilization(10, 1.5),
    ]
    assert Series(samples, series.step_ms).samples() == samples


def test_a_series_with_a_longest_step_drops_its_oldest_samples():
    series = Series(max_step_ms=2000)
    for second in range(1000):
        series.add(second * 1000, HELD, Utilization(second))
    assert [each.at_ms for each in series.samples()] == list(range(1_000_000 - 2000 * MAX_SAMPLES, 1_000_000, 2000))


def test_a_clock_that_is_set_back_leaves_it_in_order():
    series = Series([Sample(9000, HELD, Utilization(1)), Sample(2000, HELD, Utilization(5))])
    assert series.samples() == [Sample(9000, HELD, Utilization(5))]
