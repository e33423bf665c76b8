/* All that the example asks of a board. */
#ifndef BOARD_H
#define BOARD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Fills the buffer with the sensor's next bytes, or returns false. */
bool sensor_read(void *buffer, size_t size);

void uart_put(uint8_t byte);

#endif
