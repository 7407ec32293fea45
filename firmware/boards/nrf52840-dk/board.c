/* Addresses and values: nrf52840.h and nrf52840_bitfields.h (nrfx). Pins: Zephyr's boards/nordic/nrf52840dk. */
#include "bounded_wait.h"

#define CLOCK_HFCLKSTART REGISTER(0x40000000)
#define CLOCK_HFCLKSTARTED 0x40000100
#define NVMC_ICACHECNF REGISTER(0x4001E540)
#define P0_OUTSET REGISTER(0x50000508)
#define P0_OUTCLR REGISTER(0x5000050C)
#define P0_DIRSET REGISTER(0x50000518)
#define P0_PIN_CNF(pin) REGISTER(0x50000700 + 4 * (pin))
#define FICR_REVISION REGISTER(0x10000134)
#define UICR_APPROTECT REGISTER(0x10001208)
#define APPROTECT_DISABLE REGISTER(0x40000558)

#define UARTE(offset) REGISTER(0x40002000 + (offset))
#define UARTE_STARTRX UARTE(0x000)
#define UARTE_STARTTX UARTE(0x008)
#define UARTE_ENDRX UARTE(0x110)
#define UARTE_ENDTX UARTE(0x120)
#define UARTE_ENABLE UARTE(0x500)
#define UARTE_PSEL_TXD UARTE(0x50C)
#define UARTE_PSEL_RXD UARTE(0x514)
#define UARTE_BAUDRATE UARTE(0x524)
#define UARTE_RXD_PTR UARTE(0x534)
#define UARTE_RXD_MAXCNT UARTE(0x538)
#define UARTE_TXD_PTR UARTE(0x544)
#define UARTE_TXD_MAXCNT UARTE(0x548)

#define RTS_PIN 5
#define TX_PIN 6
#define RX_PIN 8

_Static_assert(BOARD_BAUD == 115200, "look up UARTE_BAUDRATE for this baud rate");

static volatile uint8_t transferred; /* the port moves bytes only to and from RAM */

void board_init(void) {
    /* Later revisions shut the debugger out unless the firmware lets it in (system_nrf52_approtect.h). */
    if (FICR_REVISION >= 5) APPROTECT_DISABLE = UICR_APPROTECT;
    CLOCK_HFCLKSTART = 1; /* the internal oscillator is too inexact for a serial port */
    bounded_wait_set(CLOCK_HFCLKSTARTED, 1); /* either way the core runs at 64 MHz */
    NVMC_ICACHECNF = 1;
    arch_enable_cycles();

    /* The J-Link decides from RTS at its first byte, perhaps under older firmware, whether to obey that pin. Low means
     * "ready", so it sends whichever it decided. */
    P0_OUTCLR = 1u << RTS_PIN;
    P0_OUTSET = 1u << TX_PIN;
    P0_DIRSET = 1u << TX_PIN | 1u << RTS_PIN;
    P0_PIN_CNF(RX_PIN) = 3u << 2; /* an input, pulled up */
    UARTE_PSEL_TXD = TX_PIN;
    UARTE_PSEL_RXD = RX_PIN;
    UARTE_BAUDRATE = 0x01D60000;
    UARTE_ENABLE = 8;
}

uint8_t board_read(void) {
    UARTE_RXD_PTR = (uint32_t)&transferred;
    UARTE_RXD_MAXCNT = 1;
    UARTE_ENDRX = 0;
    UARTE_STARTRX = 1;
    while (!UARTE_ENDRX) {}
    return transferred;
}

void board_write(uint8_t byte) {
    transferred = byte;
    UARTE_TXD_PTR = (uint32_t)&transferred;
    UARTE_TXD_MAXCNT = 1;
    UARTE_ENDTX = 0;
    UARTE_STARTTX = 1;
    while (!UARTE_ENDTX) {}
}

uint32_t board_ticks(void) { return arch_cycles(); }
