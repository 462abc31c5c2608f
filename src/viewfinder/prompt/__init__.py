"""Building a request from a frame and the history: formats, budgets, compaction and layout."""
