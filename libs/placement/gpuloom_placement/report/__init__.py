"""Compares the results of simulations: as figures, plots and a web page."""
