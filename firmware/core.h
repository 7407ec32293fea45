/* What the monitor needs of a core. Each arch/<isa>/arch.c supplies it. */
#ifndef TINYQ_CORE_H
#define TINYQ_CORE_H

#include <stdint.h>

/* Returns 0, EXTENSION_ABSENT, or an instruction that the payload uses and the core gets wrong. */
#define EXTENSION_ABSENT 1
uint32_t arch_check(void);

/* Waits for buffered stores, so that a fault is blamed on the step that caused it. */
void arch_drain_stores(void);

/* board_ticks has 32 bits, which a fast core uses up in seconds. This coarse stopwatch tells how often it wrapped.
 * Stopping it gives the laps since its start, to within one; or 0 if the board has not called arch_enable_cycles. */
#define LAP_BITS 24 /* a lap is 2^24 cycles */
void arch_start_laps(void);
uint32_t arch_stop_laps(void);

#endif
