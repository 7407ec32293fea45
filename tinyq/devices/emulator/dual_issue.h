/* The Cortex-M7 and the Andes D45, which start up to two instructions a cycle, in order. An instruction joins the one
   before it if they need no unit in common and its operands are ready. docs/timing.md gives the rules' sources.

   Both cores have an ALU in an early stage and another in a late one. Arithmetic whose operands are not ready for the
   first goes to the second: it does not wait, but its result comes later. */
#include "timeline.h"

enum {
    MULTIPLIER = 1, /* on the M7, stores need its register ports */
    SHIFTER = 2,
    BANK = 4, /* and twice this for the M7's odd words */
    FLOAT_UNIT = 16,
    BRANCH_UNIT = 32,
    SIMD_UNIT = 64,
    FIRST_SLOT = 128, /* which the first of a pair always takes */
    ALONE = 255
};

typedef struct {
    uint8_t units;
    uint8_t delays[ROLES]; /* cycles until an instruction that reads the result in each role can issue */
    uint8_t holds;         /* further cycles in which nothing issues */
} issue_rule;

typedef struct {
    issue_rule rules[KINDS];
    uint8_t early_delays[ROLES];
    uint8_t adds_early_in_second_slot, mispredict_cycles;
} dual_issue_core;

static const dual_issue_core CORTEX_M7 = {
    .rules = {
        [ALU] = {0, {2, 1, 1, 0}, 0},
        [ADD] = {0, {2, 1, 1, 0}, 0},
        [SHIFT] = {0, {2, 1, 1, 0}, 0},
        [SHIFTED] = {SHIFTER, {2, 1, 1, 0}, 0},
        [BITFIELD] = {FIRST_SLOT | SHIFTER, {2, 1, 1, 0}, 0},
        [SIMD] = {FIRST_SLOT, {2, 1, 1, 0}, 0},
        [SATURATE] = {FIRST_SLOT | SHIFTER, {3, 2, 2, 1}, 0},
        [MULTIPLY] = {MULTIPLIER, {3, 2, 2, 1}, 0},
        [DIVIDE] = {ALONE, {2, 1, 1, 1}, 6},
        [LOAD] = {BANK, {2, 2, 1, 0}, 0},
        [LOAD_NARROW] = {BANK, {3, 2, 2, 0}, 0},
        [LOAD_MULTIPLE] = {ALONE, {2, 2, 1, 0}, 0},
        [STORE] = {MULTIPLIER, {0}, 0},
        [STORE_NARROW] = {MULTIPLIER, {0}, 0},
        [STORE_MULTIPLE] = {ALONE, {0}, 0},
        [BRANCH] = {BRANCH_UNIT, {0}, 0},
        [CALL] = {BRANCH_UNIT, {1, 1, 1, 0}, 0},
        [JUMP] = {BRANCH_UNIT, {1, 1, 1, 0}, 0},
        [TABLE_JUMP] = {ALONE, {0}, 1},
        [FLOAT] = {FLOAT_UNIT, {3, 3, 3, 1}, 0},
        [FLOAT_MOVE_PAIR] = {ALONE, {2, 2, 1, 1}, 0},
        [FLOAT_ACCUMULATE] = {FLOAT_UNIT, {5, 5, 5, 3}, 0},
        [FLOAT_DIVIDE] = {FLOAT_UNIT, {1, 1, 1, 1}, 15},
    },
    .early_delays = {1, 1, 0, 0},
    .mispredict_cycles = 8,
};

static const dual_issue_core ANDES_D45 = {
    .rules = {
        [ADD] = {0, {3, 3, 1, 1}, 0},
        [SIMD] = {SIMD_UNIT, {1, 1, 1, 1}, 0},
        [SIMD_MULTIPLY] = {SIMD_UNIT, {2, 2, 1, 1}, 0},
        [MULTIPLY] = {MULTIPLIER, {3, 3, 1, 1}, 0},
        [DIVIDE] = {ALONE, {1, 1, 1, 1}, 38},
        [LOAD] = {BANK, {3, 3, 1, 1}, 0},
        [LOAD_NARROW] = {BANK, {4, 4, 2, 2}, 0},
        [STORE] = {BANK, {0}, 0},
        [STORE_NARROW] = {ALONE, {0}, 0},
        [BRANCH] = {BRANCH_UNIT, {0}, 0},
        [CALL] = {BRANCH_UNIT, {1, 1, 1, 1}, 0},
        [JUMP] = {BRANCH_UNIT, {1, 1, 1, 1}, 0},
        [FLOAT] = {FLOAT_UNIT, {4, 4, 4, 4}, 0},
        [FLOAT_ACCUMULATE] = {FLOAT_UNIT, {4, 4, 4, 4}, 0},
        [FLOAT_DIVIDE] = {FLOAT_UNIT, {1, 1, 1, 1}, 18},
    },
    .early_delays = {1, 1, 1, 1},
    .adds_early_in_second_slot = 1,
    .mispredict_cycles = 5,
};

