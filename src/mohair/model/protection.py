"""How far an RPC connection is protected."""

from enum import IntEnum


class Protection(IntEnum):
    """The values of `hadoop.rpc.protection`, weakest first. The numbers are GSSAPI's bits for them."""

    AUTHENTICATION = 1
    INTEGRITY = 2
    PRIVACY = 4

    def __str__(self) -> str:
        return self.name.lower()
