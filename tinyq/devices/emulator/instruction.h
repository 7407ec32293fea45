/* What timing needs to know of an instruction, in the same terms for every instruction set. */
#ifndef TINYQ_INSTRUCTION_H
#define TINYQ_INSTRUCTION_H

#include <stdint.h>

typedef uint64_t registers; /* a bit each; floating-point registers start at FIRST_FLOAT */

enum { FIRST_FLOAT = 32, NO_REGISTER = 0xFF };

typedef enum {
    ALU,
    ADD,      /* also subtract and move, with no shift */
    SHIFT,
    SHIFTED,  /* arithmetic on a shifted register or constant */
    BITFIELD, /* also pack, reverse, and extend with add */
    SIMD,     /* also extend */
    SATURATE,
    MULTIPLY,
    SIMD_MULTIPLY,
    DIVIDE,
    LOAD,
    LOAD_NARROW,
    LOAD_MULTIPLE,
    STORE,
    STORE_NARROW,
    STORE_MULTIPLE,
    BRANCH, /* to an address that the instruction holds */
    CALL,   /* likewise */
    JUMP,   /* to an address in a register */
    TABLE_JUMP,
    IF_THEN,
    FLOAT,
    FLOAT_MOVE_PAIR,
    FLOAT_ACCUMULATE,
    FLOAT_DIVIDE,
    KINDS
} kind;

/* A pipeline wants its operands at different stages. EARLY is an address, or what passes through the shifter. */
typedef enum { EARLY, MULTIPLICAND, OPERAND, LATE, ROLES } role;

typedef struct {
    registers reads[ROLES], writes;
    registers steps; /* the base of an access that moves it on */
    int32_t offset;  /* an access starts at base + offset + (index << scale) */
    uint8_t base, index, scale;
    uint8_t data_bytes, needs_aligned_base;
    uint8_t kind, bytes;
} instruction;

static registers bit(uint32_t number) { return (registers)1 << number; }

static uint32_t count_bits(registers bits) { return (uint32_t)__builtin_popcountll(bits); }

static uint32_t lowest_bit(registers bits) { return (uint32_t)__builtin_ctzll(bits); }

static uint64_t later(uint64_t a, uint64_t b) { return a > b ? a : b; }

static int is_single_load(const instruction *op) { return op->kind == LOAD || op->kind == LOAD_NARROW; }

static int is_single_store(const instruction *op) { return op->kind == STORE || op->kind == STORE_NARROW; }

static int is_multiple(const instruction *op) { return op->kind == LOAD_MULTIPLE || op->kind == STORE_MULTIPLE; }

static int is_load(const instruction *op) { return is_single_load(op) || op->kind == LOAD_MULTIPLE; }

static instruction operation(kind what, registers writes, registers early, registers operands) {
    return (instruction){.kind = what, .writes = writes, .reads = {[EARLY] = early, [OPERAND] = operands}};
}

static instruction product(kind what, registers writes, registers factors, registers accumulators) {
    return (instruction){.kind = what, .writes = writes, .reads = {[MULTIPLICAND] = factors, [LATE] = accumulators}};
}

/* A load or store of `bytes` in all, to or from the registers `data`. */
static instruction transfer(int loads, uint32_t bytes, registers data, uint32_t base, int32_t offset) {
    const kind what = bytes > 4 ? LOAD_MULTIPLE : bytes < 4 ? LOAD_NARROW : LOAD;
    instruction op = operation(loads ? what : what + (STORE - LOAD), loads ? data : 0, bit(base), 0);
    op.reads[LATE] = loads ? 0 : data;
    op.base = (uint8_t)base, op.index = NO_REGISTER, op.offset = offset, op.data_bytes = (uint8_t)bytes;
    return op;
}

#endif
