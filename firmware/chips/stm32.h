/* Pins and the serial port of an STM32. Offsets and bits: GPIO_TypeDef and USART_TypeDef in ST's device headers.
 * Define USART as the port's address first, and USART_HAS_SR for the older kind of port that an F4 has, or
 * USART_IS_LOW_POWER for an LPUART. */
#include "board.h"

#define USART_RECEIVED (1u << 5) /* RXNE */
#define USART_ROOM (1u << 7)     /* TXE */
#define USART_RE_TE (3u << 2)

#ifdef USART_HAS_SR
#define USART_STATUS REGISTER(USART + 0x00)
#define USART_RDR REGISTER(USART + 0x04) /* reading it after the status also clears an overrun */
#define USART_TDR USART_RDR
#define USART_BRR REGISTER(USART + 0x08)
#define USART_CR1 REGISTER(USART + 0x0C)
#define USART_UE (1u << 13)
#else
#define USART_CR1 REGISTER(USART + 0x00)
#define USART_CR3 REGISTER(USART + 0x08)
#define USART_BRR REGISTER(USART + 0x0C)
#define USART_STATUS REGISTER(USART + 0x1C)
#define USART_RDR REGISTER(USART + 0x24)
#define USART_TDR REGISTER(USART + 0x28)
#define USART_UE 1u
#define USART_OVRDIS (1u << 12)
#endif

/* Reading the register back gives the peripheral the cycles that it needs to wake. */
static inline void stm32_enable_clock(uint32_t enable_register, int bit) {
    REGISTER(enable_register) |= 1u << bit;
    (void)REGISTER(enable_register);
}

static inline void stm32_set_field(uint32_t address, int shift, uint32_t mask, uint32_t value) {
    REGISTER(address) = (REGISTER(address) & ~(mask << shift)) | value << shift;
}

static inline void stm32_route_pin(uint32_t gpio, int pin, uint32_t alternate_function) {
    stm32_set_field(gpio + 0x20 + (uint32_t)pin / 8 * 4, pin % 8 * 4, 15, alternate_function); /* AFR */
    stm32_set_field(gpio + 0x0C, pin * 2, 3, 1);                                               /* PUPDR: pull up */
    stm32_set_field(gpio + 0x00, pin * 2, 3, 2);                                               /* MODER: alternate */
}

static inline void stm32_start_usart(uint32_t bus_hz) {
    USART_CR1 = 0;
#ifndef USART_HAS_SR
    USART_CR3 = USART_OVRDIS; /* or an overrun would stop the receiver */
#endif
#ifdef USART_IS_LOW_POWER
    USART_BRR = bus_hz / BOARD_BAUD * 256 + bus_hz % BOARD_BAUD * 256 / BOARD_BAUD;
#else
    USART_BRR = (bus_hz + BOARD_BAUD / 2) / BOARD_BAUD;
#endif
    USART_CR1 = USART_UE | USART_RE_TE;
}

uint8_t board_read(void) {
    while (!(USART_STATUS & USART_RECEIVED)) {}
    return (uint8_t)USART_RDR;
}

void board_write(uint8_t byte) {
    while (!(USART_STATUS & USART_ROOM)) {}
    USART_TDR = byte;
}

uint32_t board_ticks(void) { return arch_cycles(); }
