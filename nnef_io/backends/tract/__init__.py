"""The back end for the tract runtime."""
