/* Caches and counters on Cortex-M. Registers and bits: core_cm7.h in Arm's CMSIS. */
#include "board.h"
#include "core.h"

#define SYST_CSR REGISTER(0xE000E010)
#define SYST_RVR REGISTER(0xE000E014)
#define SYST_CVR REGISTER(0xE000E018)
#define CCR REGISTER(0xE000ED14)
#define CCSIDR REGISTER(0xE000ED80)
#define CSSELR REGISTER(0xE000ED84)
#define MPU_CTRL REGISTER(0xE000ED94)
#define MPU_RNR REGISTER(0xE000ED98)
#define MPU_RBAR REGISTER(0xE000ED9C)
#define MPU_RASR REGISTER(0xE000EDA0)
#define DEMCR REGISTER(0xE000EDFC)
#define ICIALLU REGISTER(0xE000EF50)
#define DCISW REGISTER(0xE000EF60)
#define DWT_CTRL REGISTER(0xE0001000)
#define DWT_LAR REGISTER(0xE0001FB0)

#define SYST_ON 1u
#define SYST_INTERRUPT 2u
#define SYST_CORE_CLOCK 4u
#define LAP_MASK ((1u << LAP_BITS) - 1)
#define CCR_DATA_CACHE (1u << 16)
#define CCR_INSTRUCTION_CACHE (1u << 17)
#define MPU_ON_OVER_DEFAULT_MAP 5u
#define RASR_ON_FOR_4_GIB (31u << 1 | 1u) /* with no other bit: no access, and strongly ordered */
#define RASR_EXCEPT_EIGHTHS(bits) ((bits) << 8)
#define RASR_NEVER_EXECUTE (1u << 28)

void arch_forbid_external_memory(void) {
    MPU_RNR = 0;
    MPU_RBAR = 0;
    MPU_RASR = RASR_ON_FOR_4_GIB | RASR_EXCEPT_EIGHTHS(0x87u) | RASR_NEVER_EXECUTE;
    MPU_CTRL = MPU_ON_OVER_DEFAULT_MAP;
    arch_synchronize();
}

void arch_enable_caches(void) {
    ICIALLU = 0;
    if (!(CCR & CCR_DATA_CACHE)) { /* it holds noise after power-up; if it is on, it holds our stack */
        CSSELR = 0;
        arch_synchronize();
        uint32_t geometry = CCSIDR, last_set = geometry >> 13 & 0x7FFF, last_way = geometry >> 3 & 0x3FF;
        for (uint32_t set = 0; set <= last_set; set++) {
            for (uint32_t way = 0; way <= last_way; way++) DCISW = way << 30 | set << 5;
        }
    }
    arch_synchronize();
    CCR |= CCR_DATA_CACHE | CCR_INSTRUCTION_CACHE;
    arch_synchronize();
}

void arch_enable_cycles(void) {
#if !ARCH_IS_BASELINE
    DEMCR |= 1u << 24;    /* TRCENA */
    DWT_LAR = 0xC5ACCE55; /* only the M7 has this lock */
    DWT_CTRL |= 1;        /* CYCCNTENA */
#endif
    if (SYST_CSR & SYST_ON) return;
    SYST_RVR = LAP_MASK;
    SYST_CVR = 0;
    SYST_CSR = SYST_ON | SYST_CORE_CLOCK;
}

/* SysTick interrupts once a lap. It starts afresh with each call of the payload, so a shorter call is not disturbed. */
static volatile uint32_t laps;

void arch_count_lap(void); /* for reset.c */
void arch_count_lap(void) { laps++; }

void arch_start_laps(void) {
    if (SYST_RVR != LAP_MASK) return; /* the board's own, or unused */
    SYST_CVR = 0;
    laps = 0;
    SYST_CSR |= SYST_INTERRUPT;
}

uint32_t arch_stop_laps(void) {
    SYST_CSR &= ~SYST_INTERRUPT;
    return laps;
}

#if ARCH_IS_BASELINE
uint32_t arch_cycles(void) {
    for (;;) {
        uint32_t whole = laps, part = -SYST_CVR & LAP_MASK;
        if (laps == whole) return whole << LAP_BITS | part;
    }
}
#endif

uint32_t arch_check(void) { return 0; }

void arch_drain_stores(void) { arch_synchronize(); }
