import shutil
from types import SimpleNamespace

import pytest

from mohair.store.reserve import Reserve

KIB, MIB = 1 << 10, 1 << 20


@pytest.mark.parametrize(
    ("free", "has_failed", "left"),
    [(0, False, 512 * KIB), (400 * KIB, False, MIB), (400 * KIB, True, 512 * KIB), (100 * MIB, True, MIB)],
)
def test_a_write_that_fails_on_a_nearly_full_disk_gets_room_even_if_some_is_free(
    tmp_path, monkeypatch, free, has_failed, left
):
    (path := tmp_path / "state.db-reserve").write_bytes(bytes(MIB))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    assert Reserve(tmp_path / "state.db").spend(has_failed) == (left < MIB)
    assert path.stat().st_size == left
