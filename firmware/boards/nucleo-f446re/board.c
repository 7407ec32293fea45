/* Addresses and bits: stm32f446xx.h (cmsis_device_f4). Pins and their function: ST's STM32_open_pin_data. */
#define USART 0x40004400 /* USART2 */
#define USART_HAS_SR
#include "stm32.h"
#include "stm32_overdrive.h"

#define GPIOA 0x40020000

void board_init(void) {
    REGISTER(FLASH_ACR) |= 7u << 8; /* PRFTEN, ICEN, DCEN */
    bool fast = stm32_reach_top_clock();
    core_hz = fast ? BOARD_CLOCK_HZ : RESET_HZ;
    arch_enable_cycles();
    stm32_enable_clock(RCC_AHB1ENR, 0);  /* GPIOAEN */
    stm32_enable_clock(RCC_APB1ENR, 17); /* USART2EN */
    stm32_route_pin(GPIOA, 2, 7);        /* TX */
    stm32_route_pin(GPIOA, 3, 7);        /* RX */
    stm32_start_usart(fast ? core_hz / 4 : core_hz);
}
