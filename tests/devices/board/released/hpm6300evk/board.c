/* Resource numbers and clock nodes: hpm_sdk, soc/HPM6300/ip/hpm_sysctl_regs.h. */
#include "hpmicro.h"

#define RESOURCE_UART0 281
#define CLOCK_CPU0 (SYSCTL + 0x1800)
#define CLOCK_UART0 (SYSCTL + 0x1804 + 4 * 8)
#define CLOCK_BUS_DIVISORS 0xFF0000

/* The core and its buses run from the crystal, which needs neither a PLL nor a higher voltage. */
void board_init(void) {
    hpmicro_start_core();
    /* As in the SDK's sysctl_config_cpu0_domain_clock, the core's divisor changes with each write, and the buses are
     * sped up only once their source is slow. */
    uint32_t before = REGISTER(CLOCK_CPU0);
    hpmicro_set_clock(CLOCK_CPU0, (before & CLOCK_BUS_DIVISORS) | ((before & 0xFF) == 1 ? 2 : 1));
    hpmicro_set_clock(CLOCK_CPU0, 0);
    hpmicro_start_uart(RESOURCE_UART0, CLOCK_UART0);
}
