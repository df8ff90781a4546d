"""Finds grants. Each of the first three modules calls the next.

search             Who is next: the walk down the queues. It alone records and reads `needs_mib`.
app_search         Whether one application may have more: its limits, and the order of its asks.
placer             Where: finds nodes for a container or a gang, and grants or reserves them.
streaks            A shortcut past the walk, while each leaf keeps serving one ask.
prefilter          Which applications a walk may skip, by the summaries of their `demands`.
backfill           Room that is reserved for gangs. `gang_order` says for which, and `exemptions` who may use it.
planning           On which nodes such room is reserved.
starvation         Whom the room that is reserved for one container keeps out.
locality           How long an ask waits for the nodes that it prefers.
worker_headroom    Keeps masters from taking the room that their workers need.
"""
