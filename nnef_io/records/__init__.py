"""Comments in graph.nnef from which the reader restores the model that the file was written from.

A back end replaces some of the model's operations with guards, workarounds and faster forms. Each
such operation gets a *record*: a comment above the statements that stand for it.

    # model: rows == gather(table, ids, axis=0)  # checked-index
    ...the statements that check the indices...
    rows = tract_core_gather(table, checked, axis = 0);

A record is a Python expression. It defines a tensor by a neutral operation, and ends with the rules
that changed that operation. The reader applies the records in order, and reads only those
statements that are still needed. The last record is a digest; if anything has been edited, it no
longer matches, and the reader takes every statement as it is written.

`operations` names the neutral operations, `formatting` and `parsing` convert one record to and from
text, and `outline` finds the statements that are needed and computes the digest.
"""

PREFIX = "model: "
"""A comment that starts with this is a record."""
