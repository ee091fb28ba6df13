"""The programs, with one file for each family. They are written as scientists write, without annotations.

A program is a function `NAME` beside a function `NAME_inputs(rng, n)` that returns its arguments. The default
of `n` is the size that is timed. A family's `KINDS` tags its element loops and large stencils.
"""
