import pytest

from mohair.auth import kerberos
from mohair.auth.identity import Identity
from mohair.auth.principals import ShortNames, fits
from mohair.config.discovery import read_endpoints
from mohair.config.properties import as_xml
from mohair.config.security import MANAGER_PRINCIPAL, NAMENODE_PRINCIPAL
from mohair.model.errors import AuthenticationError, InputError
from mohair.model.ids import Address

RULES = "hadoop.security.auth_to_local"
CLOUDERA = r"RULE:[1:$1@$0](.*@\QAD.CORP\E$)s/@\QAD.CORP\E$//L"
LOWER = "RULE:[1:$1]/L"


@pytest.fixture
def endpoints(tmp_path):
    def read(settings):
        usual = {"hadoop.security.authentication": "kerberos", MANAGER_PRINCIPAL: "rm/_HOST@OWN"}
        (tmp_path / "yarn-site.xml").write_text(as_xml(usual | settings))
        return read_endpoints(tmp_path)

    return read


@pytest.mark.parametrize(
    ("rules", "principal", "name"),
    [
        (CLOUDERA, "Alice@AD.CORP", "alice"),
        (f"{CLOUDERA}\r\n  DEFAULT", "Alice@OWN", "Alice"),
        (f"{CLOUDERA} RULE:[1:other]", "Alice@ADxCORP", "other"),
        (f"DEFAULT {LOWER}", "Bob@OWN", "Bob"),
        (f"DEFAULT {LOWER}", "Bob@AD.CORP", "bob"),
        (f"{LOWER} DEFAULT", "Bob@OWN", "bob"),
        (f"{LOWER}DEFAULT", "Etl/host@OWN", "Etl"),
        ("RULE:[2:$1@$0]([nd]n@OWN)s/.*/hdfs/", "nn/host@OWN", "hdfs"),
        ("RULE:[2:$2.$1]s/\\./_/g", "a.b/c@OWN", "c_a_b"),
        ("RULE:[1:$1]s/(.)(?<rest>.*)/${rest}$1\\$/", "abc@OWN", "bca$"),
        (r"RULE:[1:$1](\p{Lower}[\p{Digit}_]+)s/_//", "a1_2@OWN", "a12"),
        ("RULE:[1:$1@$0](.*@AD)s/@.*///L", "Ann@AD", "ann"),
        ("", "Bob/host@OWN", "Bob"),
        (LOWER, "Bob", "Bob"),
    ],
)
def test_rules_give_a_principal_its_short_name(endpoints, rules, principal, name):
    assert ShortNames(endpoints({RULES: rules}).properties).of(principal) == name


@pytest.mark.parametrize(
    ("rules", "words"), [(CLOUDERA, "no rule .* applies to Bob@ELSE"), ("RULE:[1:$1@$0]", "not a user name")]
)
def test_a_principal_with_no_simple_name_is_refused_except_under_mit(endpoints, rules, words):
    with pytest.raises(AuthenticationError, match=words):
        ShortNames(endpoints({RULES: rules}).properties).of("Bob@ELSE")
    assert ShortNames(endpoints({RULES: rules, f"{RULES}.mechanism": "MIT"}).properties).of("Bob@ELSE") == "Bob@ELSE"


@pytest.mark.parametrize(
    "rule",
    [
        "RULE:[1:$1](a|(b))",
        "RULE:[1:$2]",
        "RULE:[1:$]",
        "RULE:[x:$1]",
        "RULE:[1:$1]([a)",
        "RULE:[1:$1]s/a/$1/",
        "RULE:[1:$1]s/a/b",
        r"RULE:[1:$1](\p{IsGreek})",
        "default",
    ],
)
def test_a_rule_that_cannot_be_read_is_named(endpoints, rule):
    with pytest.raises(InputError, match=rf"yarn-site.xml.*{RULES}") as caught:
        Identity(endpoints({RULES: f"{CLOUDERA}\n{rule}\nDEFAULT"}))
    assert f"its rule {rule!r} cannot be read" in str(caught.value)


def test_a_pattern_may_have_choices():
    assert [fits(name, "{nn,hdfs}/*.corp@OWN") for name in ("nn/a.corp", "hdfs/b.corp", "dn/a.corp")] == [1, 1, 0]


def test_a_namenode_may_be_any_principal_unless_a_pattern_is_set(endpoints, monkeypatch):
    monkeypatch.setattr(kerberos, "GssContext", str)

    def service(settings, key, offered):
        identity = Identity(endpoints({NAMENODE_PRINCIPAL: "nn/localhost@OWN"} | settings))
        return identity.login(Address("localhost", 1), key, None).kerberos(offered)

    assert service({}, NAMENODE_PRINCIPAL, "nn/localhost") == "nn/localhost@OWN"
    assert service({}, NAMENODE_PRINCIPAL, "hdfs/other") == "hdfs/other"
    with pytest.raises(AuthenticationError, match="says that it is hdfs/other"):
        service({f"{NAMENODE_PRINCIPAL}.pattern": "nn/*"}, NAMENODE_PRINCIPAL, "hdfs/other")
    with pytest.raises(AuthenticationError, match="says that it is hdfs/other"):
        service({}, MANAGER_PRINCIPAL, "hdfs/other")
