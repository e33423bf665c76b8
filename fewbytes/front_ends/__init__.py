"""What turns a raw sample into the bytes that W takes."""
