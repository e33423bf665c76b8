"""Split training: samples stay in their devices' processes. docs/training.md has the rest."""
