/* Addresses and bits: stm32f746xx.h (cmsis_device_f7). Pins and their function: ST's STM32_open_pin_data. */
#define USART 0x40011000 /* USART1 */
#include "stm32.h"

#define GPIOA 0x40020000
#define GPIOB 0x40020400
#define RCC_AHB1ENR 0x40023830
#define RCC_APB2ENR 0x40023844

/* The core and its buses stay on the 16 MHz internal oscillator. */
void board_init(void) {
    arch_enable_caches();
    arch_enable_cycles();
    stm32_enable_clock(RCC_AHB1ENR, 0); /* GPIOAEN */
    stm32_enable_clock(RCC_AHB1ENR, 1); /* GPIOBEN */
    stm32_enable_clock(RCC_APB2ENR, 4); /* USART1EN */
    stm32_route_pin(GPIOA, 9, 7);       /* TX */
    stm32_route_pin(GPIOB, 7, 7);       /* RX */
    stm32_start_usart(BOARD_CLOCK_HZ);
}
