"""The web pages. They are drawn on the server, and a small script fetches each again and patches what changed.

`pages` has the routes, `presenters` and `charts` work out what they show, and `rendering` fills the templates, which
escape all that they are given. Nothing is loaded from outside.
"""
