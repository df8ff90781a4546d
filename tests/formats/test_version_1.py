"""version_1/ is a MOHAIR_HOME as the first release wrote it. Every later one must open it, so never change it."""

import asyncio
import hashlib
import os
import shutil
from pathlib import Path

import pytest

from mohair.client import ApplicationId, AsyncClusterClient, InputError
from mohair.config.discovery import LOCAL_MARK, RUNNING_FILE
from mohair.jobs import env_archive, keys
from mohair.jobs.checkpoint import SavedJob
from mohair.jobs.v1_checkpoint import convert_saved_state
from mohair.staging.store import Folder, StagingStore, user_key
from tests.client.aids import conf_with

APP = ApplicationId(1700000000000, 1)
CONTENT, DIGEST = b"shipped\n", "cfa43394289d895d668f05b6cc2566b2"


@pytest.fixture
def home(tmp_path, monkeypatch):
    home = shutil.copytree(Path(__file__).with_name("version_1"), tmp_path / "home")
    monkeypatch.setenv("MOHAIR_HOME", str(home))
    return home


@pytest.fixture
def cluster(home):
    """A client of the home's own cluster. Its files need no manager."""
    (home / RUNNING_FILE).touch()
    return AsyncClusterClient(
        conf_with(home / "conf", {LOCAL_MARK: str(home), "yarn.resourcemanager.address": "127.0.0.1:0"})
    )


def test_the_key_to_jobs(home):
    assert keys.job_key(home, APP).hex() == "7fbc88fb8cfa2cb5fee6de3ee3281cbc56b6e4497b67fa04b085e05ccde194c0"
    (home / "jobs.key").write_bytes(b"mohair-jobs-key 2\n" + bytes(64))
    with pytest.raises(InputError, match="from a later Mohair"):
        keys.job_key(home, APP)


def test_a_masters_saved_state_becomes_a_checkpoint_once(home, cluster):
    async def load():
        await convert_saved_state(cluster, APP)
        return await SavedJob(cluster, APP).load()

    record, store = asyncio.run(load())
    ranks, (worker,) = record.roles["worker"], record.workers
    assert (ranks.size, ranks.waiting, ranks.succeeded, ranks.failures_by_rank) == (5, 2, 1, {3: 2})
    assert (worker.unfinished, worker.batch.container.number, worker.batch.node.host) == (range(1), 2, "node1")
    assert (record.started_ms, record.outcome.diagnostics) == (1700000001000, "It failed.\nits last words")
    assert store == {"address": b"node1:80\xff"}
    (home / f"staging/v1/{APP}/files/books.json").write_text("{}")
    assert asyncio.run(load()) == (record, store)


def test_a_staged_file_is_not_uploaded_again(home, tmp_path, monkeypatch):
    """As for a Hadoop with no HDFS. The local cluster's copies are elsewhere, and last only as long as their jobs."""
    monkeypatch.setenv("MOHAIR_STAGING", f"file://{home}/staging/v1")
    cluster = AsyncClusterClient(conf_with(tmp_path / "conf", {"yarn.resourcemanager.address": "127.0.0.1:0"}))
    (tmp_path / "data").write_bytes(CONTENT)
    uploads = []
    staged = asyncio.run(cluster.stage(APP, tmp_path / "data", copy=True, progress=lambda *step: uploads.append(step)))
    assert (staged.path, uploads) == (f"{home}/staging/v1/cache/{DIGEST}/data", [])


def test_a_managers_shipped_files(home):
    store, folder = StagingStore(home / "shipped", limit_mib=1), Folder(user_key("ann"), str(APP))
    assert [(each.folder, each.sizes) for each in store.listings()] == [(folder, {DIGEST: len(CONTENT)})]
    assert store.shipped(folder, DIGEST).read_bytes() == CONTENT
    assert store.link_cached(Folder(user_key("ann"), "application_1700000000000_0002"), DIGEST, len(CONTENT))


def test_a_packed_environment_is_replaced(home, tmp_path, monkeypatch):
    """That release left out some editable installs. Its folder is named after a path, so the sample is a name alone."""
    monkeypatch.setattr(env_archive, "_pack_conda", lambda prefix, archive: archive.touch())
    (history := tmp_path / "env/conda-meta/history").parent.mkdir(parents=True)
    history.write_text("created\n")
    os.utime(history, (1700000000, 1700000000))
    folder = home / "packed/v1" / hashlib.sha256(os.fsencode(tmp_path / "env")).hexdigest()[:16]
    folder.mkdir(parents=True)
    (old := folder / "environment-2aa9772f14083dc4.tar.gz").touch()
    assert [Path(env_archive.source_of(tmp_path / "env", print).path)] == list(folder.iterdir()) != [old]
