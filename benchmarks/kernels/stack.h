/* Raises `most` to the words of stack that a call uses, up to 255, on a microcontroller. */
#if defined __ARM_ARCH_PROFILE && __ARM_ARCH_PROFILE == 'M'
#define COPY_SP "mov %0, sp"
#elif defined __riscv
#define COPY_SP "mv %0, sp"
#endif

#ifdef COPY_SP
#define PAINT 0xa5c3e187
#define PAINTED_WORDS 255
#define MEASURE_STACK(most, call)                              \
    do {                                                       \
        volatile uint32_t *top;                                \
        int words = PAINTED_WORDS;                             \
        __asm__ volatile(COPY_SP : "=r"(top));                 \
        for (int i = 1; i <= words; i++) top[-i] = PAINT;      \
        call;                                                  \
        while (words > most && top[-words] == PAINT) words--;  \
        most = (uint8_t)words;                                 \
    } while (0)
#else
#define MEASURE_STACK(most, call) call
#endif
