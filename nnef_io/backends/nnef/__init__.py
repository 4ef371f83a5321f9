"""The printer that the two NNEF back ends share."""
