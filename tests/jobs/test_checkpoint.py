import asyncio

from mohair.client import ApplicationId, UnreachableError
from mohair.jobs.checkpoint import CheckpointStore
from mohair.jobs.controller import Checkpoint


class Files(dict):
    broken = False

    async def stage_bytes(self, application, name, data):
        if self.broken:
            raise UnreachableError("no NameNode")
        self[name] = data

    async def staged_bytes(self, application, name):
        return self.get(name)


def test_a_change_to_the_store_that_could_not_be_saved_is_saved_with_the_next_checkpoint():
    async def run():
        files, notes = Files(), []
        checkpoints = CheckpointStore(files, ApplicationId(1, 1), notes.append)
        await checkpoints.save(Checkpoint({}, (), (), 1, None), {}, 0)
        files.broken = True
        await checkpoints.save(Checkpoint({}, (), (), 1, None), {"a": b"b"}, 1)
        files.broken = False
        await checkpoints.save(later := Checkpoint({}, (), (), 2, None), {"a": b"b"}, 1)
        assert (await checkpoints.load(required=True), len(notes)) == ((later, {"a": b"b"}), 1)

    asyncio.run(run())


def test_what_could_not_be_saved_is_saved_later_though_nothing_has_changed(monkeypatch):
    async def save_at(ms):
        monkeypatch.setattr("mohair.jobs.checkpoint.now_ms", lambda: ms)
        await checkpoints.save(checkpoint, {}, 0)
        files.broken = False
        return (await checkpoints.load(required=False))[0]

    files, checkpoint = Files(), Checkpoint({}, (), (), 1, None)
    checkpoints, files.broken = CheckpointStore(files, ApplicationId(1, 1), print), True
    assert [asyncio.run(save_at(ms)) for ms in (0, 1, 60_000)] == [None, None, checkpoint]
