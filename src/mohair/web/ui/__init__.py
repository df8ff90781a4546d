"""The web pages. They are drawn on the server, and a small script fetches each again and patches what changed.

`pages` gathers the routes, and each subject has a module with its own: `overview`, `applications`, `application`,
`logs`, `results`, `queues`, `nodes` and `usage`. `rows`, `instances`, `statuses`, `charts` and `paging` work out what
those show, and `rendering` fills the templates, which escape all that they are given. Nothing is loaded from outside.
"""
