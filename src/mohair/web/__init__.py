"""Everything that a cluster serves over HTTP. Only this file is imported before the first request.

`routes` puts together `rest` (Hadoop's routes), `ui` (the pages), `proxy` and `metrics`. They see the
cluster through a `site.Site`, and `load` adds up what the queues hold and want.
"""

from mohair.net.http_guard import LOCAL_NAMES, Rules

# Browsers take any name under localhost for this machine. Masters' pages are shown under this one, so that
# their scripts are of another origin than the routes that submit and kill.
JOBS_HOST = "jobs.localhost"

RULES = Rules(body_limit_bytes=4 << 20, host_names=(*LOCAL_NAMES, JOBS_HOST))
