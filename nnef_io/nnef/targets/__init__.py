"""What each consumer of NNEF needs written. Every quirk of a consumer lives here."""
