"""Our quick headers are those of `tarfile`, both ways."""

import io
import tarfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mohair.system.tars import QuickTarInfo, content_of, header

NAMES = st.builds(
    lambda part, times: (b"n" + part * times).decode(errors="surrogateescape"),
    st.binary(max_size=3).filter(lambda part: not {0, ord("/")} & set(part)),
    st.sampled_from([1, 33, 49, 50, 99, 100, 511]),
)
NUMBERS = st.sampled_from([0, 5, 8**7 - 1, 8**7, 8**11 - 1, 8**11])
KINDS = st.sampled_from([tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE])


def first_of(data, kind):
    with tarfile.open(None, "r:", io.BytesIO(data), tarinfo=kind, encoding="utf-8") as tar:
        return tar.next().get_info()


@settings(max_examples=50)
@given(NAMES, KINDS, NUMBERS, NUMBERS | st.just(-1), NAMES, NUMBERS)
def test_a_header_is_written_and_read_as_by_tarfile(name, kind, size, time, link, uid):
    info = tarfile.TarInfo(name)
    info.type, info.mode, info.size, info.mtime = kind, 0o751, size, time
    info.linkname, info.uid, info.uname = link, uid, "me"
    data = header(name, kind, 0o751, size, time, link, uid, "me")
    assert data == info.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape")
    assert first_of(data, QuickTarInfo) | {"chksum": 0} == first_of(data, tarfile.TarInfo) | {"chksum": 0}


def test_a_damaged_header_or_a_short_file_is_refused():
    data = header("name", tarfile.REGTYPE, 0o600, 3, 0) + b"ab"
    with pytest.raises(tarfile.ReadError, match="bad checksum"):
        first_of(b"N" + data[1:], QuickTarInfo)
    with tarfile.open(None, "r:", io.BytesIO(data)) as tar, pytest.raises(tarfile.ReadError, match="end of data"):
        content_of(tar, tar.next()).read(9)
