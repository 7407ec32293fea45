/* An HPM6750 at 816 MHz if that is the board's clock_hz, and otherwise on its crystal at the voltage of reset.
 * Resource numbers and clock nodes: hpm_sdk, soc/HPM6700/ip/hpm_{sysctl,pllctl}_regs.h. */
#include "hpmicro.h"
#include "hpmicro_clock.h"

#define RESOURCE_PLL0 33
#define RESOURCE_LMM1 263
#define RESOURCE_UART0 290
#define CLOCK_CPU0 (SYSCTL + 0x1800)
#define CLOCK_AHB (SYSCTL + 0x1800 + 4 * 7)
#define CLOCK_UART0 (SYSCTL + 0x1800 + 4 * 19)
#define CLOCK_FROM_PLL0 0x100
#define CLOCK_200_MHZ 0x301 /* half of PLL1's second output */

#define PLL0_CFG0 (PLLCTL + 0x80)
#define PLL0_CFG1 (PLLCTL + 0x84)
#define PLL0_CFG2 (PLLCTL + 0x88)
#define PLL0_STATUS (PLLCTL + 0xA0)
#define CFG0_INTEGER (1u << 3)
#define CFG1_POWER_DOWN (1u << 25)
#define CFG1_OUTPUT_ON (1u << 26)
#define CFG1_AUTOMATIC (1u << 31)
#define STATUS_LOCKED 2u
#define PLL0_LARGEST_FEEDBACK 2400

#define HPM6750_TOP_HZ 816000000u

/* The vendor's settings for its own boards: pcfg_dcdc_switch_to_dcm_mode. */
static inline void hpm6750_make_converter_discontinuous(void) {
    REGISTER(DCDC_MODE) |= 0x77000;
    hpmicro_change(DCDC_ADVMODE, 0x073F0067, 0x04120067);
    hpmicro_change(DCDC_PROT, 0x90, 0x80);
    REGISTER(DCDC_MISC) = 0x100000;
}

static inline bool hpm6750_lock_pll(void) {
    uint32_t setting = REGISTER(PLL0_CFG0), divisors = (setting >> 24 & 63) * (setting >> 20 & 7);
    uint32_t feedback = HPM6750_TOP_HZ / CRYSTAL_HZ * divisors;
    if (feedback > PLL0_LARGEST_FEEDBACK) return false;
    hpmicro_keep_on(RESOURCE_PLL0);
    if (!(setting & CFG0_INTEGER)) { /* the mode may change only while the PLL is off */
        hpmicro_change(PLL0_CFG1, CFG1_AUTOMATIC | CFG1_OUTPUT_ON, CFG1_POWER_DOWN);
        REGISTER(PLL0_CFG0) = setting | CFG0_INTEGER;
    }
    hpmicro_change(PLL0_CFG2, 0xFFF, feedback);
    REGISTER(PLL0_CFG1) &= ~CFG1_POWER_DOWN;
    REGISTER(PLL0_CFG1) |= CFG1_AUTOMATIC;
    return bounded_wait_set(PLL0_STATUS, STATUS_LOCKED);
}

/* The core waits on the crystal while its PLL changes. */
static inline bool hpm6750_reach_top_clock(void) {
    static const uint16_t buses_and_memories[] = {256, 257, 258, 259, 262, 266, 267, 268};
    hpmicro_apply_preset(CLOCK_CPU0);
    for (unsigned i = 0; i < sizeof buses_and_memories / sizeof(uint16_t); i++) hpmicro_enable(buses_and_memories[i]);
    if (!hpmicro_set_clock(CLOCK_CPU0, 0)) return false;
    hpm6750_make_converter_discontinuous();
    return hpmicro_raise_voltage() && hpm6750_lock_pll() && hpmicro_set_clock(CLOCK_AHB, CLOCK_200_MHZ) &&
           hpmicro_set_clock(CLOCK_CPU0, CLOCK_FROM_PLL0);
}

void board_init(void) {
    hpmicro_enable(RESOURCE_LMM1); /* as the SDK's start-up code does */
    hpmicro_start_core();
    bool fast = BOARD_CLOCK_HZ == HPM6750_TOP_HZ && hpm6750_reach_top_clock();
    if (!fast) hpmicro_set_clock(CLOCK_CPU0, 0);
    hpmicro_core_hz = fast ? HPM6750_TOP_HZ : CRYSTAL_HZ;
    hpmicro_start_uart(RESOURCE_UART0, CLOCK_UART0);
}
