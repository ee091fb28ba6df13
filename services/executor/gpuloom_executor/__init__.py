"""The executor service: holds arrays on devices and runs programs over them. Internal."""
