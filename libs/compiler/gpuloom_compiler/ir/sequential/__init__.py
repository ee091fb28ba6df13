"""Sequential routines: the form of a script's own loops, whose steps depend on each other."""
