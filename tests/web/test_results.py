"""A job's results, downloaded from its page."""

import io
import tarfile

import pytest

import mohair
from mohair import Job
from mohair.web.ui.results import disposition
from tests.web.support import links, section, words

SCRIPT = r"""
mkdir -p deep/er; echo "rank $MOHAIR_RANK try $MOHAIR_TRY" > deep/er/text
[ $MOHAIR_RANK$MOHAIR_TRY != 10 ] || exit 1
[ $MOHAIR_RANK = 0 ] || exit 0
echo '<script>ran = 1</script>' > page.html; chmod 4777 page.html
printf odd > "$(printf '..\\..\\a"\r\nSet-Cookie: b\377')"
head -c 3000000 /dev/zero | tr '\0' x > large
ln -s er/../../page.html deep/roundabout; ln -s ../page.html deep/near; ln -s ../.. deep/far; ln -s /no/where absolute
"""


@pytest.fixture(scope="module")
def job(shared_cluster, tmp_path_factory):
    (given := tmp_path_factory.mktemp("results") / "input").touch()
    with mohair.connect(shared_cluster.conf_dir) as connection:
        job = connection.submit(Job(script=SCRIPT, instances=2, retries=1, files=[str(given)]))
        job.wait(60)
        yield job


def unpacked(reply):
    with tarfile.open(fileobj=io.BytesIO(reply.body)) as tar:
        return {
            each.name.partition("/")[2]: (each.mode, tar.extractfile(each).read()) if each.isreg() else each.linkname
            for each in tar
            if not each.isdir()
        }


def test_the_tar_is_laid_out_as_a_fetch_and_has_nothing_that_leads_outside(web, job):
    reply = web(links(section(web(f"/cluster/app/{job.id}").text, "results"), ">Download")[0])
    assert reply.headers["content-disposition"].startswith(f'attachment; filename="{job.id}.tar"')
    found = unpacked(reply)
    assert found.pop("main-0/deep/near") == "../page.html"
    assert found["main-0/page.html"][0] == 0o755
    assert {name: data for name, (_, data) in found.items()} == {
        "main-0/deep/er/text": b"rank 0 try 0\n",
        "main-1/deep/er/text": b"rank 1 try 1\n",
        "earlier-tries/main-1/try-1/deep/er/text": b"rank 1 try 0\n",
        "main-0/page.html": b"<script>ran = 1</script>\n",
        'main-0/..%5C..%5Ca"%0D%0ASet-Cookie: b\udcff': b"odd",
        "main-0/large": b"x" * 3_000_000,
    }


def test_each_file_is_saved_and_never_shown(web, job):
    page = web(f"/cluster/app/{job.id}/results").text
    assert "deep/far is a link to ../.., and the tar lacks it" in words(page)
    replies = [web(link) for link in links(section(page, "files"))]
    assert sorted(each.body[:12] for each in replies) == [
        *(b"<script>ran ", b"odd", b"rank 0 try 0", b"rank 1 try 0", b"rank 1 try 1", b"x" * 12)
    ]
    for reply in replies:
        assert reply.headers["content-disposition"].startswith("attachment; ")
        assert reply.headers["content-type"] == "application/octet-stream"
        assert (reply.headers["x-content-type-options"], reply.headers["set-cookie"]) == ("nosniff", None)
    for path in ("../page.html", "deep", "deep/near", "absolute", "%00", ""):
        assert web(f"/cluster/app/{job.id}/results/file?path={path}").status == 404, path


def test_an_instances_own_are_a_click_from_its_row(web, job):
    page = web(links(web(f"/cluster/app/{job.id}").text, ' title="List its files"')[1]).text
    assert unpacked(web(links(page, ">Download")[0]))["main-1/deep/er/text"][1] == b"rank 1 try 1\n"
    assert "main 0" not in words(page)


def test_an_application_with_none_says_so(web, master, job):
    assert "keeps no results" in web(f"/cluster/app/{master.application}/results.tar").text
    assert web(f"/cluster/app/{job.id}/results?container={master.obtain().id}").status == 404


@pytest.mark.parametrize(
    ("name", "plain", "encoded"),
    [
        ("ré sumé.txt", "r__sum_.txt", "r%C3%A9%20sum%C3%A9.txt"),
        ('a"; b\r\n\\\u202etxt.exe', "a___b____txt.exe", "a_%3B%20b____txt.exe"),
        ("...", "result", "result"),
    ],
)
def test_a_name_is_safe_in_its_header(name, plain, encoded):
    assert disposition(name) == f"attachment; filename=\"{plain}\"; filename*=UTF-8''{encoded}"
