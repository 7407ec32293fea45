/* What a Cortex-M board may call. */
#ifndef TINYQ_ARCH_H
#define TINYQ_ARCH_H

#include <stdint.h>

/* Cortex-M7 only. */
void arch_enable_caches(void);

/* Call once before arch_cycles. */
void arch_enable_cycles(void);

/* Lets a change to the core's own registers take effect. */
static inline void arch_synchronize(void) { __asm__ volatile("dsb\n isb" ::: "memory"); }

static inline uint32_t arch_cycles(void) { return REGISTER(0xE0001004); /* DWT_CYCCNT */ }

static inline __attribute__((always_inline)) uint32_t *arch_stack_pointer(void) {
    uint32_t *sp;
    __asm__ volatile("mov %0, sp" : "=r"(sp));
    return sp;
}

#endif
