from mohair.client import Launch
from tests.client.aids import TO_THE_LOG, output
from tests.support import until


def test_logs_during_and_after_a_run(master):
    cluster, application = master.cluster, master.application
    for word in ("one", "two"):
        master.run(TO_THE_LOG + f"echo {word}")
    master.nodes.start(master.obtain(), Launch(TO_THE_LOG + "echo three; sleep 300"))
    until(lambda: output(cluster.logs(application)) == b"one\ntwo\nthree\n")
    cluster.kill(application)
    assert output(cluster.logs(application, follow=True)) == b"one\ntwo\nthree\n"
