import pytest

from mohair.model.errors import InputError
from mohair.model.ids import ApplicationId, AttemptId, ContainerId
from mohair.model.resources import Resource
from mohair.model.units import format_mib, format_ms, parse_mib, parse_ms


def test_ids_print_as_hadoops_do():
    attempt = AttemptId(ApplicationId(1700, 12), 1)
    assert str(attempt.application) == "application_1700_0012"
    assert str(attempt) == "appattempt_1700_0012_000001"
    assert str(ContainerId(attempt, 2)) == "container_1700_0012_01_000002"
    assert str(ContainerId(attempt, 3 << 40 | 2)) == "container_e03_1700_0012_01_000002"
    assert ContainerId.parse("container_e03_1700_0012_01_000002") == ContainerId(attempt, 3 << 40 | 2)


@pytest.mark.parametrize("text", ["", "application_1", "application_1_99999999999", "job_1_1"])
def test_a_bad_id_shows_a_good_one(text):
    with pytest.raises(InputError, match="looks like application_"):
        ApplicationId.parse(text)


@pytest.mark.parametrize(
    ("text", "mib"), [("2GiB", 2048), ("2 GB", 2048), ("2g", 2048), ("1.5G", 1536), ("300", 300), (" 1kib ", 1)]
)
def test_a_size_reads_in_any_usual_unit(text, mib):
    assert parse_mib(text) == mib


@pytest.mark.parametrize(("text", "ms"), [("30s", 30_000), ("1h30m", 5_400_000), ("2", 2000), ("250MS", 250)])
def test_a_duration_reads_in_any_usual_unit(text, ms):
    assert parse_ms(text) == ms


@pytest.mark.parametrize("parse", [parse_mib, parse_ms])
@pytest.mark.parametrize("text", ["", "0", "-1", "1,5g", "lots", "nan", "1e9", "9" * 400])
def test_bad_amounts_are_named(parse, text):
    with pytest.raises(InputError, match=repr(text)):
        parse(text)


def test_amounts_print_exactly():
    assert [format_mib(mib) for mib in (512, 1024, 1536, 1025)] == ["512 MiB", "1 GiB", "1.5 GiB", "1025 MiB"]
    assert [format_ms(ms) for ms in (1500, 60_000, 3_725_000)] == ["1.5s", "1m", "1h2m5s"]


def test_named_resources_add_up_and_must_fit():
    gpu = Resource(1, 1, (("yarn.io/gpu", 2),))
    assert gpu + gpu - gpu == gpu
    assert gpu - gpu == Resource()
    assert not gpu.fits_in(Resource(9, 9))
    assert Resource(1, 1).fits_in(gpu)
