/* The start-up that every architecture shares.
 * Calls go one way: arch/<isa>/reset.c, start.c, monitor.c, then frame.c, stack.c and board.c, then arch/<isa>/arch.c. */
#ifndef TINYQ_START_H
#define TINYQ_START_H

#include <stdint.h>

/* Both need a fresh stack. */
_Noreturn void firmware_start(void);
_Noreturn void firmware_fault(uint32_t cause, uint32_t pc, uint32_t address);

#endif
