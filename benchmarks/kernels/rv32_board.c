/* The board of the bare-metal example, for qemu-riscv32. It has no C library, so it calls Linux itself. */
#include "board.h"

enum { OPEN_AT = 56, READ = 63, WRITE = 64, EXIT = 93, CURRENT_FOLDER = -100, STANDARD_OUTPUT = 1 };

static long system_call(long number, long first, const void *second, size_t third)
{
    register long a0 __asm__("a0") = first, a7 __asm__("a7") = number;
    register const void *a1 __asm__("a1") = second;
    register size_t a2 __asm__("a2") = third;
    __asm__ volatile("ecall" : "+r"(a0) : "r"(a1), "r"(a2), "r"(a7) : "memory");
    return a0;
}

static long sensor;

bool sensor_read(void *buffer, size_t size)
{
    return system_call(READ, sensor, buffer, size) == (long)size;
}

void uart_put(uint8_t byte)
{
    system_call(WRITE, STANDARD_OUTPUT, &byte, 1);
}

/* GCC may call these two in any program. */
void *memset(void *to, int value, size_t size)
{
    for (volatile char *next = to; size > 0; size--)
        *next++ = (char)value;
    return to;
}

void *memcpy(void *to, const void *from, size_t size)
{
    for (size_t i = 0; i < size; i++)
        ((volatile char *)to)[i] = ((const char *)from)[i];
    return to;
}

int main(void);

__attribute__((used)) static void start(void)
{
    sensor = system_call(OPEN_AT, CURRENT_FOLDER, "samples.bin", 0);
    system_call(EXIT, main(), NULL, 0);
}

__attribute__((naked)) void _start(void)
{
    __asm__(".option push; .option norelax; la gp, __global_pointer$; .option pop; j start");
}
