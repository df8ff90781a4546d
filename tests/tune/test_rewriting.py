import pytest

from mohair.tune.adjustments import Edit
from mohair.tune.rewriting import Document

CAPACITY = """\ufeff<?xml version="1.0"?>
<!-- Café. <property><name>yarn.scheduler.capacity.root.a.capacity</name><value>1</value></property> -->
<configuration>
\t<property name="yarn.scheduler.capacity.root.b.capacity" value='50'/>
\t<property>
\t\t<name>yarn.scheduler.capacity.root.a.capacity</name>
\t\t<value><!-- 50 since May -->50</value>
\t</property> <!-- Agreed. -->
\t<property><name>yarn.scheduler.capacity.root.queues</name><value>a,b</value></property>
</configuration>""".replace("\n", "\r\n")


def rewritten(text, *edits, encoding="utf-8"):
    document = Document(text.encode(encoding))
    document.apply(Edit(*edit) for edit in edits)
    return bytes(document).decode(encoding)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_only_the_values_change_and_a_new_setting_looks_like_its_neighbour(encoding):
    edits = ("root.a", "capacity", "60"), ("root.b", "capacity", "40"), ("root.a", "ordering-policy", "fair")
    added = "\t<property>\n\t\t<name>yarn.scheduler.capacity.root.a.ordering-policy</name>\n\t\t<value>fair</value>\n"
    expected = CAPACITY.replace("-->50<", "-->60<").replace("'50'", "'40'")
    expected = expected.replace("Agreed. -->", f"Agreed. -->\n{added}\t</property>".replace("\n", "\r\n"))
    assert rewritten(CAPACITY, *edits, encoding=encoding) == expected


@pytest.mark.parametrize(("final", "values"), [("", (1, 9)), ("<final>true</final>", (9, 2))])
def test_of_a_key_that_is_set_twice_the_one_that_counts_changes(final, values):
    one = "<property><name>yarn.scheduler.capacity.root.a.priority</name><value>%s</value>{}</property>"
    text = f"<configuration>{one.format(final)}{one.format('')}</configuration>"
    assert rewritten(text % (1, 2), ("root.a", "priority", "9")) == text % values


@pytest.mark.parametrize(
    ("before", "edit", "after"),
    [
        (
            '<queue name="a"><weight> 1 </weight></queue>',
            ("root.a", "weight", "2"),
            '<queue name="a"><weight> 2 </weight></queue>',
        ),
        ('<pool name="a>" />', ("root.a>", "weight", "2"), '<pool name="a>" ><weight>2</weight></pool>'),
        (
            '<queue name="root">\n  <queue name="a"/>\n</queue>',
            ("root.é", "weight", "2"),
            '<queue name="root">\n  <queue name="a"/>\n  <queue name="&#233;"><weight>2</weight></queue>\n</queue>',
        ),
        (
            '<queue name="a">\n  <queue name="x"><weight>1</weight></queue>\n</queue>',
            ("root.a", "weight", "2"),
            '<queue name="a">\n  <weight>2</weight>\n  <queue name="x"><weight>1</weight></queue>\n</queue>',
        ),
        (
            '<user name="j.doe"><maxRunningApps>1</maxRunningApps></user>',
            ("user.j.doe", "maxRunningApps", "2"),
            '<user name="j.doe"><maxRunningApps>2</maxRunningApps></user>',
        ),
        (
            "<userMaxAppsDefault>1</userMaxAppsDefault>",
            ("", "userMaxAppsDefault", "2"),
            "<userMaxAppsDefault>2</userMaxAppsDefault>",
        ),
    ],
)
def test_a_fair_files_elements(before, edit, after):
    assert rewritten(f"<allocations>{before}</allocations>", edit) == f"<allocations>{after}</allocations>"
