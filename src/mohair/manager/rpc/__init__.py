"""The manager's RPC services, one for each of its ports.

`client_service` (with `cluster_calls` and `queue_info`) is for clients, `master_service` for
application masters, `tracker_service` for nodes and `admin_service` for operators. Each turns a message into an
event or a query, and the answer into a message. They read the cluster only through `Queries`.
"""
