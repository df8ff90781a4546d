"""Everything that a cluster serves over HTTP. Only this file and `servers` are imported before the first request.

`servers` makes the servers of a manager and of a node. `routes` puts together `rest` (Hadoop's routes), `ui` (the
pages), `proxy` and `metrics`, and `access` admits callers to each. `node_routes` is the part that a node serves alone.
A route is given a `RequestContext`: it reads frozen views through its `queries`, and acts through its `actions`.
"""

from mohair.net.http_middleware import LOCAL_NAMES, HttpRules

# Browsers take any name under localhost for this machine. Masters' pages are shown under this one, so that
# their scripts are of another origin than the routes that submit and kill.
JOBS_HOST = "jobs.localhost"

RULES = HttpRules(body_limit_bytes=4 << 20, host_names=(*LOCAL_NAMES, JOBS_HOST))
