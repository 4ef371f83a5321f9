"""The intermediate representation: typed values, nodes and graphs, and their builder."""
