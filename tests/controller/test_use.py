from msgspec.structs import replace

from mohair.model.utilization import Measured, Rusage
from tests.controller.host import SIZE, Host, report, role, spec


def test_a_role_has_its_runners_figures_once_each():
    host = Host(spec(role(3)))
    (first,) = host.grant()
    assert host.status().measured is None
    for _ in range(2):
        host.controller.reported(replace(report(first), rusage=Rusage(100, 70, 320, 300, 0)), host.now_ms)
    (second,) = host.decide()
    host.controller.reported(replace(report(second), rusage=Rusage(250, 90, 320, 300, 0)), host.now_ms)
    assert host.status().measured == Measured(peak_memory_mib=300, cpu_ms=90, held_ms=SIZE * 250)
