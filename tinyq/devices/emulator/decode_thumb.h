/* Decodes Thumb-2 for timing. Encodings: ARMv7-M ARM, A5 and A6; `h` is an instruction's first halfword. */
#include "instruction.h"

enum { THUMB_SP = 13, THUMB_LR = 14, THUMB_PC = 15, THUMB_CARRY = 16 };

/* The register in four bits of a wide instruction, where the PC's number means none. */
static registers named(uint32_t bits) { return (bits & 15) == THUMB_PC ? 0 : bit(bits & 15); }

static instruction indexed(instruction op, uint32_t index, uint32_t scale) {
    op.index = (uint8_t)index, op.scale = (uint8_t)scale;
    op.reads[EARLY] |= bit(index);
    return op;
}

static instruction stepping(instruction op, int steps) {
    op.steps = steps ? bit(op.base) : 0;
    return op;
}

/* LDM, LDRD and their kin, which are slow even for one word. */
static instruction multiple(int loads, registers data, uint32_t base, int32_t offset, int steps) {
    instruction op = stepping(transfer(loads, 4 * count_bits(data), data, base, offset), steps);
    op.kind = loads ? LOAD_MULTIPLE : STORE_MULTIPLE;
    op.needs_aligned_base = 1;
    return op;
}

static instruction register_list(int loads, registers data, uint32_t base, int descends, int steps) {
    return multiple(loads, data, base, descends ? -4 * (int32_t)count_bits(data) : 0, steps);
}

static instruction narrow_arithmetic(uint32_t h) {
    const registers low = bit(h & 7), middle = bit(h >> 3 & 7), high = bit(h >> 8 & 7), carry = bit(THUMB_CARRY);
    if (h < 0x1800) return operation(h < 0x40 ? ADD : SHIFT, low | carry, 0, middle);
    if (h < 0x2000) return operation(ADD, low | carry, 0, middle | (h & 0x400 ? 0 : bit(h >> 6 & 7)));
    if (h < 0x2800) return operation(ADD, high, 0, 0);
    if (h < 0x3000) return operation(ALU, carry, 0, high);
    if (h < 0x4000) return operation(ADD, high | carry, 0, high);
    if (h < 0x4400) {
        switch (h >> 6 & 15) {
        case 2: case 3: case 4: case 7: return operation(SHIFT, low | carry, 0, low | middle);
        case 5: case 6: return operation(ALU, low | carry, 0, low | middle | carry);  /* ADC, SBC */
        case 8: case 10: case 11: return operation(ALU, carry, 0, low | middle);      /* TST, CMP, CMN */
        case 9: case 15: return operation(ALU, low, 0, middle);                       /* NEG, MVN */
        case 13: return product(MULTIPLY, low, low | middle, 0);
        default: return operation(ALU, low, 0, low | middle);
        }
    }
    const registers first = bit((h >> 4 & 8) | (h & 7)), second = bit(h >> 3 & 15);
    if ((h & 0x300) == 0x100) return operation(ALU, carry, 0, first | second);
    if ((h & 0x300) == 0x300) return operation(JUMP, h & 0x80 ? bit(THUMB_LR) : 0, 0, second);
    return operation(first == bit(THUMB_PC) ? JUMP : ADD, first, 0, second | (h & 0x200 ? 0 : first));
}

