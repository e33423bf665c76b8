/* Runs an export named `profile` on requests from the sensor, and answers each on the UART.
 *
 * request = offset (1 byte) | piece (2 bytes, low first) | sample
 * answer  = finished (1 byte) | stack used, in words (1 byte) | z | packet
 *
 * With piece 0 the sample is M bytes, projected whole from that offset into an aligned buffer.
 * Otherwise it is raw readings, streamed that many at a time. With front ends, an odd offset
 * runs each one alone on the whole output of the one before.
 */
#include "board.h"
#include "profile.h"
#include "stack.h"

#ifndef BUFFER_READINGS
#define BUFFER_READINGS (PROFILE_M > 1024 ? PROFILE_M : 1024)
#endif

static union {
    uint32_t aligned;
    uint8_t bytes[BUFFER_READINGS + 16];
    profile_reading readings[BUFFER_READINGS + 16];
} buffer;
static profile_stream stream;
#if defined PROFILE_HAS_FRONT_END || defined PROFILE_HAS_TRIGGER
#define SCRATCH &stream
#else
#define SCRATCH
#endif

/* Goes on to the next piece, unless this front end's bytes are whole and become the next one's inputs. */
#define ALONE(stage, bytes)                                                     \
    static uint8_t stage##_x[bytes];                                            \
    if (!profile_##stage##_feed(&stream.stage, inputs, count, stage##_x))       \
        continue;                                                               \
    inputs = stage##_x, count = bytes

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
#ifdef PROFILE_HAS_FRONT_END
                if (request[0] % 2) {
                    const void *inputs = readings;
#ifdef PROFILE_HAS_SPECTRUM
                    ALONE(spectrum, PROFILE_SPECTRUM_BYTES);
#endif
#ifdef PROFILE_HAS_RELATIVE
                    ALONE(relative, PROFILE_RELATIVE_BYTES);
#endif
#ifdef PROFILE_HAS_FIXED_FILTERS
                    ALONE(fixed_filters, PROFILE_FIXED_FILTERS_BYTES);
#endif
#ifdef PROFILE_HAS_LEARNED_FILTERS
                    ALONE(learned_filters, PROFILE_LEARNED_FILTERS_BYTES);
#endif
                    profile_feed_bytes(&stream, inputs, count);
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
