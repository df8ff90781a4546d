import contextlib
import os
import re

import pytest
from msgspec.structs import replace

from mohair.cli import top_screen, top_tables
from mohair.model.ids import ApplicationId, NodeId
from mohair.model.records import ApplicationReport, ApplicationState, NodeReport, NodeState, QueueReport
from mohair.model.resources import GPU, NOTHING, Resource
from mohair.model.utilization import Utilization
from tests.cli.test_getting_in import Seat

SIZE = Resource(4096, 2, ((GPU, 1),))


def queue(path, *children):
    name = path.rpartition(".")[2]
    return QueueReport(name=name, path=path, capacity=1, maximum_capacity=1, used_capacity=0, children=children)


def job(number, in_queue, utilization, name="train"):
    held = {"container_count": 1, "used": SIZE, "utilization": utilization, "state": ApplicationState.RUNNING}
    return ApplicationReport(id=ApplicationId(1, number), name=name, user="ann", queue=in_queue, type="t", **held)


def snapshot(*running):
    known = {"state": NodeState.RUNNING, "rack": "", "capacity": SIZE * 4, "container_count": 2, "http_address": ""}
    nodes = [NodeReport(id=NodeId("a", 1), used=SIZE * 2, utilization=Utilization(700, 1.5, 0.25), **known)]
    root = queue("root", queue("root.lab", queue("root.lab.x"), queue("root.lab.y")), queue("root.idle"))
    return top_tables.Snapshot(nodes, root, list(running), [])


def rows(lines):
    return {cells[0]: cells[1:] for cells in (re.split(" {2,}", line) for line in lines)}


def test_use_stands_beside_size_and_adds_up_the_tree():
    both = snapshot(job(1, "root.lab.x", Utilization(200, 1.0, 0.25)), job(2, "y", Utilization(500, 0.5, 0.0)))
    shown = rows(top_tables.lines(both, "memory"))
    assert "Used: 700 MiB of 8 GiB, 1.5 of 4 vcores, 0.2 of 2 GPUs" in shown
    assert shown["a:1"] == ["RUNNING", "2", "8 GiB of 16 GiB", "700 MiB", "4 of 8", "1.5", "2 of 4", "0.2"]
    assert shown["root.lab"] == ["2", "0", "8 GiB", "700 MiB", "4", "1.5", "2", "0.2"]
    assert (list(shown)[-2:], list(rows(top_tables.lines(both, "cpu")))[-2:]) == (["2", "1"], ["1", "2"])
    assert "root.idle" not in shown


def test_what_is_unknown_or_hidden_is_never_shown_as_a_number():
    shown = rows(top_tables.lines(snapshot(job(1, "x", Utilization(200, 1.0)), job(2, "y", None)), "memory"))
    assert (shown["2"][2:6], shown["root.lab"][2:6]) == (["4 GiB", "-", "2", "-"], ["8 GiB", "-", "4", "-"])


@pytest.mark.parametrize(("is_filtered", "held"), [(False, ["8 GiB", "-", "4", "-"]), (True, ["-"] * 4)])
def test_another_users_job_holds_an_unknown_amount_and_its_queue_still_counts_it(is_filtered, held):
    hidden = replace(job(2, "root", None), container_count=0, used=NOTHING, unknown=("container_count", "used"))
    both = snapshot(job(1, "root", Utilization(200, 1.0)), hidden)
    both = replace(both, queues=replace(queue("root"), used=SIZE * 2), is_filtered=is_filtered)
    shown = rows(top_tables.lines(both, "memory"))
    assert (shown["2"][2:7], shown["root"][2:6]) == (["-"] * 5, held)


@pytest.mark.parametrize(
    ("width", "sort", "cells"),
    [
        (80, "memory", "1 ann RUNNING 4 GiB 200 MiB 2 1.0 1 0.5 train"),
        (50, "memory", "1 ann RUNNING 4 GiB 200 MiB train"),
        (40, "gpu", "1 RUNNING 1 0.5 train"),
    ],
)
def test_a_narrow_terminal_keeps_the_name_and_what_is_sorted_by(width, sort, cells):
    tables = top_tables.lines(snapshot(job(1, "x", Utilization(200, 1.0, 0.5))), sort, 24, width)[3:]
    assert (tables[-1].split(), max(map(len, tables)) <= width) == (cells.split(), True)


def test_a_line_is_cut_by_the_columns_that_it_takes():
    assert [top_screen.cut("ab模型c", columns) for columns in (0, 5, 6, 80)] == ["", "ab模", "ab模型", "ab模型c"]


def test_it_fits_any_height_and_a_name_cannot_drive_the_terminal():
    many = snapshot(*(job(number, "x", None, name="a\x1b[2J\nb") for number in range(50)))
    assert [len(top_tables.lines(many, "gpu", height)) for height in (0, 5, 20)] == [0, 5, 20]
    *_, row, last = top_tables.lines(many, "gpu", 20)
    assert (last, row.split()[-1]) == ("and 43 more", r"a\x1b[2J\nb")


def test_in_a_terminal_it_follows_the_cluster_until_q(mohair):
    with contextlib.closing(Seat(mohair, "top", "--interval", "50ms")) as seat:
        seat.expect("by memory")
        application = mohair("run", "--detach", "--name", "late-comer", "--", "sleep", "300").stdout.strip()
        try:
            seat.expect("late-comer")
        finally:
            mohair("kill", "--now", application)
        os.write(seat.master, b"c")
        seat.expect("by cpu")
        os.write(seat.master, b"q")
        assert (seat.process.wait(), seat.is_restored()) == (0, True)
