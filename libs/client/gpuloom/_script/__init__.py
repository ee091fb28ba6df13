"""Runs an unchanged script so that its large arrays are lazy, while all other code sees real ones."""
