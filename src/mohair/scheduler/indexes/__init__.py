"""What spares a search from looking at every application and every node. None of it changes a decision.

ranking          A queue's waiting children, in the policy's order.
user_ranking     The same by user: for a leaf that its users share equally, and for any leaf's gangs.
gate             The applications that a limit keeps from beginning, by user.
free_index       A partition's nodes, by free room.
allocation_tags  Tagged containers, counted by node and rack.
"""
