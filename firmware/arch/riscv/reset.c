/* Reset and traps on RV32, in machine mode. */
#include "board.h"
#include "start.h"

#define MSTATUS_INTERRUPTS 0x8
#define MSTATUS_FPU 0x6000 /* reads as zero on a core without one */

void arch_reset(void);
void arch_trap(void);

__attribute__((used)) static void start(void) {
    CSR_CLEAR(CSR_MSTATUS, MSTATUS_INTERRUPTS);
    CSR_WRITE(CSR_MTVEC, arch_trap);
    CSR_SET(CSR_MSTATUS, MSTATUS_FPU);
#ifdef __riscv_flen
    CSR_WRITE(0x003, 0); /* fcsr: round to nearest */
#endif
    firmware_start();
}

__attribute__((naked, section(".start"))) void arch_reset(void) { __asm__ volatile("la sp, stack_top\n tail start"); }

__attribute__((used)) static void describe_trap(void) {
    firmware_fault(CSR_READ(CSR_MCAUSE), CSR_READ(CSR_MEPC), CSR_READ(CSR_MTVAL));
}

__attribute__((naked, aligned(4))) void arch_trap(void) { __asm__ volatile("la sp, stack_top\n tail describe_trap"); }
