"""Parses NNEF text to a syntax `tree`, and prints the tree back with its comments.

The `scanner` splits the text into *pieces*: statements, headings and closing braces. The `parser`
hands each piece to lark (`grammar`, `builder`), unless the fast path in `flat_statements` knows it.
Where tract and Khronos read an expression differently, the tree follows tract; `dialect` converts.
"""
