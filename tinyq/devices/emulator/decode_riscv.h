/* Decodes RV32IMFDC and the D45's packed SIMD for timing. Memory is taken to be local, so offsets are left out. */
#include "instruction.h"

enum { RISCV_RA = 1, RISCV_SP = 2 };

static registers x_register(uint32_t bits) { return bit(bits & 31) & ~bit(0); }

static registers f_register(uint32_t bits) { return bit(FIRST_FLOAT + (bits & 31)); }

static instruction compressed(uint32_t h) {
    const uint32_t form = h >> 13, quadrant = h & 3, high = 8 + (h >> 7 & 7), low = 8 + (h >> 2 & 7);
    const registers rd = x_register(h >> 7), rs2 = x_register(h >> 2);
    if (quadrant != 1 && form & 3) {
        const uint32_t data = quadrant == 0 ? low : form < 4 ? h >> 7 : h >> 2;
        return transfer(form < 4, 4, form & 1 ? f_register(data) : x_register(data), quadrant ? RISCV_SP : high, 0);
    }
    if (quadrant == 0) return operation(ADD, bit(low), 0, bit(RISCV_SP));
    if (form == 0) return operation(ADD, rd, 0, rd);
    if (quadrant == 2) {
        if (rs2) return operation(ADD, rd, 0, rs2 | (h & 0x1000 ? rd : 0));
        return operation(JUMP, h & 0x1000 ? bit(RISCV_RA) : 0, 0, rd);
    }
    switch (form) {
    case 1: return operation(CALL, bit(RISCV_RA), 0, 0);
    case 2: case 3: return operation(ADD, rd, 0, form == 3 ? rd & bit(RISCV_SP) : 0); /* LI, LUI, ADDI16SP */
    case 4: return operation(ADD, bit(high), 0, bit(high) | ((h & 0xC00) == 0xC00 ? bit(low) : 0));
    default: return operation(BRANCH, 0, 0, form == 5 ? 0 : bit(high));
    }
}

/* The encodings are those of packed_simd.h. */
static instruction packed(uint32_t word, registers rd, registers rs1, registers rs2) {
    switch (word & 0xFE00707Fu) {
    case 0xC800007Fu: case 0xC400107Fu: return product(SIMD_MULTIPLY, rd, rs1 | rs2 | rd, 0); /* SMAQA, MADDR32 */
    case 0x7200107Fu: return product(SIMD_MULTIPLY, rd, rs1 | rs2, 0);                       /* KWMMUL.u */
    case 0xE400007Fu: case 0xF400007Fu: return operation(SIMD, rd, rs1, 0);                  /* SCLIP32, UCLIP32 */
    case 0xAC00007Fu: return operation(SIMD, rd, rs1 | rd, 0);                               /* INSB */
    default: return operation(SIMD, rd, rs1 | rs2, 0);
    }
}

static instruction float_operation(uint32_t word) {
    const uint32_t code = word >> 27;
    const int to_integer = code == 0x14 || code == 0x18 || code == 0x1C, from_integer = code == 0x1A || code == 0x1E;
    const registers first = from_integer ? x_register(word >> 15) : f_register(word >> 15);
    const registers second = code < 8 || code == 0x14 ? f_register(word >> 20) : 0;
    const registers result = to_integer ? x_register(word >> 7) : f_register(word >> 7);
    return product(code == 3 || code == 11 ? FLOAT_DIVIDE : FLOAT, result, first | second, 0);
}

static instruction uncompressed(uint32_t word) {
    const registers rd = x_register(word >> 7), rs1 = x_register(word >> 15), rs2 = x_register(word >> 20);
    const uint32_t base = word >> 15 & 31, bytes = 1u << (word >> 12 & 3);
    switch (word & 0x7F) {
    case 0x03: return transfer(1, bytes, rd, base, 0);
    case 0x07: return transfer(1, 4, f_register(word >> 7), base, 0);
    case 0x23: return transfer(0, bytes, rs2, base, 0);
    case 0x27: return transfer(0, 4, f_register(word >> 20), base, 0);
    case 0x13: return operation(ADD, rd, 0, rs1);
    case 0x33:
        if (word >> 25 == 1) return product(word & 0x4000 ? DIVIDE : MULTIPLY, rd, rs1 | rs2, 0);
        return operation(ADD, rd, 0, rs1 | rs2);
    case 0x43: case 0x47: case 0x4B: case 0x4F: {
        const registers operands = f_register(word >> 15) | f_register(word >> 20) | f_register(word >> 27);
        return product(FLOAT_ACCUMULATE, f_register(word >> 7), operands, 0);
    }
    case 0x53: return float_operation(word);
    case 0x63: return operation(BRANCH, 0, 0, rs1 | rs2);
    case 0x67: return operation(JUMP, rd, 0, rs1);
    case 0x6F: return operation(CALL, rd, 0, 0);
    case 0x7F: return packed(word, rd, rs1, rs2);
    default: return operation(ADD, rd, 0, 0); /* LUI, AUIPC */
    }
}

static instruction decode_riscv(const uint16_t *code) {
    const int is_wide = (code[0] & 3) == 3;
    instruction op = is_wide ? uncompressed(code[0] | (uint32_t)code[1] << 16) : compressed(code[0]);
    op.bytes = is_wide ? 4 : 2;
    return op;
}
