"""The `gpuloom` command. The commands are public; this package is internal."""
