/* The functions that a board supplies. docs/boards.md shows how to add one. */
#ifndef TINYQ_BOARD_H
#define TINYQ_BOARD_H

#include <stdint.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))

#include "arch.h"

/* BOARD_CLOCK_HZ and BOARD_BAUD are defined from board.toml. */

/* Sets up the clock, the caches and the serial port (8N1, no flow control). The FPU is already on. */
void board_init(void);

/* Waits for a byte. Bytes may be lost while nobody waits, but the receiver must go on after an overrun. */
uint8_t board_read(void);

/* Waits for room, then sends a byte. */
void board_write(uint8_t byte);

/* Core cycles modulo 2^32, usually arch_cycles(); always 0 where the board cannot count them. */
uint32_t board_ticks(void);

/* Optional: the clock that board_init reached, where that need not be BOARD_CLOCK_HZ. */
uint32_t board_core_hz(void);

#endif
