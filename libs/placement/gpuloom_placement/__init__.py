"""Cluster state and the choice of where work goes. Internal."""
