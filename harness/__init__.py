"""End-to-end measurement of a fleet."""
