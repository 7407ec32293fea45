/* Addresses and bits: stm32g071xx.h (cmsis_device_g0). The clock's limits: stm32g0xx_ll_utils.c.
 * Pins: Zephyr's boards/st/nucleo_g071rb. */
#define USART 0x40004400 /* USART2 */
#include "stm32.h"
#include "stm32_clock.h"

#define RCC_CR 0x40021000
#define RCC_CFGR 0x40021008
#define RCC_PLLCFGR 0x4002100C
#define RCC_IOPENR 0x40021034
#define RCC_APBENR1 0x4002103C
#define FLASH_ACR 0x40022000
#define GPIOA 0x50000000

#define CFGR_PLL 2

#define RESET_HZ 16000000u

_Static_assert(BOARD_CLOCK_HZ == 64000000, "board.c sets up no other clock_hz");

/* The voltage is already at its highest after reset. */
static bool reach_top_clock(void) {
    /* The internal oscillator by 2 and times 16, to output R, which halves it. */
    REGISTER(RCC_PLLCFGR) = 2 | 1 << 4 | 16 << 8 | 1 << 28 | 1 << 29;
    return stm32_start_pll(RCC_CR) && stm32_set_wait_states(FLASH_ACR, 2) && stm32_switch_clock(RCC_CFGR, 0, CFGR_PLL, 3);
}

void board_init(void) {
    REGISTER(FLASH_ACR) |= 3u << 8; /* PRFTEN, ICEN. Clearing its other bits would shut the debugger out. */
    core_hz = reach_top_clock() ? BOARD_CLOCK_HZ : RESET_HZ;
    arch_enable_cycles();
    stm32_enable_clock(RCC_IOPENR, 0);   /* GPIOAEN */
    stm32_enable_clock(RCC_APBENR1, 17); /* USART2EN */
    stm32_route_pin(GPIOA, 2, 1);        /* TX */
    stm32_route_pin(GPIOA, 3, 1);        /* RX */
    stm32_start_usart(core_hz);
}
