/* UART0 of Arm's MPS2 and MPS3 images: the APB UART of the Cortex-M System Design Kit.
 * Define MPS_UART and MPS_UART_INTERRUPT first if they are not those of the AN386 and AN500. */
#include "board.h"

#ifndef MPS_UART
#define MPS_UART 0x40004000
#define MPS_UART_INTERRUPT 0
#endif

#define UART_DATA REGISTER(MPS_UART + 0x00)
#define UART_STATE REGISTER(MPS_UART + 0x04)
#define UART_CTRL REGISTER(MPS_UART + 0x08)
#define UART_INTCLEAR REGISTER(MPS_UART + 0x0C)
#define UART_BAUDDIV REGISTER(MPS_UART + 0x10)
#define UART_TX 1u
#define UART_RX 2u
#define UART_RX_INTERRUPT_ENABLE 8u
#define NVIC_ISER REGISTER(0xE000E100 + MPS_UART_INTERRUPT / 32 * 4)
#define NVIC_ICPR REGISTER(0xE000E280 + MPS_UART_INTERRUPT / 32 * 4)

void board_init(void) {
    UART_BAUDDIV = BOARD_CLOCK_HZ / BOARD_BAUD;
    UART_CTRL = UART_TX | UART_RX | UART_RX_INTERRUPT_ENABLE;
    __asm__ volatile("cpsid i");
    NVIC_ISER = 1u << MPS_UART_INTERRUPT % 32;
    (void)UART_DATA; /* QEMU notices that the receiver is on only at a read */
}

/* Sleeps, so that QEMU does not keep a host core busy. The interrupt is masked: it wakes the core but is not taken. */
uint8_t board_read(void) {
    while (!(UART_STATE & UART_RX)) {
        __asm__ volatile("wfi");
        UART_INTCLEAR = UART_RX;
        NVIC_ICPR = 1u << MPS_UART_INTERRUPT % 32;
    }
    return (uint8_t)UART_DATA;
}

void board_write(uint8_t byte) {
    while (UART_STATE & UART_TX) {}
    UART_DATA = byte;
}

uint32_t board_ticks(void) { return 0; /* QEMU does not count cycles */ }
