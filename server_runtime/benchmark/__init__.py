"""Timing a server export, on each back end and under load."""