enum { UNALIGNED_LOAD_CYCLES = 3, QUEUED_STORES = 5 };

/* The timeline's `now` is the cycle in which the last instruction issued. */
typedef struct {
    const dual_issue_core *core;
    uint32_t narrow_store_cycles; /* where RAM has error correction, and so must read a word to change part of it */
    uint32_t units;               /* that this cycle's instructions have taken */
    int is_full;
    uint64_t ready_at[ROLES][64], stores_drain_at;
} dual_pipeline;

static uint64_t all_ready_at(const dual_pipeline *p, role as, registers set) {
    uint64_t at = 0;
    for (; set; set &= set - 1) at = later(at, p->ready_at[as][lowest_bit(set)]);
    return at;
}

static void produce(dual_pipeline *p, registers set, const uint8_t *delays, uint64_t now) {
    for (; set; set &= set - 1)
        for (int as = 0; as < ROLES; as++) p->ready_at[as][lowest_bit(set)] = now + delays[as];
}

/* When the queue of stores has room for another narrow one, which then joins it. */
static uint64_t queue_narrow_store(dual_pipeline *p, uint64_t at) {
    const uint64_t backlog = QUEUED_STORES * p->narrow_store_cycles;
    p->stores_drain_at = later(p->stores_drain_at, at) + p->narrow_store_cycles;
    return later(at + backlog, p->stores_drain_at) - backlog;
}

static void dual_execute(dual_pipeline *p, timeline *time, const event *e) {
    const instruction *op = e->op;
    const issue_rule *rule = &p->core->rules[op->kind];
    const uint32_t units = rule->units == BANK && e->accesses && e->data_address & 4 ? 2 * BANK : rule->units;
    const uint64_t cycle_before = time->now;
    wait_for_flash(time, read_flash(&time->memory, &time->memory.code, e->address + op->bytes - 1, time->now));

    uint64_t at = time->now + (p->is_full || units & p->units);
    for (role as = 0; as < ROLES; as++) at = later(at, all_ready_at(p, as, op->reads[as]));
    if (op->kind == STORE_NARROW && p->narrow_store_cycles) at = queue_narrow_store(p, at);
    const int is_second = at == cycle_before;
    const int may_be_early =
        op->kind == SHIFT || (op->kind == ADD && (!is_second || p->core->adds_early_in_second_slot));
    const int is_early = may_be_early && all_ready_at(p, EARLY, op->reads[OPERAND]) <= at;

    time->now = at + (is_multiple(op) ? (op->data_bytes - 1u) / 8 : rule->holds);
    if (is_single_load(op) && is_unaligned(e)) time->now += UNALIGNED_LOAD_CYCLES;
    if (in_flash(time, e)) load_from_flash(time, e, 0);
    produce(p, op->steps, p->core->early_delays, time->now);
    produce(p, op->writes, is_early ? p->core->early_delays : rule->delays, time->now);
    p->units = units | FIRST_SLOT;
    p->is_full = is_second || units == ALONE || time->now != at;
}

/* A two-bit counter predicts each branch. Calls and returns are taken to be predicted. */
static void dual_branch(dual_pipeline *p, timeline *time, const instruction *op, uint8_t *taken_count, int taken) {
    if (op->kind == BRANCH) {
        if (taken != (*taken_count >= 2)) time->now += p->core->mispredict_cycles, p->is_full = 1;
        *taken_count += taken ? *taken_count < 3 : -(*taken_count > 0);
    }
    p->is_full |= taken;
}
