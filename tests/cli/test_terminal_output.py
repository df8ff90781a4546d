import json

from mohair.cli.terminal import print_json, table_lines
from mohair.model.resources import Resource


def test_a_table_keeps_its_cells_text():
    rows = [("NAME", "N"), ("100%s", 1), ("a\nb\x1b", 22)]
    assert table_lines(rows) == ["NAME      N", "100%s     1", "a\\nb\\x1b  22"]
    assert table_lines([]) == []


def test_a_long_list_in_json_has_a_line_for_each_item(capsys):
    print_json([{"size": Resource(1, 2), "name": "\udcff\n"}] * 1001)
    text = capsys.readouterr().out
    assert json.loads(text) == [{"size": {"memory_mib": 1, "vcores": 2}, "name": "\udcff\n"}] * 1001
    assert len(text.splitlines()) == 1003
