import pytest

from mohair.broker import Broker
from tests.broker.test_on_clusters import placeholder
from tests.broker.world import gib, refused
from tests.support import until


@pytest.mark.interop
@pytest.mark.long
def test_the_broker_acts_for_a_user_under_kerberos_and_outlives_a_manager(as_alice):
    with Broker() as broker, refused(312):
        broker.client().reserve([gib(broker.nodes()[0])])
    with Broker(settings={"yarn.hadoop.user.name": "bob"}) as broker, broker.client() as me:
        [node] = broker.nodes()
        held = me.reserve([gib(node)]).wait(120)
        until(lambda: placeholder(held.parts[0].containers[0]) or held.status.ended)
        as_alice.failover()
        until(broker.nodes)
        assert (me.reserve([gib(node)]).wait(120).status, held.status) == ("ALLOCATED", "ALLOCATED"), held.report.reason
