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
#define XPSR_THUMB (1u << 24)

/* What the core pushes on an exception. */
typedef struct {
    uint32_t r0, r1, r2, r3, r12, lr, pc, xpsr;
} exception_frame;

extern uint32_t stack_bottom[], stack_top[];
void arch_reset(void);
void arch_exception(void);

/* No interrupt is ever taken, so the table ends after NMI, HardFault, MemManage, BusFault and UsageFault. */
__attribute__((section(".start"), used)) static const struct {
    uint32_t *stack;
    void (*reset)(void), (*faults[5])(void);
} vectors = {stack_top, arch_reset, {arch_exception, arch_exception, arch_exception, arch_exception, arch_exception}};

__attribute__((used)) static void start(void) {
    VTOR = (uint32_t)&vectors;
    CPACR |= 0xFu << 20; /* full access to the FPU */
    FPCCR = 0;           /* no floating-point registers in exception frames */
    arch_synchronize();
    firmware_start();
}

/* Sets the stack itself, since a debugger that starts a program in RAM does not. */
__attribute__((naked)) void arch_reset(void) {
    __asm__ volatile("movw r0, #:lower16:stack_top\n"
                     "movt r0, #:upper16:stack_top\n"
                     "mov sp, r0\n"
                     "b start");
}

/* `pc` is 0 where the stack was too broken to hold it. */
__attribute__((used)) static void describe_fault(uint32_t pc, exception_frame *next) {
    uint32_t status = CFSR;
    next->r0 = status;
    next->r1 = pc;
    next->r2 = status & CFSR_BFAR_VALID ? BFAR : status & CFSR_MMFAR_VALID ? MMFAR : 0;
    next->pc = (uint32_t)firmware_fault & ~1u;
    next->xpsr = XPSR_THUMB;
    CFSR = status;
}

/* Returns into firmware_fault on a fresh stack. Staying in the handler would turn the next fault into a lock-up. */
__attribute__((naked)) void arch_exception(void) {
    __asm__ volatile("movw r1, #:lower16:stack_top\n"
                     "movt r1, #:upper16:stack_top\n"
                     "movw r2, #:lower16:stack_bottom\n"
                     "movt r2, #:upper16:stack_bottom\n"
                     "subs r1, #32\n"
                     "movs r0, #0\n"
                     "mov r3, sp\n"
                     "cmp r3, r2\n"
                     "blo 1f\n"
                     "cmp r3, r1\n"
                     "bhi 1f\n"
                     "ldr r0, [r3, #24]\n"
                     "1: mov sp, r1\n"
                     "bl describe_fault\n"
                     "mvn r0, #6\n" /* EXC_RETURN 0xFFFFFFF9: thread mode, main stack */
                     "bx r0");
}
