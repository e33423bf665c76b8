"""What python -m export.device can generate C for. Light enough for --help to import."""

TARGETS = {
    "portable": "any C99 compiler, 8-bit AVR included",
    "cortex-m0": "Cortex-M0, M0+, M3 and M23; 2 bytes a weight",
    "cortex-m0-small": "the same cores when flash is short; 1 byte a weight",
    "cortex-m4": "Cortex-M4, M7, and M33 with DSP",
    "cortex-m55": "Cortex-M55 and M85 with Helium",
    "raspberry-pi": "32-bit and 64-bit Arm with NEON",
}
