import pytest

from mohair.auth.identity import Identity
from mohair.config.discovery import read_endpoints
from mohair.config.security import MANAGER_PRINCIPAL, NAMENODE_PRINCIPAL
from mohair.model.errors import InputError
from tests.client.aids import conf_with


@pytest.mark.parametrize(("key", "file"), [(MANAGER_PRINCIPAL, "yarn-site.xml"), (NAMENODE_PRINCIPAL, "hdfs-site.xml")])
def test_a_missing_principal_names_the_file_that_should_have_it(tmp_path, key, file):
    settings = {"hadoop.security.authentication": "kerberos", "yarn.resourcemanager.hostname": "127.0.0.1"}
    identity = Identity(read_endpoints(conf_with(tmp_path, settings)), None)
    with pytest.raises(InputError, match=f"{key} is not set; use the cluster's own {file}"):
        identity.principal(key, "127.0.0.1")
