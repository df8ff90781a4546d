"""The Fair scheduler: weighted shares between a minimum and a maximum."""
