"""NNEF text: its syntax tree, parser and printer."""
