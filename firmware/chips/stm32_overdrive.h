/* The clock of an STM32F4 or F7 that has overdrive: BOARD_CLOCK_HZ, from the internal oscillator.
 * Order and limits: stm32f4xx_hal_pwr_ex.c and stm32f4xx_hal_rcc.c, and the F7's. Include stm32.h first. */
#include "stm32_clock.h"

#define RCC_CR 0x40023800
#define RCC_PLLCFGR 0x40023804
#define RCC_CFGR 0x40023808
#define RCC_AHB1ENR 0x40023830
#define RCC_APB1ENR 0x40023840
#define RCC_APB2ENR 0x40023844
#define FLASH_ACR 0x40023C00
#define PWR_CR 0x40007000
#define PWR_CSR 0x40007004

#define PWR_SCALE_1 (3u << 14)
#define PWR_SCALE_READY (1u << 14)
#define PWR_OVERDRIVE (1u << 16)        /* in both registers: asked for, and ready */
#define PWR_OVERDRIVE_SWITCH (1u << 17) /* likewise */
#define CFGR_APB1_BY_4_APB2_BY_2 0x9400u
#define CFGR_PLL 2

#define RESET_HZ 16000000u
#define HZ_PER_WAIT_STATE 30000000u /* at 3.3 V */

_Static_assert(BOARD_CLOCK_HZ % 1000000 == 0 && BOARD_CLOCK_HZ >= 50000000 && BOARD_CLOCK_HZ <= 216000000,
               "clock_hz must be whole MHz, from 50 up to the chip's limit");

static inline bool stm32_enable_power(uint32_t bit) {
    REGISTER(PWR_CR) |= bit;
    return bounded_wait_set(PWR_CSR, bit);
}

/* Call it while other peripherals' clocks are off. If it fails, the core and both APBs are at RESET_HZ. */
static inline bool stm32_reach_top_clock(void) {
    stm32_enable_clock(RCC_APB1ENR, 28); /* PWREN */
    REGISTER(PWR_CR) |= PWR_SCALE_1;
    /* M = 8 gives 2 MHz, N multiplies that, and P = 2. Q = 9 feeds nothing here, but must be valid. */
    stm32_set_field(RCC_PLLCFGR, 0, 0x0FFFFFFF, 8u | BOARD_CLOCK_HZ / 1000000 << 6 | 9u << 24);
    return stm32_start_pll(RCC_CR) && stm32_enable_power(PWR_OVERDRIVE) && stm32_enable_power(PWR_OVERDRIVE_SWITCH) &&
           bounded_wait_set(PWR_CSR, PWR_SCALE_READY) &&
           stm32_set_wait_states(FLASH_ACR, (BOARD_CLOCK_HZ - 1) / HZ_PER_WAIT_STATE) &&
           stm32_switch_clock(RCC_CFGR, CFGR_APB1_BY_4_APB2_BY_2, CFGR_PLL, 2);
}
