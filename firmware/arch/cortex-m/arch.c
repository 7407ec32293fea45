/* Caches and counters on Cortex-M. Registers and bits: core_cm7.h in Arm's CMSIS. */
#include "board.h"
#include "core.h"

#define CCR REGISTER(0xE000ED14)
#define CCSIDR REGISTER(0xE000ED80)
#define CSSELR REGISTER(0xE000ED84)
#define DEMCR REGISTER(0xE000EDFC)
#define ICIALLU REGISTER(0xE000EF50)
#define DCISW REGISTER(0xE000EF60)
#define DWT_CTRL REGISTER(0xE0001000)
#define DWT_LAR REGISTER(0xE0001FB0)

#define CCR_DATA_CACHE (1u << 16)
#define CCR_INSTRUCTION_CACHE (1u << 17)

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
    DEMCR |= 1u << 24;    /* TRCENA */
    DWT_LAR = 0xC5ACCE55; /* only the M7 has this lock */
    DWT_CTRL |= 1;        /* CYCCNTENA */
}

uint32_t arch_check(void) { return 0; }

void arch_drain_stores(void) { arch_synchronize(); }
