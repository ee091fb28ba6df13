"""Compiles sequential routines for the CPU."""
