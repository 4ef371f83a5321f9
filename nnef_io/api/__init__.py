"""Holds the public Python interface: converting, loading, running, saving and summarizing."""
