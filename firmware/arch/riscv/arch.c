/* Checks and counters on RV32, in machine mode. */
#include "board.h"
#include "core.h"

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
