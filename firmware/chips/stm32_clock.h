/* The steps to a faster clock that STM32 families share. Each says whether it worked. Include stm32.h first. */
#include "bounded_wait.h"

#define RCC_CR_PLLON (1u << 24)
#define RCC_CR_PLLRDY (1u << 25)

static uint32_t core_hz;

uint32_t board_core_hz(void) { return core_hz; }

static inline bool stm32_start_pll(uint32_t rcc_cr) {
    REGISTER(rcc_cr) |= RCC_CR_PLLON;
    return bounded_wait_set(rcc_cr, RCC_CR_PLLRDY);
}

/* The flash has taken the new count only once it reads back. */
static inline bool stm32_set_wait_states(uint32_t flash_acr, uint32_t count) {
    stm32_set_field(flash_acr, 0, 7, count);
    return bounded_wait(flash_acr, 7, count);
}

/* CFGR starts with the source that is asked for, then the one in use, each of `source_bits` bits. A switch that does
 * not happen is taken back with its divisors, or it might happen later. */
static inline bool stm32_switch_clock(uint32_t rcc_cfgr, uint32_t divisors, uint32_t source, int source_bits) {
    uint32_t before = REGISTER(rcc_cfgr), mask = (1u << source_bits) - 1;
    REGISTER(rcc_cfgr) |= divisors;
    stm32_set_field(rcc_cfgr, 0, mask, source);
    if (bounded_wait(rcc_cfgr, mask << source_bits, source << source_bits)) return true;
    REGISTER(rcc_cfgr) = before;
    return false;
}
