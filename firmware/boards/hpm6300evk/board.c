/* Resource numbers and clock nodes: hpm_sdk, soc/HPM6300/ip/hpm_{sysctl,pllctlv2}_regs.h. */
#include "hpmicro.h"
#include "hpmicro_clock.h"

#define RESOURCE_PLL1 37
#define RESOURCE_PLL1_OUTPUT0 38
#define RESOURCE_UART0 281
#define CLOCK_CPU0 (SYSCTL + 0x1800)
#define CLOCK_UART0 (SYSCTL + 0x1804 + 4 * 8)
#define CLOCK_BUS_DIVISORS 0xFF0000
#define CLOCK_FROM_PLL1_BUSES_BY_4 0x330400

#define PLL1_MULTIPLE (PLLCTL + 0x100)
#define PLL1_FRACTION (PLLCTL + 0x104)
#define PLL1_DIVISOR(output) (PLLCTL + 0x140 + 4 * (output)) /* in fifths above 1 */
#define PLL_BUSY (1u << 31)
#define PLL_RUNNING (1u << 29)

#define TOP_HZ 648000000u

_Static_assert(BOARD_CLOCK_HZ == TOP_HZ, "board.c sets up no other clock_hz");

/* As in the SDK's sysctl_config_cpu0_domain_clock, the core's divisor changes with each write, and the buses are sped
 * up only once their source is slow. */
static bool use_crystal(void) {
    uint32_t before = REGISTER(CLOCK_CPU0);
    hpmicro_set_clock(CLOCK_CPU0, (before & CLOCK_BUS_DIVISORS) | ((before & 0xFF) == 1 ? 2 : 1));
    return hpmicro_set_clock(CLOCK_CPU0, 0);
}

static bool settles(uint32_t address) { return bounded_wait(address, PLL_BUSY | PLL_RUNNING, PLL_RUNNING); }

static bool lock_pll(void) {
    hpmicro_keep_on(RESOURCE_PLL1);
    hpmicro_keep_on(RESOURCE_PLL1_OUTPUT0);
    REGISTER(PLL1_FRACTION) = 0;
    REGISTER(PLL1_MULTIPLE) = TOP_HZ / CRYSTAL_HZ;
    bool locked = settles(PLL1_MULTIPLE);
    hpmicro_change(PLL1_DIVISOR(0), 63, 0);
    hpmicro_change(PLL1_DIVISOR(1), 63, 5); /* or whatever runs from it would be sped up too */
    return locked && settles(PLL1_DIVISOR(0));
}

/* The core waits on the crystal while its PLL changes. */
static bool reach_top_clock(void) {
    static const uint16_t buses_and_memories[] = {256, 257, 258, 261, 262, 264};
    hpmicro_apply_preset(CLOCK_CPU0);
    for (unsigned i = 0; i < sizeof buses_and_memories / sizeof(uint16_t); i++) hpmicro_enable(buses_and_memories[i]);
    return use_crystal() && hpmicro_raise_voltage() && lock_pll() &&
           hpmicro_set_clock(CLOCK_CPU0, CLOCK_FROM_PLL1_BUSES_BY_4 | 1) &&
           hpmicro_set_clock(CLOCK_CPU0, CLOCK_FROM_PLL1_BUSES_BY_4);
}

void board_init(void) {
    hpmicro_start_core();
    bool fast = reach_top_clock();
    if (!fast) use_crystal();
    hpmicro_core_hz = fast ? TOP_HZ : CRYSTAL_HZ;
    hpmicro_start_uart(RESOURCE_UART0, CLOCK_UART0);
}
