"""Translates a loop's syntax, and the functions that it calls, into a routine."""
