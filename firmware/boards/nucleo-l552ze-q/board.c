/* With TrustZone off, as the board is sold. Addresses and bits: stm32l552xx.h (cmsis_device_l5). The clock's steps:
 * stm32l5xx_ll_utils.c. Pins: Zephyr's boards/st/nucleo_l552ze_q. */
#define USART 0x40008000 /* LPUART1 */
#define USART_IS_LOW_POWER
#include "stm32.h"
#include "stm32_clock.h"

#define PWR_CR1 0x40007000
#define PWR_CR2 0x40007004
#define PWR_SR2 0x40007014
#define RCC_CR 0x40021000
#define RCC_CFGR 0x40021008
#define RCC_PLLCFGR 0x4002100C
#define RCC_AHB2ENR 0x4002104C
#define RCC_APB1ENR1 0x40021058
#define RCC_APB1ENR2 0x4002105C
#define FLASH_ACR 0x40022000
#define ICACHE_CR 0x40030400
#define GPIOG 0x42021800

#define PWR_VOLTAGE_CHANGING (1u << 10)
#define CFGR_AHB_BY_2 0x80u
#define CFGR_PLL 3

#define RESET_HZ 4000000u

_Static_assert(BOARD_CLOCK_HZ == 110000000, "board.c sets up no other clock_hz");

/* The core must spend a microsecond at half speed, or the step in current pulls the voltage down. */
static bool reach_top_clock(void) {
    stm32_set_field(PWR_CR1, 9, 3, 0);             /* range 0 */
    REGISTER(RCC_PLLCFGR) = 1 | 55 << 8 | 1 << 24; /* the 4 MHz oscillator times 55, to output R, which halves it */
    if (!(bounded_wait(PWR_SR2, PWR_VOLTAGE_CHANGING, 0) && stm32_start_pll(RCC_CR) &&
          stm32_set_wait_states(FLASH_ACR, 5) && stm32_switch_clock(RCC_CFGR, CFGR_AHB_BY_2, CFGR_PLL, 2))) {
        return false;
    }
    for (int cycle = 0; cycle < 55; cycle++) (void)REGISTER(RCC_CFGR);
    REGISTER(RCC_CFGR) &= ~CFGR_AHB_BY_2;
    return true;
}

void board_init(void) {
    stm32_enable_clock(RCC_APB1ENR1, 28); /* PWREN */
    core_hz = reach_top_clock() ? BOARD_CLOCK_HZ : RESET_HZ;
    REGISTER(ICACHE_CR) |= 1;
    arch_enable_cycles();
    REGISTER(PWR_CR2) |= 1u << 9;        /* IOSV: port G has a supply of its own */
    stm32_enable_clock(RCC_AHB2ENR, 6);  /* GPIOGEN */
    stm32_enable_clock(RCC_APB1ENR2, 0); /* LPUART1EN */
    stm32_route_pin(GPIOG, 7, 8);        /* TX */
    stm32_route_pin(GPIOG, 8, 8);        /* RX */
    stm32_start_usart(core_hz);
}
