/* What the monitor needs of a core. Each arch/<isa>/arch.c supplies it. */
#ifndef TINYQ_CORE_H
#define TINYQ_CORE_H

#include <stdint.h>

/* Returns 0, EXTENSION_ABSENT, or an instruction that the payload uses and the core gets wrong. */
#define EXTENSION_ABSENT 1
uint32_t arch_check(void);

/* Waits for buffered stores, so that a fault is blamed on the step that caused it. */
void arch_drain_stores(void);

#endif
