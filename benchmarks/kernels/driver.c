/* Runs an export named `profile` on requests from the sensor, and answers each on the UART.
 *
 * request = offset (1 byte) | piece (2 bytes, low first) | sample
 * answer  = finished (1 byte) | stack used, in words (1 byte) | z | packet
 *
 * With piece 0 the sample is M bytes, projected whole from that offset into an aligned buffer.
 * Otherwise it is raw readings, streamed that many at a time. With a spectrum, an odd offset
 * makes the whole of x first and then projects it.
 */
#include "board.h"
#include "profile.h"

#ifndef BUFFER_READINGS
#define BUFFER_READINGS (PROFILE_M > 1024 ? PROFILE_M : 1024)
#endif

#if defined __ARM_ARCH_PROFILE && __ARM_ARCH_PROFILE == 'M'
#define PAINT 0xa5c3e187
#define PAINTED_WORDS 255
#define MEASURE_STACK(most, call)                              \
    do {                                                       \
        volatile uint32_t *top;                                \
        int words = PAINTED_WORDS;                             \
        __asm__ volatile("mov %0, sp" : "=r"(top));            \
        for (int i = 1; i <= words; i++) top[-i] = PAINT;      \
        call;                                                  \
        while (words > most && top[-words] == PAINT) words--;  \
        most = (uint8_t)words;                                 \
    } while (0)
#else
#define MEASURE_STACK(most, call) call
#endif

static union {
    uint32_t aligned;
    uint8_t bytes[BUFFER_READINGS + 16];
    profile_reading readings[BUFFER_READINGS + 16];
} buffer;
static profile_stream stream;
#ifdef PROFILE_HAS_SPECTRUM
static uint8_t x[PROFILE_M];
#endif
#ifdef PROFILE_HAS_FRONT_END
#define SCRATCH &stream
#else
#define SCRATCH
#endif

int main(void)
{
    uint8_t request[3], z[PROFILE_D] = {0}, packet[PROFILE_PACKET_BYTES(1)];
#ifndef SKIP_SELFTEST
    if (!profile_selftest(SCRATCH))
        return 1;
#endif
    for (uint8_t sequence = 0; sensor_read(request, sizeof request); sequence++) {
        size_t piece = request[1] | (size_t)request[2] << 8;
        uint8_t finished = true, stack_words = 0;
        if (piece == 0) {
            sensor_read(buffer.bytes + request[0], PROFILE_M);
            MEASURE_STACK(stack_words, profile_project(buffer.bytes + request[0], z));
        } else {
            profile_reading *readings = buffer.readings + request[0];
            profile_begin(&stream);
            for (uint32_t left = PROFILE_READINGS; left > 0;) {
                size_t count = left < piece ? (size_t)left : piece;
                left -= (uint32_t)count;
                sensor_read(readings, count * sizeof *readings);
#ifdef PROFILE_HAS_SPECTRUM
                if (request[0] % 2) {
                    if (profile_spectrum_feed(&stream.spectrum, readings, count, x))
                        profile_feed_bytes(&stream, x, PROFILE_M);
                    continue;
                }
#endif
                MEASURE_STACK(stack_words, profile_feed(&stream, readings, count));
            }
            finished = profile_finish(&stream, z);
        }
        uart_put(finished);
        uart_put(stack_words);
        for (size_t i = 0; i < sizeof z; i++)
            uart_put(z[i]);
        for (size_t i = 0, size = profile_packet(packet, sequence, z, 1); i < size; i++)
            uart_put(packet[i]);
    }
    return 0;
}
