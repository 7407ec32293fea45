/* Reset and faults on Cortex-M. Registers and bits: core_cm7.h in Arm's CMSIS. */
#include "board.h"
#include "start.h"

#define VTOR REGISTER(0xE000ED08)
#define CFSR REGISTER(0xE000ED28)
#define MMFAR REGISTER(0xE000ED34)
#define BFAR REGISTER(0xE000ED38)
#define CPACR REGISTER(0xE000ED88)
#define FPCCR REGISTER(0xE000EF34)

#define CFSR_MMFAR_VALID (1u << 7)
#define CFSR_BFAR_VALID (1u << 15)
/* Round to nearest and keep subnormals. The one bit set is Helium's "no tail predication", which others ignore. */
#define FPSCR_STANDARD (4u << 16)
#define XPSR_THUMB (1u << 24)

/* What the core pushes on an exception. */
typedef struct {
    uint32_t r0, r1, r2, r3, r12, lr, pc, xpsr;
} exception_frame;

extern uint32_t stack_bottom[], stack_top[];
void arch_reset(void);
void arch_exception(void);
void arch_count_lap(void);

/* No peripheral's interrupt is ever taken, so the table ends with SysTick. */
__attribute__((section(".start"), used)) static const struct {
    uint32_t *stack;
    void (*reset)(void), (*faults[5])(void), (*unused[8])(void), (*systick)(void);
} vectors = {
    .stack = stack_top,
    .reset = arch_reset,
    .faults = {arch_exception, arch_exception, arch_exception, arch_exception, arch_exception},
    .systick = arch_count_lap,
};

__attribute__((used)) static void start(void) {
    VTOR = (uint32_t)&vectors;
#if !ARCH_IS_BASELINE
    CPACR |= 0xFu << 20; /* full access to the FPU */
    FPCCR = 0;           /* no floating-point registers in exception frames; nor does the core then set FPSCR */
#endif
    arch_synchronize();
#if defined(__ARM_FP) || defined(__ARM_FEATURE_MVE)
    __asm__ volatile("vmsr fpscr, %0" ::"r"(FPSCR_STANDARD) : "memory");
#endif
    firmware_start();
}

/* The assembly keeps to ARMv6-M, which every Cortex-M runs. */

/* Sets the stack itself, since a debugger that starts a program in RAM does not. */
__attribute__((naked)) void arch_reset(void) {
    __asm__ volatile("ldr r0, =stack_top\n"
                     "mov sp, r0\n"
                     "bl start\n"
                     ".ltorg");
}

/* `pc` is 0 where the stack was too broken to hold it. */
__attribute__((used)) static void describe_fault(uint32_t pc, exception_frame *next) {
    uint32_t status = ARCH_IS_BASELINE ? 0 : CFSR;
    next->r0 = status;
    next->r1 = pc;
    next->r2 = status & CFSR_BFAR_VALID ? BFAR : status & CFSR_MMFAR_VALID ? MMFAR : 0;
    next->pc = (uint32_t)firmware_fault & ~1u;
    next->xpsr = XPSR_THUMB;
    if (status) CFSR = status;
}

/* Returns into firmware_fault on a fresh stack. Staying in the handler would turn the next fault into a lock-up. */
__attribute__((naked)) void arch_exception(void) {
    __asm__ volatile(".syntax unified\n"
                     "ldr r1, =stack_top - 32\n"
                     "ldr r2, =stack_bottom\n"
                     "movs r0, #0\n"
                     "mov r3, sp\n"
                     "cmp r3, r2\n"
                     "blo 1f\n"
                     "cmp r3, r1\n"
                     "bhi 1f\n"
                     "ldr r0, [r3, #24]\n"
                     "1: mov sp, r1\n"
                     "mov r4, lr\n" /* EXC_RETURN, which on ARMv8-M depends on the security state */
                     "bl describe_fault\n"
                     "bx r4\n"
                     ".ltorg");
}
