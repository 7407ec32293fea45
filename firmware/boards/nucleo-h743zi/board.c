/* Addresses and bits: stm32h743xx.h (cmsis_device_h7). Pins and their function: ST's STM32_open_pin_data.
 * The order of the clock's steps: stm32h7xx_hal_pwr_ex.c and system_stm32h7xx.c. */
#define USART 0x40004800 /* USART3 */
#include "stm32.h"
#include "stm32_clock.h"

#define AXI_SRAM_READ_ISSUING 0x51008108
#define FLASH_ACR 0x52002000
#define SYSCFG_PWRCR 0x5800042C
#define GPIOD 0x58020C00
#define RCC_CR 0x58024400
#define RCC_CFGR 0x58024410
#define RCC_D1CFGR 0x58024418
#define RCC_D2CFGR 0x5802441C
#define RCC_D3CFGR 0x58024420
#define RCC_PLLCKSELR 0x58024428
#define RCC_PLLCFGR 0x5802442C
#define RCC_PLL1DIVR 0x58024430
#define RCC_AHB4ENR 0x580244E0
#define RCC_APB1LENR 0x580244E8
#define RCC_APB4ENR 0x580244F4
#define PWR_CSR1 0x58024804
#define PWR_CR3 0x5802480C
#define PWR_D3CR 0x58024818
#define DBGMCU_IDCODE 0x5C001000

#define PWR_READY (1u << 13) /* ACTVOSRDY in CSR1, VOSRDY in D3CR */
#define CFGR_PLL1 3

#define RESET_HZ 64000000u
#define REVISION_Y_HZ 400000000u
#define REVISION_V_HZ 480000000u

_Static_assert(BOARD_CLOCK_HZ == REVISION_V_HZ, "board.c sets up no other clock_hz");

static bool raise_voltage(bool to_scale_0) {
    stm32_set_field(PWR_CR3, 0, 7, 2); /* the LDO supplies the core; this also locks the choice */
    if (!bounded_wait_set(PWR_CSR1, PWR_READY)) return false;
    REGISTER(PWR_D3CR) |= 3u << 14; /* scale 1 */
    if (!bounded_wait_set(PWR_D3CR, PWR_READY)) return false;
    if (!to_scale_0) return true;
    stm32_enable_clock(RCC_APB4ENR, 1); /* SYSCFGEN */
    REGISTER(SYSCFG_PWRCR) |= 1;        /* ODEN */
    (void)REGISTER(SYSCFG_PWRCR);       /* so that the flag below is not the old one */
    return bounded_wait_set(PWR_D3CR, PWR_READY);
}

/* Halved, AXI and AHB run at half the core's clock, and each APB at a quarter. */
static void halve_buses(bool halved) {
    REGISTER(RCC_D1CFGR) = halved ? 0x48 : 0;
    REGISTER(RCC_D2CFGR) = halved ? 0x440 : 0;
    REGISTER(RCC_D3CFGR) = halved ? 0x40 : 0;
}

/* Reset leaves 7 wait states, which suit every clock on the way. */
static bool reach_clock(uint32_t hz) {
    if (!raise_voltage(hz > REVISION_Y_HZ)) return false;
    stm32_set_field(RCC_PLLCKSELR, 0, 0x3FF, 10 << 4);                     /* the internal oscillator by 10: 6.4 MHz */
    stm32_set_field(RCC_PLLCFGR, 0, 15, 2 << 2);                           /* an input of 4 to 8 MHz, the wide VCO */
    stm32_set_field(RCC_PLL1DIVR, 0, 0xFFFF, (hz / 3200000 - 1) | 1 << 9); /* N, and P = 2 */
    if (!stm32_start_pll(RCC_CR)) return false;
    halve_buses(true);
    if (stm32_switch_clock(RCC_CFGR, 0, CFGR_PLL1, 3)) return true;
    halve_buses(false);
    return false;
}

void board_init(void) {
    bool is_revision_y = REGISTER(DBGMCU_IDCODE) >> 16 < 0x2000;
    /* First, since the stack is there: revision Y can corrupt reads of AXI SRAM if several are under way. */
    if (is_revision_y) REGISTER(AXI_SRAM_READ_ISSUING) = 1;
    arch_forbid_external_memory();
    arch_enable_caches();
    uint32_t top_hz = is_revision_y ? REVISION_Y_HZ : REVISION_V_HZ;
    bool fast = reach_clock(top_hz);
    core_hz = fast ? top_hz : RESET_HZ;
    stm32_set_field(FLASH_ACR, 4, 3, fast ? 2 : 1); /* WRHIGHFREQ */
    stm32_set_wait_states(FLASH_ACR, !fast ? 1 : is_revision_y ? 2 : 4);
    arch_enable_cycles();
    stm32_enable_clock(RCC_AHB4ENR, 3);   /* GPIODEN */
    stm32_enable_clock(RCC_APB1LENR, 18); /* USART3EN */
    stm32_route_pin(GPIOD, 8, 7);         /* TX */
    stm32_route_pin(GPIOD, 9, 7);         /* RX */
    stm32_start_usart(fast ? core_hz / 4 : core_hz);
}
