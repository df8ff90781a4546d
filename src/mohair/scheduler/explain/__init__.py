"""Says what an application waits for: `why` in words, and `pending_reason` as one of a few kinds."""
