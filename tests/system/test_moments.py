import time

import pytest

from mohair.model.errors import InputError
from mohair.system import moments

NOW_S = 1_801_386_000  # 2027-01-31 09:00 in UTC, and 10:00 here.
HOUR, DAY = 3600, 86_400


@pytest.fixture(autouse=True)
def _an_hour_east_of_greenwich(monkeypatch):
    monkeypatch.setattr(moments, "now_ms", lambda: NOW_S * 1000)
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("seconds_ago", "texts"),
    [
        (0, ["now", " NOW ", "2027-01-31T09:00:00Z", "2027-01-31 09:00 UTC", "2027-01-31 10:00 +01:00", "10:00"]),
        (0, ["1801386000", "@1801386000", "1801386000000", "2027/1/31 10:00", "20270131T100000", "2027-01-31t10:00"]),
        (-0.5, ["@1801386000.5", "1801386000500", "2027-01-31 10:00:00.5", "2027-01-31T09:00:00.500+00:00"]),
        (5, ["5s", "5 seconds ago", "-5s", "5000ms"]),
        (HOUR, ["1h", "1 hour", "60 mins ago", "9:00", "today 9:00", "2027-01-31 9:00", "2027-01-31 03:00 -05:00"]),
        (10 * HOUR, ["today", "2027-01-31", "20270131"]),
        (DAY + 10 * HOUR, ["yesterday", "1d10h", "1 day 10 hrs ago"]),
        (17 * DAY, ["17d", "2w3d", "2 weeks 3 days"]),
        (30 * DAY, ["1mo", "1 month ago"]),
        (30 * DAY + 10 * HOUR, ["2027-01", "2027"]),
        (-14 * HOUR, ["tomorrow"]),
        (365 * DAY, ["1y", "1 year"]),
        (NOW_S, ["100y", "1960-01-01", "@0"]),
    ],
)
def test_a_moment_as_people_write_it(seconds_ago, texts):
    assert {text: NOW_S - moments.parse_moment(text) / 1000 for text in texts} == dict.fromkeys(texts, seconds_ago)


def test_what_is_no_moment_is_named():
    texts = ["", "soon", "2027-02-30", "2027-13", "25:00", "1/2/2027", "7x", "1.2.3w", "nan", "٣d", "0000-01-01"]
    for text in (*texts, "today noon", "7", "-7", "1.5", "202701", "9" * 14, "9" * 5000):
        with pytest.raises(InputError, match="is not a time") as caught:
            moments.parse_moment(text)
        assert repr(text) in str(caught.value)
