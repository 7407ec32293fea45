/* Known answers for each packed-SIMD instruction that the D45 kernels use, worked out from P draft 0.5.4.
 * A core with another draft of the extension fails here instead of giving wrong results later. */
#include <stdint.h>

/* Runs the instruction as `op a0, a1, a2`, or with an immediate in place of a2. */
#define EXPECT_FIELD(base, field, old, first, second, answer)                             \
    do {                                                                                  \
        enum { OPERANDS = 10 << 7 | 11 << 15 | (field) << 20 };                           \
        register uint32_t rd __asm__("a0") = (uint32_t)(old);                             \
        register uint32_t rs1 __asm__("a1") = (uint32_t)(first);                          \
        register uint32_t rs2 __asm__("a2") = (uint32_t)(second);                         \
        __asm__ volatile(".4byte " #base " | %3" : "+r"(rd) : "r"(rs1), "r"(rs2), "i"(OPERANDS)); \
        if (rd != (uint32_t)(answer)) return (uint32_t)(base) | OPERANDS;                 \
    } while (0)
#define EXPECT(base, old, first, second, answer) EXPECT_FIELD(base, 12, old, first, second, answer)
#define EXPECT_IMMEDIATE(base, old, first, immediate, answer) EXPECT_FIELD(base, immediate, old, first, 0, answer)

uint32_t packed_simd_check(void);

/* Returns 0, or the first instruction word that gave a wrong answer. */
uint32_t packed_simd_check(void) {
    /* SMAQA: signed lanes, and a sum that wraps */
    EXPECT(0xC800007F, 1000, 0x807F02FD, 0x80FF0305, 1000 + 16384 - 127 + 6 - 15);
    EXPECT(0xC800007F, 0x7FFFFFFF, 0x00000100, 0x00000100, 0x80000000);
    /* MADDR32: wraps */
    EXPECT(0xC400107F, 5, -3, 7, -16);
    EXPECT(0xC400107F, 1, 0x10001, 0x18000, 0x80018001);
    /* KWMMUL.u: ties go upward */
    EXPECT(0x7200107F, 9, 3, 0x40000000, 2);
    EXPECT(0x7200107F, 9, -3, 0x40000000, -1);
    EXPECT(0x7200107F, 9, 0x80000000, 0x7FFFFFFF, 0x80000001);
    /* SRA.u: ties go upward, nothing overflows, and a shift of 0 copies */
    EXPECT(0x2400107F, 9, -6, 2, -1);
    EXPECT(0x2400107F, 9, 6, 2, 2);
    EXPECT(0x2400107F, 9, 0x7FFFFFFF, 1, 0x40000000);
    EXPECT(0x2400107F, 9, -7, 0, -7);
    /* SRAI.u: likewise */
    EXPECT_IMMEDIATE(0xD400107F, 9, -6, 2, -1);
    EXPECT_IMMEDIATE(0xD400107F, 9, 0x7FFFFFFF, 1, 0x40000000);
    /* SCLIP32 */
    EXPECT_IMMEDIATE(0xE400007F, 9, 128, 7, 127);
    EXPECT_IMMEDIATE(0xE400007F, 9, -129, 7, -128);
    EXPECT_IMMEDIATE(0xE400007F, 9, -5, 7, -5);
    /* UCLIP32 */
    EXPECT_IMMEDIATE(0xF400007F, 9, 256, 8, 255);
    EXPECT_IMMEDIATE(0xF400007F, 9, -1, 8, 0);
    EXPECT_IMMEDIATE(0xF400007F, 9, 200, 8, 200);
    /* MAXW */
    EXPECT(0xF200007F, 9, -2, 1, 1);
    EXPECT(0xF200007F, 9, 70000, 3, 70000);
    /* MINW */
    EXPECT(0xF000007F, 9, -2, 1, -2);
    EXPECT(0xF000007F, 9, 70000, 3, 3);
    /* SMAX8 */
    EXPECT(0x8A00007F, 9, 0x807F01FE, 0x7F8002FD, 0x7F7F02FE);
    /* SMIN8 */
    EXPECT(0x8800007F, 9, 0x807F01FE, 0x7F8002FD, 0x808001FD);
    /* KMADA: signed halves, and a sum that saturates */
    EXPECT(0x4800107F, 1000, 0x8000FFFD, 0x00020005, 1000 - 65536 - 15);
    EXPECT(0x4800107F, 0x7FFFFFFF, 1, 1, 0x7FFFFFFF);
    /* PKBB16 */
    EXPECT(0x0E00107F, 9, 0x8111A222, 0xB333C444, 0xA222C444);
    /* PKTT16 */
    EXPECT(0x2E00107F, 9, 0x8111A222, 0xB333C444, 0x8111B333);
    /* PKBT16 */
    EXPECT(0x1E00107F, 9, 0x8111A222, 0xB333C444, 0xA222B333);
    /* INSB */
    EXPECT_IMMEDIATE(0xAC00007F, 0x11223344, 0x5566779A, 1, 0x11229A44);
    EXPECT_IMMEDIATE(0xAC00007F, 0x11223344, 0x5566779A, 2, 0x119A3344);
    EXPECT_IMMEDIATE(0xAC00007F, 0x11223344, 0x5566779A, 3, 0x9A223344);
    return 0;
}
