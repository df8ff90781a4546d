"""Everything that a cluster serves over HTTP. Only this file is imported before the first request.

`routes` puts together `rest` (Hadoop's routes), `ui` (the pages), `proxy` and `metrics`, and `access` lets callers
in to each. `node_site` is the part that a node serves alone. A route sees the cluster through a `site.Site`: it
may read the manager's state, and changes it only through `server.actions`.
"""

from mohair.net.http_middleware import LOCAL_NAMES, HttpRules

# Browsers take any name under localhost for this machine. Masters' pages are shown under this one, so that
# their scripts are of another origin than the routes that submit and kill.
JOBS_HOST = "jobs.localhost"

RULES = HttpRules(body_limit_bytes=4 << 20, host_names=(*LOCAL_NAMES, JOBS_HOST))
