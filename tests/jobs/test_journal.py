import asyncio

from mohair.client import ApplicationId, UnreachableError
from mohair.jobs.journal import Journal
from mohair.jobs.tally import Books


class Files(dict):
    broken = False

    async def stage_bytes(self, application, name, data):
        if self.broken:
            raise UnreachableError("no NameNode")
        self[name] = data

    async def staged_bytes(self, application, name):
        return self.get(name)


def test_a_change_to_the_store_that_could_not_be_saved_is_saved_with_the_next_books():
    async def run():
        files, notes = Files(), []
        journal = Journal(files, ApplicationId(1, 1), notes.append)
        await journal.save(Books({}, (), (), 1, None), {}, 0)
        files.broken = True
        await journal.save(Books({}, (), (), 1, None), {"a": b"b"}, 1)
        files.broken = False
        await journal.save(later := Books({}, (), (), 2, None), {"a": b"b"}, 1)
        assert (await journal.load(required=True), len(notes)) == ((later, {"a": b"b"}), 1)

    asyncio.run(run())
