"""Kernel features, device specifications, and the models that predict time from them. Internal."""
