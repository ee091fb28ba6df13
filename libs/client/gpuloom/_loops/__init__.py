"""The loop compiler, which turns a script's hot Python loops into sequential routines of the IR.

A loop is typed from the values that it meets, and guards check all that those types leave open. Each
statement makes its checks before it has any effect. When one fails, the interpreter takes over at that
statement, so errors, warnings and odd values are Python's own. docs/design/loops.md has the design.
"""
