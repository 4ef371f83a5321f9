"""Each back end legalizes a graph for one consumer, and then prints it."""
