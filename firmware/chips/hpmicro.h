/* An HPMicro D45 with its console on UART0, pins PY06 and PY07.
 * Addresses and bits, the same for HPM6750 and HPM6360: hpm_sdk, hpm_{csr,ioc,sysctl,uart}_regs.h and hpm_soc_ip.h. */
#include "bounded_wait.h"

#define CRYSTAL_HZ 24000000u

#define CSR_MCACHE_CTL 0x7CA
#define MCACHE_CTL_CACHES_AND_PREFETCH 0x603
#define CSR_MMISC_CTL 0x7D0
#define MMISC_CTL_VECTORED_TRAPS 2 /* VEC_PLIC */
#define MMISC_CTL_STANDARD_ONLY 4  /* RVCOMPM */

#define SYSCTL 0xF4000000
#define SYSCTL_GROUP0_SET(word) REGISTER(SYSCTL + 0x804 + 16 * (word))
#define SYSCTL_CPU0_GROUPS_SET REGISTER(SYSCTL + 0x904)
#define FIRST_GROUPED_RESOURCE 256
#define CLOCK_BUSY (3u << 30)

#define IOC_FUNC_CTL(pad) REGISTER(0xF4040000 + 8 * (pad))
#define PIOC_FUNC_CTL(pad) REGISTER(0xF40D8000 + 8 * (pad))
#define PAD_PY06 454
#define PAD_PY07 455

#define UART(offset) REGISTER(0xF0040000 + (offset))
#define UART_OSCR UART(0x14)
#define UART_DATA UART(0x20)
#define UART_DLL UART(0x20)
#define UART_IER UART(0x24)
#define UART_DLM UART(0x24)
#define UART_FCR UART(0x28)
#define UART_LCR UART(0x2C)
#define UART_LSR UART(0x34)
#define LCR_8N1 0x03
#define LCR_DIVISOR_ACCESS 0x80
#define FCR_ENABLE_AND_CLEAR 0x07
#define LSR_RECEIVED 0x01
#define LSR_ROOM 0x20
#define OVERSAMPLING 16

/* Firmware that ran before a load into RAM may have left any of this changed. */
static inline void hpmicro_start_core(void) {
    CSR_CLEAR(CSR_MMISC_CTL, MMISC_CTL_VECTORED_TRAPS | MMISC_CTL_STANDARD_ONLY);
    CSR_SET(CSR_MCACHE_CTL, MCACHE_CTL_CACHES_AND_PREFETCH);
    arch_enable_cycles();
}

static inline bool hpmicro_enable(uint32_t resource) {
    uint32_t bit = resource - FIRST_GROUPED_RESOURCE;
    SYSCTL_GROUP0_SET(bit / 32) = 1u << bit % 32;
    SYSCTL_CPU0_GROUPS_SET = 1;
    return bounded_wait(SYSCTL + 4 * resource, CLOCK_BUSY, 0);
}

/* `setting` is the source << 8, and the divisor less one. Source 0 is the crystal. */
static inline bool hpmicro_set_clock(uint32_t clock_register, uint32_t setting) {
    REGISTER(clock_register) = setting;
    return bounded_wait(clock_register, CLOCK_BUSY, 0);
}

static inline void hpmicro_start_uart(uint32_t resource, uint32_t clock_register) {
    /* Pins first, or the receiver takes their change of level for a byte. */
    IOC_FUNC_CTL(PAD_PY06) = IOC_FUNC_CTL(PAD_PY07) = 2;   /* UART0 */
    PIOC_FUNC_CTL(PAD_PY06) = PIOC_FUNC_CTL(PAD_PY07) = 3; /* handed from the power domain to IOC */
    hpmicro_set_clock(clock_register, 0);
    hpmicro_enable(resource);

    uint32_t divisor = (CRYSTAL_HZ / OVERSAMPLING + BOARD_BAUD / 2) / BOARD_BAUD;
    UART_LCR = LCR_DIVISOR_ACCESS;
    UART_OSCR = OVERSAMPLING;
    UART_DLL = divisor & 0xFF;
    UART_DLM = divisor >> 8;
    UART_LCR = LCR_8N1;
    UART_IER = 0;
    UART_FCR = FCR_ENABLE_AND_CLEAR;
}

uint8_t board_read(void) {
    while (!(UART_LSR & LSR_RECEIVED)) {}
    return (uint8_t)UART_DATA;
}

void board_write(uint8_t byte) {
    while (!(UART_LSR & LSR_ROOM)) {}
    UART_DATA = byte;
}

uint32_t board_ticks(void) { return arch_cycles(); }
