/* Checks and counters on RV32, in machine mode. */
#include <stdbool.h>

#include "board.h"
#include "core.h"

static bool counts_cycles; /* some cores have no mcycle, and trap on it */
static uint64_t laps_began;

void arch_enable_cycles(void) {
    CSR_CLEAR(CSR_MCOUNTINHIBIT, 1);
    counts_cycles = true;
}

static uint64_t long_cycles(void) {
    while (counts_cycles) {
        uint32_t high = CSR_READ(CSR_MCYCLEH), low = arch_cycles();
        if (CSR_READ(CSR_MCYCLEH) == high) return (uint64_t)high << 32 | low;
    }
    return 0;
}

void arch_start_laps(void) { laps_began = long_cycles(); }

uint32_t arch_stop_laps(void) { return (uint32_t)((long_cycles() - laps_began) >> LAP_BITS); }

#ifdef PAYLOAD_PACKED_SIMD
/* hpm_sdk, soc/HPM6700/HPM6750/hpm_csr_regs.h. */
#define CSR_MMSC_CFG 0xFC2
#define MMSC_CFG_EDSP (1u << 29)

uint32_t packed_simd_check(void);

uint32_t arch_check(void) { return CSR_READ(CSR_MMSC_CFG) & MMSC_CFG_EDSP ? packed_simd_check() : EXTENSION_ABSENT; }
#else
uint32_t arch_check(void) { return 0; }
#endif

void arch_drain_stores(void) { __asm__ volatile("fence" ::: "memory"); }
