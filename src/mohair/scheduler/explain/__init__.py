"""Says what an application waits for: `why` and `phrases` in words, and `pending_reason` as one of a few kinds."""
