/* The board of the bare-metal example, for qemu-riscv32 and qemu-xtensa. With no C library, it calls Linux itself. */
#include "board.h"

enum { CURRENT_FOLDER = -100, STANDARD_OUTPUT = 1 };

#ifdef __riscv
enum { OPEN_AT = 56, READ = 63, WRITE = 64, EXIT = 93 };

static long system_call(long number, long first, const void *second, size_t third)
{
    register long a0 __asm__("a0") = first, a7 __asm__("a7") = number;
    register const void *a1 __asm__("a1") = second;
    register size_t a2 __asm__("a2") = third;
    __asm__ volatile("ecall" : "+r"(a0) : "r"(a1), "r"(a2), "r"(a7) : "memory");
    return a0;
}

__attribute__((naked)) void _start(void)
{
    __asm__(".option push; .option norelax; la gp, __global_pointer$; .option pop; j start");
}
#else
enum { OPEN_AT = 288, READ = 12, WRITE = 13, EXIT = 118 };

static long system_call(long number, long first, const void *second, size_t third)
{
    register long a2 __asm__("a2") = number, a6 __asm__("a6") = first;
    register const void *a3 __asm__("a3") = second;
    register size_t a4 __asm__("a4") = third;
    __asm__ volatile("syscall" : "+r"(a2) : "r"(a6), "r"(a3), "r"(a4) : "memory");
    return a2;
}

__asm__(".text; .global _start; .align 4; _start: j start");

/* Debian's libgcc leaves these to the ESP8266's ROM, as it does floating point. */
uint32_t __udivsi3(uint32_t rest, uint32_t divisor)
{
    uint32_t quotient = 0;
    for (int bit = 31; bit >= 0; bit--)
        if (rest >> bit >= divisor)
            rest -= divisor << bit, quotient |= 1u << bit;
    return quotient;
}

uint32_t __umodsi3(uint32_t dividend, uint32_t divisor)
{
    return dividend - __udivsi3(dividend, divisor) * divisor;
}

int32_t __divsi3(int32_t dividend, int32_t divisor) /* every divisor is positive */
{
    uint32_t size = __udivsi3(dividend < 0 ? 0 - (uint32_t)dividend : (uint32_t)dividend, (uint32_t)divisor);
    return (int32_t)(dividend < 0 ? 0 - size : size);
}
#endif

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
