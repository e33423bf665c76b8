"""What else a device could send, or do by itself. docs/harness.md describes each."""
