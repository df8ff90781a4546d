from mohair.sim import simulate


def test_a_short_name_that_misses_a_fair_queue_is_noted(tmp_path):
    (tmp_path / "jobs.csv").write_text("submit,duration,user,queue\n0,10,ann,adhoc\n0,10,bob,other\n")
    (tmp_path / "fair.xml").write_text('<allocations><queue name="bi"><queue name="adhoc"/></queue></allocations>')
    notes = simulate(tmp_path / "jobs.csv", queues=[tmp_path / "fair.xml"], nodes=1).notes
    (note,) = [each for each in notes if "new queue" in each]
    assert "new queue root.adhoc" in note
    assert "limits of root.bi.adhoc" in note
