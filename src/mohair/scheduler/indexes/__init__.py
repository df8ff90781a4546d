"""What spares a search from looking at every application and every node. None of it changes a decision.

search_cache     What earlier searches learnt, and what invalidates it.
ranking          A queue's waiting children, in the policy's order.
ask_index        A leaf's pending asks, by shape.
free_index       A partition's nodes, by free room.
allocation_tags  Tagged containers, counted by node and rack.
"""
