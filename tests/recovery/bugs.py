"""Plants bugs in a manager's process, which loads this file as its `sitecustomize`.

An application's name says where the manager fails because of it.
"""

import sys
from pathlib import Path


def environment(directory):
    (directory / "bugs").mkdir()
    (directory / "bugs" / "sitecustomize.py").write_text(Path(__file__).read_text())
    return {"PYTHONPATH": str(directory / "bugs")}


def plant():
    from mohair.manager.core import engine, events, recovery
    from mohair.manager.core.state import Deadline
    from mohair.manager.metrics import Metrics

    kill, note_application, resume = engine._ON_EVENT[events.Kill], Metrics.note_application, recovery._resume

    def kill_badly(state, event):
        kill(state, event)
        if "in a call" in event.reason:
            raise KeyError("planted")

    def expire_badly(state, app_id):
        raise KeyError("planted")

    def note_badly(metrics, report):
        if report.name == "in an effect" and report.state == "KILLED":
            raise KeyError("planted")
        return note_application(metrics, report)

    def resume_badly(state, app):
        resume(state, app)
        if app.submission.name == "in recovery":
            raise KeyError("planted")
        if app.submission.name == "unnoticed":
            app.newly_allocated["planted"] = None

    def recover_badly(state, event):
        if any(each.report.name == "unexplained" for each in event.applications):
            raise KeyError("planted")
        recovery.recover(state, event)

    engine._ON_EVENT |= {events.Kill: kill_badly, events.Recover: recover_badly}
    engine._ON_DEADLINE[Deadline.LIFETIME] = expire_badly
    Metrics.note_application, recovery._resume = note_badly, resume_badly


if __name__ == "sitecustomize" and {"mohair.local.daemon", "manager"} & set(sys.orig_argv):
    plant()
