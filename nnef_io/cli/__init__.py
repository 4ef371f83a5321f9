"""Holds the commands. Each imports the library only after parsing, so that `--help` is quick."""
