import pytest

from mohair.config import xml
from mohair.config.properties import as_xml, read_directory
from mohair.model.errors import InputError

CLEAN = "<configuration>\n<property><name>a</name><value>é</value></property>\n</configuration>\n"
INCLUDE = '<xi:include xmlns:xi="http://www.w3.org/2001/XInclude" href="{}">{}</xi:include>'


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "yarn-site.xml").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_directory(tmp_path, "yarn-site.xml").expanded()

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n\r\n"),
        ('<?xml version="1.0" encoding="ISO-8859-1"?>' + CLEAN).encode("latin-1"),
        CLEAN.replace("name>", "Name>").replace(">a<", ">\n  a\n<"),
        CLEAN.replace("é", "<![CDATA[é]]><!-- why -->"),
        '<configuration><property name="a" value="é"/><property/></configuration>',
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(read, content):
    assert read(content) == {"a": "é"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", r"yarn-site.xml, line 1: not valid XML"),
        (CLEAN.replace("</value>", ""), r"yarn-site.xml, line 2: not valid XML: mismatched tag"),
        (CLEAN.encode("latin-1"), r"line 2: not valid XML.*UTF-8"),
        ("<allocations/>", "should be <configuration>"),
        ('<!DOCTYPE c [<!ENTITY a "aaaa">]>' + CLEAN, "entities are not expanded"),
        ("<configuration>" * 100, "nested more than 64 deep"),
        (f"<configuration>{INCLUDE.format('yarn-site.xml', '')}</configuration>", "includes itself"),
        (f"<configuration>{INCLUDE.format('gone.xml', '')}</configuration>", "gone.xml does not exist"),
        (as_xml({"a": "${b}", "b": "${c}", "c": "x${b}"}), "without end"),
        (as_xml({f"k{n}": f"${{k{n + 1}}}" * 50 for n in range(9)}), "expand past 1 MiB"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


@pytest.mark.parametrize(
    ("content", "values", "warning"),
    [
        (CLEAN.replace("name>", "nmae>"), {}, "line 2: this <property> has a value and no <name>"),
        (CLEAN.replace("configuration", "conf"), {"a": "é"}, "should be <configuration>"),
        (CLEAN.replace("</value>", '</value><property name="b" value="2"/>'), {"b": "2"}, "another is inside it"),
        (CLEAN.replace("value>", "Value>"), {"a": "é"}, "Hadoop would skip this property"),
    ],
)
def test_a_slip_that_hadoop_lets_pass_is_a_warning(tmp_path, content, values, warning):
    (tmp_path / "yarn-site.xml").write_bytes(content.encode())
    properties = read_directory(tmp_path, "yarn-site.xml")
    assert properties.expanded() == values
    assert warning in properties.warnings[0]


def test_a_file_past_the_size_limit_is_refused(read):
    with pytest.raises(InputError, match="over the limit of 16 MiB"):
        read(b" " * (xml.SIZE_LIMIT_MIB << 20) + CLEAN.encode())


def test_an_include_is_read_or_else_its_fallback(read, tmp_path):
    (tmp_path / "more.xml").write_text(as_xml({"b": "2"}))
    fallback = '<xi:fallback><property name="c" value="3"/></xi:fallback>'
    includes = INCLUDE.format("more.xml", "") + INCLUDE.format("gone.xml", fallback)
    assert read(f"<configuration>{includes}</configuration>") == {"b": "2", "c": "3"}


def test_variables_expand_unless_they_are_undefined(read, monkeypatch):
    monkeypatch.setenv("SET", "yes")
    values = {"a": "${b}/${env.SET}/${env.NOT_SET:-no}", "b": "B", "self": "${self}", "odd": "${undefined}"}
    assert read(as_xml(values)) == values | {"a": "B/yes/no"}


def test_a_final_value_is_not_replaced(read):
    final = "<property><name>a</name><value>first</value><final>true</final></property>"
    assert read(CLEAN.replace("\n", final, 1)) == {"a": "first"}


def test_what_is_written_reads_back(read):
    values = {"a<&>": "</value>&amp;\r\n\"'", "b": " padded "}
    assert read(as_xml(values)) == values


def test_a_name_in_another_letter_case_is_pointed_out(tmp_path):
    (tmp_path / "Yarn-Site.xml").write_text(CLEAN)
    if (tmp_path / "yarn-site.xml").exists():
        pytest.skip("this file system ignores letter case")
    with pytest.raises(InputError, match=r"rename it to yarn-site\.xml"):
        read_directory(tmp_path, "yarn-site.xml")
