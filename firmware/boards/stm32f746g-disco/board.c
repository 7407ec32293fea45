/* Addresses and bits: stm32f746xx.h (cmsis_device_f7). Pins and their function: ST's STM32_open_pin_data. */
#define USART 0x40011000 /* USART1 */
#include "stm32.h"
#include "stm32_overdrive.h"

#define GPIOA 0x40020000
#define GPIOB 0x40020400

void board_init(void) {
    arch_forbid_external_memory();
    arch_enable_caches();
    REGISTER(FLASH_ACR) |= 3u << 8; /* PRFTEN, ARTEN */
    bool fast = stm32_reach_top_clock();
    core_hz = fast ? BOARD_CLOCK_HZ : RESET_HZ;
    arch_enable_cycles();
    stm32_enable_clock(RCC_AHB1ENR, 0); /* GPIOAEN */
    stm32_enable_clock(RCC_AHB1ENR, 1); /* GPIOBEN */
    stm32_enable_clock(RCC_APB2ENR, 4); /* USART1EN */
    stm32_route_pin(GPIOA, 9, 7);       /* TX */
    stm32_route_pin(GPIOB, 7, 7);       /* RX */
    stm32_start_usart(fast ? core_hz / 2 : core_hz);
}
