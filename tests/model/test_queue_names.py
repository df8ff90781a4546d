import pytest

from mohair.model.queue_names import full_path, parent_path, relative_path, resolve, short_name

PATHS = ["root", "root.etl", "root.etl.daily", "root.ml", "root.ml.daily", "root.ml.etl", "root.ml.gpu"]


@pytest.mark.parametrize(
    ("name", "path"), [("a.b", "root.a.b"), ("root.a", "root.a"), ("root", "root"), ("rooted", "root.rooted")]
)
def test_a_full_path_starts_at_the_root_once(name, path):
    assert full_path(name) == path
    assert full_path(relative_path(path)) == path


def test_a_path_splits_into_its_parent_and_its_short_name():
    assert (parent_path("root.a.b"), short_name("root.a.b"), relative_path("root.a.b")) == ("root.a", "b", "a.b")
    assert (parent_path("root"), short_name("root")) == ("", "root")


@pytest.mark.parametrize(
    ("name", "paths"),
    [
        ("root.ml.gpu", ["root.ml.gpu"]),
        ("ml.gpu", ["root.ml.gpu"]),
        ("gpu", ["root.ml.gpu"]),
        ("etl", ["root.etl"]),  # The path wins over another queue's short name.
        ("daily", ["root.etl.daily", "root.ml.daily"]),
        ("root.gpu", []),
        ("", []),
    ],
)
def test_a_name_means_the_path_it_spells_or_else_every_queue_so_called(name, paths):
    assert resolve(name, PATHS) == paths


def test_short_names_can_be_turned_off():
    assert resolve("gpu", PATHS, by_short_name=False) == []
    assert resolve("ml.gpu", PATHS, by_short_name=False) == ["root.ml.gpu"]
