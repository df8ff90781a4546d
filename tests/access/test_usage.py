"""What each user sees of what another holds and uses."""

from mohair.client import Launch, Submission
from tests.support import ONE_GIB, until

QUEUE_SERIES = 'mohair_queue_utilization_memory_bytes{queue="root.default"}'


def test_hours_are_for_all_and_names_and_measurements_for_those_who_may_view(secured):
    una, eve, quinn = map(secured.user, ("una", "eve", "quinn"))
    with una.client() as own, eve.client() as other, quinn.client() as admin:
        app = own.submit(Submission(name="private", master=Launch("sleep 600"), master_size=ONE_GIB))
        until(lambda: own.application(app).utilization)

        def row(client, by, key):
            return next((each for each in client.usage(by).rows if each.key == key), None)

        for client in (own, admin):
            assert row(client, "name", "private").vcore_hours_used is not None
        assert row(other, "name", "private") is None
        for hidden in (row(other, "user", "una"), row(other, "queue", "root.default"), row(other, "name", None)):
            assert hidden.vcore_hours > 0
            assert hidden.vcore_hours_used is hidden.memory_gib_hours_used is hidden.measured_fraction is None
        assert "private" not in eve.web("/ws/v1/cluster/usage?by=name").text
        assert [QUEUE_SERIES in user.web("/metrics").text for user in (eve, quinn)] == [False, True]

        (listed,) = eve.mohair.json("apps", "--user", "una")
        figures = "used", "container_count", "memory_mib_seconds", "vcore_seconds", "preempted", "measured"
        assert {name: listed[name] for name in figures} == dict.fromkeys(figures)
        status = una.mohair.json("status", str(app))
        assert (status["container_count"], status["containers"][0]["exit_status"]) == (1, None)
        own.kill(app)
