"""Localization: bringing a container's files to its node.

`cache` fetches each source once and shares it. `unpack` copies or extracts a source into the cache. A remote source
is read by a `fetcher` process, which `downloads` starts and talks to.
"""
