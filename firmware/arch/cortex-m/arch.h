/* What a Cortex-M board may call. */
#ifndef TINYQ_ARCH_H
#define TINYQ_ARCH_H

#include <stdint.h>

/* The M0, M0+ and M23 have neither a cycle counter nor registers that describe a fault. */
#define ARCH_IS_BASELINE (__ARM_ARCH_ISA_THUMB == 1)

/* Cortex-M7 only. Its speculative reads can hang the bus where no memory answers, so a board with nothing between
 * 0x60000000 and 0xDFFFFFFF has the MPU forbid that range, before it turns the caches on. */
void arch_forbid_external_memory(void);
void arch_enable_caches(void);

/* Call once before arch_cycles. It takes SysTick too, unless the board has started that for itself. */
void arch_enable_cycles(void);

#if ARCH_IS_BASELINE
uint32_t arch_cycles(void);
#else
static inline uint32_t arch_cycles(void) { return REGISTER(0xE0001004); /* DWT_CYCCNT */ }
#endif

/* Lets a change to the core's own registers take effect. */
static inline void arch_synchronize(void) { __asm__ volatile("dsb\n isb" ::: "memory"); }

static inline __attribute__((always_inline)) uint32_t *arch_stack_pointer(void) {
    uint32_t *sp;
    __asm__ volatile("mov %0, sp" : "=r"(sp));
    return sp;
}

#endif
