/* The meaning of the packed-SIMD instructions that tinyq emits for the Andes D45: P extension, draft 0.5.4.
 * Freestanding, so that it serves an emulator's hook on the host as well as a trap handler on the core.
 * The overflow flag (CSR ucode) is not modelled: no kernel reads it. */
#ifndef TINYQ_PACKED_SIMD_H
#define TINYQ_PACKED_SIMD_H

#include <stdint.h>

static int32_t packed_simd_lane(uint32_t value, int lane) { return (int8_t)(value >> 8 * lane); }

static uint32_t packed_simd_with_lane(uint32_t value, int lane, uint32_t byte) {
    return (value & ~(0xFFu << 8 * lane)) | (byte & 0xFFu) << 8 * lane;
}

static uint32_t packed_simd_clip(int32_t value, int32_t low, int32_t high) {
    return (uint32_t)(value < low ? low : value > high ? high : value);
}

/* Executes `word` on the values of its source registers. `*rd` holds the destination's old value on entry.
 * Returns 0, and leaves `*rd` alone, for a word that is not one of these instructions. */
static int packed_simd_execute(uint32_t word, uint32_t rs1, uint32_t rs2, uint32_t *rd) {
    const int32_t a = (int32_t)rs1, b = (int32_t)rs2;
    const int immediate = (int)(word >> 20 & 31);
    const int32_t below_power = (int32_t)((1u << immediate) - 1);
    const uint32_t operation = word & 0xFE00707Fu;
    switch (operation) {
    case 0xC800007Fu: /* SMAQA */
        for (int lane = 0; lane < 4; lane++)
            *rd += (uint32_t)(packed_simd_lane(rs1, lane) * packed_simd_lane(rs2, lane));
        return 1;
    case 0xC400107Fu: /* MADDR32 */
        *rd += rs1 * rs2;
        return 1;
    case 0x7200107Fu: /* KWMMUL.u */
        *rd = a == INT32_MIN && b == INT32_MIN ? (uint32_t)INT32_MAX : (uint32_t)((((int64_t)a * b >> 30) + 1) >> 1);
        return 1;
    case 0x2400107Fu: /* SRA.u: the last bit shifted out is added back */
        *rd = rs2 & 31 ? (uint32_t)(a >> (rs2 & 31)) + (rs1 >> ((rs2 & 31) - 1) & 1) : rs1;
        return 1;
    case 0xD400107Fu: /* SRAI.u */
        *rd = immediate ? (uint32_t)(a >> immediate) + (rs1 >> (immediate - 1) & 1) : rs1;
        return 1;
    case 0xE400007Fu: /* SCLIP32 */
        *rd = packed_simd_clip(a, -below_power - 1, below_power);
        return 1;
    case 0xF400007Fu: /* UCLIP32 */
        *rd = packed_simd_clip(a, 0, below_power);
        return 1;
    case 0xF200007Fu: /* MAXW */
        *rd = a > b ? rs1 : rs2;
        return 1;
    case 0xF000007Fu: /* MINW */
        *rd = a < b ? rs1 : rs2;
        return 1;
    case 0x8A00007Fu: /* SMAX8 */
    case 0x8800007Fu: /* SMIN8 */
        for (int lane = 0; lane < 4; lane++) {
            const int32_t x = packed_simd_lane(rs1, lane), y = packed_simd_lane(rs2, lane);
            *rd = packed_simd_with_lane(*rd, lane, (uint32_t)((x > y) == (operation == 0x8A00007Fu) ? x : y));
        }
        return 1;
    case 0x0E00107Fu: /* PKBB16 */
        *rd = rs1 << 16 | (rs2 & 0xFFFFu);
        return 1;
    case 0x2E00107Fu: /* PKTT16 */
        *rd = (rs1 & 0xFFFF0000u) | rs2 >> 16;
        return 1;
    case 0x4800107Fu: { /* KMADA */
        const int64_t sum = (int64_t)(int32_t)*rd + (int64_t)(a >> 16) * (b >> 16) + (int16_t)rs1 * (int16_t)rs2;
        *rd = (uint32_t)(sum < INT32_MIN ? INT32_MIN : sum > INT32_MAX ? INT32_MAX : sum);
        return 1;
    }
    case 0x1E00107Fu: /* PKBT16 */
        *rd = rs1 << 16 | rs2 >> 16;
        return 1;
    case 0xAC00007Fu: /* INSB; larger immediates encode other instructions */
        if (immediate > 3) return 0;
        *rd = packed_simd_with_lane(*rd, immediate, rs1);
        return 1;
    default:
        return 0;
    }
}

#endif
