"""Who may hold a job, change its priority, use its store and wait for it."""

import pytest

from tests.support import until


@pytest.mark.slow
def test_whoever_may_kill_a_job_may_hold_it_and_anyone_may_wait_for_it(secured):
    ann, eve, quinn = (secured.user(name).mohair for name in ("ann", "eve", "quinn"))
    job = ann("run", "--detach", "sh", "-c", "exit $(mohair kv wait code)").stdout.strip()
    for arguments in (("hold", job), ("priority", job, "-1"), ("kv", "put", "--job", job, "code", "0")):
        eve(*arguments, code=1)
    quinn("hold", job)
    assert "Only ann" in quinn("kv", "get", "--job", job, "code", code=1).stderr
    ann("release", job)
    ann("kv", "put", "--job", job, "code", "7")
    ann("wait", job, code=7)
    assert "its own code is not known" in eve("wait", job, code=1).stderr

    def changes():
        entries = [each for each in secured.audit() if (each["subject"], each["action"]) == (job, "mohairChangeJob")]
        return [(each["user"], each["detail"], each["outcome"]) for each in entries]

    until(lambda: len(changes()) == 3)
    assert changes() == [("eve", "hold", "denied"), ("quinn", "hold", "done"), ("ann", "release", "done")]
