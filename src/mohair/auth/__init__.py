"""How a client proves who it is, and which servers it trusts.

`identity` picks the caller's name and its login for each server, `principals` reads the settings about Kerberos names,
`kerberos` calls the system's GSSAPI library, and `trust` loads the certificates for HTTPS. `login_file` is what
`mohair login` reads, and `certificates` makes them for peers that trust only each other.
"""
