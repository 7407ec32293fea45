/* The steps to the top clock that the HPM6750 and HPM6360 share. Include hpmicro.h first.
 * Order and values: hpm_sdk, board_init_clock in each board's board.c, and drivers/src/hpm_pcfg_drv.c. */

#define SYSCTL_PRESET (SYSCTL + 0x2000)
#define PLLCTL 0xF4100000
#define CRYSTAL_RAMP_CYCLES 288000u

#define DCDC_MODE 0xF40C4010
#define DCDC_PROT 0xF40C4018
#define DCDC_ADVMODE 0xF40C4020
#define DCDC_ADVPARAM 0xF40C4024
#define DCDC_MISC 0xF40C4028
#define DCDC_READY (1u << 28)
#define DCDC_DISCONTINUOUS 1u /* in ADVMODE */
#define DCDC_OVERDRIVE_MV 1275u

static uint32_t hpmicro_core_hz;

uint32_t board_core_hz(void) { return hpmicro_core_hz; }

static inline void hpmicro_change(uint32_t address, uint32_t mask, uint32_t bits) {
    REGISTER(address) = (REGISTER(address) & ~mask) | bits;
}

/* Starts the PLLs and the buses at the vendor's usual rates, unless the boot ROM has. It overrides every clock node. */
static inline void hpmicro_apply_preset(uint32_t core_clock_register) {
    if (REGISTER(core_clock_register) & 0xFFF) return; /* the core has left the crystal */
    hpmicro_change(PLLCTL, 0xFFFFF, CRYSTAL_RAMP_CYCLES);
    hpmicro_change(SYSCTL_PRESET, 15, 2);
    bounded_wait(core_clock_register, CLOCK_BUSY, 0);
}

/* A PLL that nothing uses is switched off, and could not be seen to lock before the core depends on it. */
static inline void hpmicro_keep_on(uint32_t resource) { hpmicro_change(SYSCTL + 4 * resource, 3, 1); }

static inline bool hpmicro_raise_voltage(void) {
    uint32_t mode = REGISTER(DCDC_MODE) >> 16 & 7, least_duty = REGISTER(DCDC_ADVMODE) & DCDC_DISCONTINUOUS ? 0x7C : 0x6A;
    hpmicro_change(DCDC_MODE, 0xFFFF, mode << 12 | DCDC_OVERDRIVE_MV);
    hpmicro_change(DCDC_ADVPARAM, 0x7F00, least_duty << 8);
    return bounded_wait_set(DCDC_MODE, DCDC_READY);
}
