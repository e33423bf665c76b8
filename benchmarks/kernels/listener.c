/* Gives the sensor's readings to an export named `profile`, and answers each event on the UART. Where it has no trigger,
 * the readings are one sample.
 *
 * piece  = count (2 bytes, low first) | that many readings
 * answer = readings taken so far (4 bytes, low first) | stack used, in words (1 byte) | z
 */
#include "board.h"
#include "profile.h"
#include "stack.h"

#ifndef BUFFER_READINGS
#define BUFFER_READINGS 512
#endif

static profile_reading buffer[BUFFER_READINGS];
static profile_stream stream;

#ifndef PROFILE_HAS_TRIGGER
#define profile_listen_begin profile_begin
#endif

int main(void)
{
    uint8_t size[2], z[PROFILE_D], stack_words = 0;
#ifndef SKIP_SELFTEST
    if (!profile_selftest(&stream))
        return 1;
#endif
    profile_listen_begin(&stream);
    for (uint32_t given = 0; sensor_read(size, sizeof size);) {
        const profile_reading *readings = buffer;
        size_t count = size[0] | (size_t)size[1] << 8;
        sensor_read(buffer, count * sizeof *buffer);
        given += (uint32_t)count;
        do {
            bool is_event;
#ifdef PROFILE_HAS_TRIGGER
            MEASURE_STACK(stack_words, is_event = profile_listen(&stream, &readings, &count, z));
#else
            MEASURE_STACK(stack_words, profile_feed(&stream, readings, count));
            count = 0;
            if (given != PROFILE_READINGS)
                continue;
            is_event = profile_finish(&stream, z);
#endif
            if (!is_event)
                continue;
            for (int shift = 0; shift < 32; shift += 8)
                uart_put((uint8_t)((given - count) >> shift));
            uart_put(stack_words);
            for (size_t i = 0; i < sizeof z; i++)
                uart_put(z[i]);
        } while (count > 0);
    }
    return 0;
}
