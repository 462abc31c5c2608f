"""Functions as tools: their schemas, argument validation, results and permission policies."""
