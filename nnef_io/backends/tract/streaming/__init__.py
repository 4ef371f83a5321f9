"""Files that tract can pulse: run on a few frames at a time, with state kept in between."""