static instruction narrow(uint32_t h) {
    static const uint8_t indexed_bytes[8] = {4, 2, 1, 1, 4, 2, 1, 2};
    const uint32_t middle = h >> 3 & 7, high = h >> 8 & 7, form = h >> 9 & 7;
    const registers low = bit(h & 7), sp = bit(THUMB_SP);
    const int loads = h & 0x800;
    if (h < 0x4800) return narrow_arithmetic(h);
    if (h < 0x5000) return transfer(1, 4, bit(high), THUMB_PC, 4 * (h & 0xFF));
    if (h < 0x6000) return indexed(transfer(form >= 3, indexed_bytes[form], low, middle, 0), h >> 6 & 7, 0);
    if (h < 0x9000) {
        const uint32_t bytes = h < 0x7000 ? 4 : h < 0x8000 ? 1 : 2;
        return transfer(loads, bytes, low, middle, (int32_t)(bytes * (h >> 6 & 31)));
    }
    if (h < 0xA000) return transfer(loads, 4, bit(high), THUMB_SP, 4 * (h & 0xFF));
    if (h < 0xB000) return operation(ADD, bit(high), 0, h & 0x800 ? sp : 0);
    if (h >= 0xD000) return operation(BRANCH, 0, 0, 0);
    if (h >= 0xC000) return register_list(loads, h & 0xFF, high, 0, !(loads && h >> high & 1));
    if ((h & 0xF600) == 0xB400) { /* PUSH, POP */
        return register_list(loads, (h & 0xFF) | (h & 0x100) << (loads ? 7 : 6), THUMB_SP, !loads, 1);
    }
    if ((h & 0xF500) == 0xB100) return operation(BRANCH, 0, 0, low); /* CBZ, CBNZ */
    if (h >> 8 == 0xB0) return operation(ADD, sp, 0, sp);
    if (h >> 8 == 0xB2) return operation(SIMD, low, 0, bit(middle));
    if (h >> 8 == 0xBA) return operation(BITFIELD, low, bit(middle), 0);
    return operation(h >> 8 == 0xBF && h & 15 ? IF_THEN : ALU, 0, 0, 0);
}

/* With a register `other`, or else with a constant. */
static instruction wide_arithmetic(uint32_t h, uint32_t second, registers other, int is_shifted) {
    const uint32_t code = h >> 5 & 15;
    const registers result = named(second >> 8), writes = result | (h & 0x10 ? bit(THUMB_CARRY) : 0);
    const registers operands = named(h) | (code == 10 || code == 11 ? bit(THUMB_CARRY) : 0);
    const int moves = code == 2 && !named(h), adds = (code == 8 || code == 13) && result;
    if (code == 6) return operation(BITFIELD, writes, other | (second & 0x20 ? operands : 0), operands); /* PKH */
    if (is_shifted && moves && other) return operation(SHIFT, writes, 0, other);
    if (is_shifted) return operation(SHIFTED, writes, other, operands);
    return operation(moves || adds ? ADD : ALU, writes, 0, operands | other);
}

static instruction wide_plain_constant(uint32_t h, uint32_t second) {
    const registers result = named(second >> 8);
    switch (h >> 4 & 31) {
    case 0: case 10: return operation(ADD, result, 0, named(h)); /* ADDW, SUBW */
    case 4: case 12: return operation(ADD, result, 0, 0);        /* MOVW, and MOVT, which need not wait for it */
    case 20: case 28: return operation(BITFIELD, result, named(h), 0);
    case 22: return operation(BITFIELD, result, named(h), result); /* BFI, BFC */
    default: return operation(SATURATE, result, named(h), 0);
    }
}

static instruction wide_registers(uint32_t h, uint32_t second) {
    const registers result = named(second >> 8), first = named(h), other = named(second);
    if (!(h & 0x80) && !(second & 0x80)) return operation(SHIFT, result, 0, first | other);
    if (!(h & 0x80)) return first ? operation(BITFIELD, result, other, first) : operation(SIMD, result, 0, other);
    if ((h & 0xF0) == 0x90 && second & 0x80) return operation(BITFIELD, result, other, 0); /* REV, RBIT */
    return operation(SIMD, result, 0, first | other);
}

static instruction wide_multiply(uint32_t h, uint32_t second) {
    const registers high = named(second >> 8), low = named(second >> 12), factors = named(h) | named(second);
    if (!(h & 0x80)) return product(MULTIPLY, high, factors, low);
    if ((h & 0x50) == 0x10) return product(DIVIDE, high, factors, 0);
    return product(MULTIPLY, high | low, factors, h & 0x40 ? high | low : 0);
}

static instruction wide_single(uint32_t h, uint32_t second) {
    const int32_t distance = (int32_t)(second & 0xFFF), near = distance & 0xFF;
    instruction op = transfer(h & 0x10, 1u << (h >> 5 & 3), bit(second >> 12), h & 15, h & 0x80 ? distance : -distance);
    if (h & 0x80 || op.base == THUMB_PC) return op;
    op.offset = !(second & 0x400) ? 0 : second & 0x200 ? near : -near;
    return second & 0x800 ? stepping(op, second & 0x100) : indexed(op, second & 15, second >> 4 & 3);
}

