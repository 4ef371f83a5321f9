"""NNEF documents to and from the IR."""
