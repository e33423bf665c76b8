/* Start-up and drivers for three boards that QEMU emulates: microbit (Cortex-M0), mps2-an386
 * (Cortex-M4) and mps3-an547 (Cortex-M55). The sensor is the file samples.bin, read by semihosting.
 */
#include "board.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))

#ifdef __ARM_ARCH_6M__ /* the nRF51's UART */
#define UART(offset) REGISTER(0x40002000 + (offset))
enum { START_TX = 0x008, TX_READY = 0x11c, ENABLE = 0x500, TX_PIN = 0x50c, TX = 0x51c, BAUD = 0x524 };

static void uart_start(void)
{
    UART(TX_PIN) = 24;
    UART(BAUD) = 0x01d7e000; /* 115200 */
    UART(ENABLE) = 4;
    UART(START_TX) = 1;
}

void uart_put(uint8_t byte)
{
    UART(TX_READY) = 0;
    UART(TX) = byte;
    while (!UART(TX_READY)) {}
}
#else /* Arm's CMSDK UART */
#if __ARM_ARCH >= 8
#define UART(offset) REGISTER(0x49303000 + (offset))
#else
#define UART(offset) REGISTER(0x40004000 + (offset))
#endif
enum { DATA = 0x00, STATE = 0x04, CONTROL = 0x08, BAUD_DIVIDER = 0x10 };

static void uart_start(void)
{
    UART(BAUD_DIVIDER) = 25000000 / 115200;
    UART(CONTROL) = 1; /* transmit */
}

void uart_put(uint8_t byte)
{
    UART(DATA) = byte;
    while (UART(STATE) & 1) {} /* the buffer is full */
}
#endif

enum { SYS_OPEN = 0x01, SYS_READ = 0x06, SYS_EXIT = 0x18 };
enum { READ_BINARY = 1, EXIT_FAILED = 0x20023, EXIT_DONE = 0x20026 };

static uintptr_t semihost(uintptr_t operation, uintptr_t argument)
{
    register uintptr_t r0 __asm__("r0") = operation, r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static uintptr_t sensor;

static bool sensor_start(void)
{
    static const char path[] = "samples.bin";
    uintptr_t request[] = {(uintptr_t)path, READ_BINARY, sizeof path - 1};
    sensor = semihost(SYS_OPEN, (uintptr_t)request);
    return sensor != UINTPTR_MAX;
}

bool sensor_read(void *buffer, size_t size)
{
    uintptr_t request[] = {sensor, (uintptr_t)buffer, size};
    return semihost(SYS_READ, (uintptr_t)request) == 0; /* it counts the bytes that were not read */
}

int main(void);
extern uint32_t data_load[], data_start[], data_end[], bss_end[], stack_top[]; /* from board.ld */

static void fault(void)
{
    semihost(SYS_EXIT, EXIT_FAILED);
}

void reset(void)
{
#if defined __ARM_FP || defined __ARM_FEATURE_MVE
    REGISTER(0xe000ed88) |= 0xf << 20; /* CPACR: allow floating point and Helium */
    __asm__ volatile("dsb; isb" ::: "memory");
#endif
    for (volatile uint32_t *word = data_start; word < bss_end; word++)
        *word = word < data_end ? data_load[word - data_start] : 0;
    uart_start();
    semihost(SYS_EXIT, sensor_start() && main() == 0 ? EXIT_DONE : EXIT_FAILED);
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*reset)(void), (*nmi)(void), (*hard_fault)(void);
} vectors = {stack_top, reset, fault, fault};