/* `count` singles, from the register that a field of four bits and its extra bit name. */
static registers floats(uint32_t field, uint32_t extra, int is_double, uint32_t count) {
    const uint32_t first = 2 * (field & 15) + (is_double ? 0 : extra & 1);
    return ((bit(count & 63) - 1) << first) << FIRST_FLOAT;
}

static instruction wide_float(uint32_t h, uint32_t second) {
    const int is_double = second >> 8 & 1, loads = h & 0x10;
    const uint32_t width = 1u + (uint32_t)is_double, code = h >> 4 & 0xB;
    const int32_t distance = 4 * (int32_t)(second & 0xFF), offset = h & 0x80 ? distance : -distance;
    const registers d = floats(second >> 12, h >> 6, is_double, width), n = floats(h, second >> 7, is_double, width);
    const registers m = floats(second, second >> 5, is_double, width), core = named(second >> 12);
    if ((h & 0xFFE0) == 0xEC40) {
        const registers pair = floats(second, second >> 5, is_double, 2), cores = core | named(h);
        return operation(FLOAT_MOVE_PAIR, loads ? cores : pair, 0, loads ? pair : cores);
    }
    if ((h & 0xFF20) == 0xED00) { /* VLDR, VSTR */
        instruction op = transfer(loads, 4 * width, d, h & 15, offset);
        op.needs_aligned_base = 1;
        return op;
    }
    if ((h & 0xFE00) == 0xEC00) { /* VLDM, VSTM, VPUSH, VPOP */
        const registers list = floats(second >> 12, h >> 6, is_double, second & 0xFF);
        return register_list(loads, list, h & 15, h & 0x100, h & 0x20);
    }
    if (second & 0x10 && h & 0xE0) return operation(ALU, 0, 0, 0);                   /* VMRS, VMSR */
    if (second & 0x10) return operation(ALU, loads ? core : n, 0, loads ? n : core); /* VMOV to or from the core */
    if (code <= 1 || code == 9 || code == 10) return product(FLOAT_ACCUMULATE, d, n | m, d);
    if (code != 11) return operation(code == 8 ? FLOAT_DIVIDE : FLOAT, d, 0, n | m);
    if (!(second & 0x40)) return operation(FLOAT, d, 0, 0);      /* VMOV of a constant */
    if ((h & 14) == 4) return operation(FLOAT, 0, 0, d | m);     /* VCMP */
    const int is_root = (h & 15) == 1 && second & 0x80;
    return operation(is_root ? FLOAT_DIVIDE : FLOAT, d, 0, m);
}

static instruction wide(uint32_t h, uint32_t second) {
    const int loads = h & 0x10, steps = h & 0x20;
    if ((h & 0xFE40) == 0xE800) return register_list(loads, second, h & 15, h & 0x100, steps);
    if ((h & 0xFF60) == 0xE840) return operation(TABLE_JUMP, 0, named(h) | named(second), 0);
    if ((h & 0xFE40) == 0xE840) { /* LDRD, STRD, which may store one register twice */
        const int32_t distance = h & 0x100 ? 4 * (int32_t)(second & 0xFF) : 0;
        const registers pair = bit(second >> 12) | bit(second >> 8 & 15);
        instruction op = multiple(loads, pair, h & 15, h & 0x80 ? distance : -distance, steps);
        op.data_bytes = 8;
        return op;
    }
    if ((h & 0xFE00) == 0xEA00) return wide_arithmetic(h, second, named(second), (second & 0x70F0) != 0);
    if ((h & 0xEC00) == 0xEC00) return wide_float(h, second);
    if (h < 0xF800 && second & 0x8000) {
        if (second & 0x4000) return operation(CALL, bit(THUMB_LR), 0, 0);
        return operation(!(second & 0x1000) && (h & 0x380) == 0x380 ? ALU : BRANCH, 0, 0, 0); /* a hint, or B */
    }
    if (h < 0xF800 && h & 0x200) return wide_plain_constant(h, second);
    if (h < 0xF800) return wide_arithmetic(h, second, 0, h & 0x400 || second & 0x4000);
    if (h < 0xFA00) return wide_single(h, second);
    return h < 0xFB00 ? wide_registers(h, second) : wide_multiply(h, second);
}

static instruction decode_thumb(const uint16_t *code) {
    const int is_wide = code[0] >= 0xE800;
    instruction op = is_wide ? wide(code[0], code[1]) : narrow(code[0]);
    op.bytes = is_wide ? 4 : 2;
    return op;
}
