"""Reads Hadoop's configuration files into typed settings. `model.declarations` says how to add a setting.

The files:     `xml`, `json`, `yaml` and `forms` parse them into `properties`, which remembers where each value is and
               which were asked for. A refusal names the file and line, and a key that nobody asked for gets a warning
               with one of the `hints`.
For clients:   `discovery` finds a cluster, and `security`, `storage` and `hadoop_defaults` say how to use it.
               `client_files` writes the files by which others find one, and is the only module here that writes.
For servers:   `cluster_config` is the text that they start from. `yarn_site` reads it, with `yarn_site_node`, `access`
               and `standby`. `host_lists` reads the files of included and excluded hosts.
For queues:    `queue_files` finds them and `queues` reads them. `replies` makes one of `reply_fields`.
               `queue_changes` applies one, `queue_diff` compares two by `queue_aspects`, and `queue_refresh` says
               whether Hadoop would take the change. `queue_doubts` and `yarn_site_figures` are for `queues check`.
For users:     `fields` checks the values of a job, or the arguments of a call.
"""
