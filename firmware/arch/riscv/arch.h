/* What a RISC-V board may call. */
#ifndef TINYQ_ARCH_H
#define TINYQ_ARCH_H

#include <stdint.h>

/* Spelled with .insn: newer assemblers know the mnemonics only if -march names Zicsr, which older ones reject. */
#define CSR_FIELD(csr) (((csr) ^ 0x800) - 0x800)
#define CSR_READ(csr)                                                                        \
    __extension__({                                                                          \
        uint32_t value;                                                                      \
        __asm__ volatile(".insn i 0x73, 2, %0, x0, %1" : "=r"(value) : "i"(CSR_FIELD(csr))); \
        value;                                                                               \
    })
#define CSR_CHANGE(how, csr, bits) \
    __asm__ volatile(".insn i 0x73, " #how ", x0, %0, %1" ::"r"((uint32_t)(bits)), "i"(CSR_FIELD(csr)) : "memory")
#define CSR_WRITE(csr, value) CSR_CHANGE(1, csr, value)
#define CSR_SET(csr, bits) CSR_CHANGE(2, csr, bits)
#define CSR_CLEAR(csr, bits) CSR_CHANGE(3, csr, bits)

/* Standard machine-mode registers. */
#define CSR_MSTATUS 0x300
#define CSR_MIE 0x304
#define CSR_MTVEC 0x305
#define CSR_MCOUNTINHIBIT 0x320
#define CSR_MEPC 0x341
#define CSR_MCAUSE 0x342
#define CSR_MTVAL 0x343
#define CSR_MCYCLE 0xB00
#define CSR_MCYCLEH 0xB80

/* Call once before arch_cycles. */
void arch_enable_cycles(void);

static inline uint32_t arch_cycles(void) { return CSR_READ(CSR_MCYCLE); }

static inline __attribute__((always_inline)) uint32_t *arch_stack_pointer(void) {
    uint32_t *sp;
    __asm__ volatile("mv %0, sp" : "=r"(sp));
    return sp;
}

#endif
