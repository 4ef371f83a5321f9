"""The inputs of a check: the user's own, or generated ones."""
