import pytest

from mohair.config.yaml import load_yaml
from mohair.model.errors import InputError


def test_scalars_stay_as_they_are_written():
    assert load_yaml("---\n---\n[010, no, 1.50, ~]") == [["010", "no", "1.50", "~"]]
    assert load_yaml("{a: ~, b: '~'}", null=lambda _: None) == [{"a": None, "b": "~"}]


def test_a_mappings_own_keys_win_over_merged_ones_and_earlier_merges_over_later():
    assert load_yaml("{a: 1, <<: [{a: 2, b: 2}, {b: 3, c: 3}]}") == [{"a": "1", "b": "2", "c": "3"}]


def test_a_repeated_key_is_refused_only_on_request():
    assert load_yaml("a: 1\na: 2") == [{"a": "2"}]
    with pytest.raises(InputError, match="a is given twice in the block at line 1"):
        load_yaml("a: 1\na: 2", unique_keys=True)


@pytest.mark.parametrize("text", ["[[[[a]]]]", "&a [*a]", "[" * 3000, "- " * 3000], ids=range(4))
def test_deep_nesting_is_refused(text):
    with pytest.raises(InputError, match="nested more than 3 deep"):
        load_yaml(text, max_depth=3)
