"""Picks the way to reach a file system."""

from importlib.util import find_spec

from mohair.config import storage
from mohair.model.errors import InputError
from mohair.net.session import Session
from mohair.net.threads import in_thread
from mohair.storage.base import FileSystem, Mounted


class FileSystems:
    """Opens a session's file systems, each once."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._open: dict[str, FileSystem] = {}

    async def at(self, location: storage.Location) -> FileSystem:
        if location.scheme == "file":
            return Mounted()
        if location.scheme != "hdfs":
            raise InputError(
                f"{location} is out of reach: Mohair has hdfs:// and file://. "
                f"To stage files elsewhere, set {storage.STAGING_DIRECTORY}"
            )
        if location.authority not in self._open:
            self._open[location.authority] = await self._hdfs(location.authority)
        return self._open[location.authority]

    async def _hdfs(self, authority: str) -> FileSystem:
        session, identity = self._session, self._session.identity
        # Our own call comes first, because it fails in seconds and says why.
        active = await session.namenode(authority).find()
        if identity.is_ambient and not session.properties.get(storage.WEBHDFS_ONLY) and find_spec("hdfs_native"):
            from mohair.storage.native import NativeHdfs

            return await in_thread(NativeHdfs, authority, session.endpoints.directory, session.properties)
        from mohair.storage.webhdfs import WebHdfs

        namenodes = sorted(storage.namenodes(session.properties, authority), key=lambda n: n.address != active.address)
        token = await in_thread(session.held_hdfs_token, authority)
        return WebHdfs(authority, [n.web for n in namenodes], session.web, token, not identity.security.kerberos)
