"""What a cluster's client files say about Kerberos and the protection of RPC."""

from msgspec import Struct

from mohair.config.properties import Properties
from mohair.model.protection import Protection

MANAGER_PRINCIPAL = "yarn.resourcemanager.principal"
NAMENODE_PRINCIPAL = "dfs.namenode.kerberos.principal"

PROTECTION = "hadoop.rpc.protection"

_AUTHENTICATION = "hadoop.security.authentication"


class Security(Struct, frozen=True):
    kerberos: bool
    protections: tuple[Protection, ...]
    may_fall_back: bool


def read_security(properties: Properties) -> Security:
    method = (properties.text(_AUTHENTICATION) or "simple").lower()
    if method not in ("simple", "kerberos"):
        raise properties.refuse(_AUTHENTICATION, "and must be simple or kerberos")
    may_fall_back = properties.flag("ipc.client.fallback-to-simple-auth-allowed", False)
    return Security(method == "kerberos", read_protections(properties), may_fall_back)


def read_protections(properties: Properties) -> tuple[Protection, ...]:
    try:
        return tuple(Protection[name.upper()] for name in properties.items(PROTECTION) or ["authentication"])
    except KeyError:
        raise properties.refuse(PROTECTION, "and must be authentication, integrity or privacy") from None
