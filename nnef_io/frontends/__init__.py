"""Each front end turns a file format into a graph."""
