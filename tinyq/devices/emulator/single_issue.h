/* The Cortex-M0+ and M4, which start one instruction at a time. docs/timing.md gives the rules and their sources. */
#include "timeline.h"

/* The tables price an instruction with no wait states, whatever its addresses. A jump costs more. */
enum { M0PLUS_TABLE_JUMP_CYCLES = 1, M4_TABLE_JUMP_CYCLES = 2 };

static uint32_t m0plus_table_cycles(const instruction *op) {
    if (is_multiple(op)) return 1u + op->data_bytes / 4;
    return op->data_bytes || op->kind == CALL ? 2 : 1;
}

static uint32_t m4_cycles_alone(const instruction *op) {
    switch (op->kind) {
    case LOAD_MULTIPLE: case STORE_MULTIPLE: return 1u + op->data_bytes / 4;
    case TABLE_JUMP: case FLOAT_MOVE_PAIR: return 2;
    case FLOAT_ACCUMULATE: return 3;
    case DIVIDE: return 7;
    case FLOAT_DIVIDE: return 14;
    default: return op->data_bytes ? 2 : 1;
    }
}

static int is_single_access(const instruction *op) { return op->data_bytes && !is_multiple(op); }

static uint32_t m4_table_cycles(const instruction *op, const instruction *before) {
    const int overlaps = before && is_single_access(before) && is_single_access(op);
    return m4_cycles_alone(op) - (overlaps && !(op->reads[EARLY] & before->writes));
}

/* The M4's pipeline. Code is fetched a word a cycle into a short queue, which fills while instructions are slow or
   narrow, and then hides some of a wait for flash. */
enum { QUEUED_WORDS = 3 };

typedef struct {
    event before;
    uint32_t next_word; /* to be fetched, as address / 4 */
    uint64_t fetch_at, arrives_at[QUEUED_WORDS + 1];
    uint32_t misaligned_to_go; /* wide instructions, until the queue has run dry after a slow one */
} m4_pipeline;

static void m4_fetch_word(m4_pipeline *core, timeline *time) {
    const uint64_t arrival = read_flash(&time->memory, &time->memory.code, 4 * core->next_word, core->fetch_at);
    core->arrives_at[core->next_word++ % (QUEUED_WORDS + 1)] = arrival;
    core->fetch_at = arrival + 1;
}

/* Catches up with the fetches that began during the instruction before, and waits for this one's last word. */
static void m4_fetch(m4_pipeline *core, timeline *time, const event *e) {
    const uint32_t last = (e->address + e->op->bytes - 1) / 4, queue_end = e->address / 4 + QUEUED_WORDS;
    while (core->next_word <= last) m4_fetch_word(core, time);
    wait_for_flash(time, core->arrives_at[last % (QUEUED_WORDS + 1)]);
    if (core->next_word < queue_end) core->fetch_at = later(core->fetch_at, time->now);
    while (core->next_word < queue_end) m4_fetch_word(core, time);
}

static uint32_t m4_access_cycles(const timeline *time, const event *e, const event *before) {
    const instruction *op = e->op;
    uint32_t cycles = is_single_store(op) && op->index == NO_REGISTER ? 1 : m4_cycles_alone(op);
    if (is_unaligned(e)) cycles += op->data_bytes == 4 && e->data_address & 1 ? 2 : 1;
    if (!before->op) return cycles;
    const int address_is_late = (op->reads[EARLY] & (before->op->writes | before->op->steps)) != 0;
    if (before->accesses && is_single_load(before->op)) {
        return cycles - (!is_multiple(op) && !address_is_late && in_flash(time, e) == in_flash(time, before));
    }
    return cycles + address_is_late + (is_load(op) && before->accesses && is_single_store(before->op));
}

static int is_misaligned_wide(const event *e) { return e->op->bytes == 4 && e->address & 2; }

static void m4_execute(m4_pipeline *core, timeline *time, const event *e) {
    const instruction *before = core->before.op;
    uint32_t cycles = e->accesses ? m4_access_cycles(time, e, &core->before) : m4_cycles_alone(e->op);
    if (e->op->data_bytes && !e->accesses) cycles = 1; /* IT skipped it */
    if (!before) time->now += is_misaligned_wide(e);
    if (e->op->kind == IF_THEN && before && before->bytes == 2) cycles = 0;
    m4_fetch(core, time, e);
    if (in_flash(time, e)) load_from_flash(time, e, 1);
    time->now += cycles;
    if (cycles > 1) {
        core->misaligned_to_go = QUEUED_WORDS;
    } else if (core->misaligned_to_go) {
        time->now += is_misaligned_wide(e) && core->misaligned_to_go == 1;
        core->misaligned_to_go = is_misaligned_wide(e) ? core->misaligned_to_go - 1 : 0;
    }
    core->before = *e;
}

static void m4_jump(m4_pipeline *core, timeline *time, uint32_t target) {
    const instruction *from = core->before.op;
    time->now += from && (from->kind == BRANCH || from->kind == CALL) ? 1 : 2;
    core->next_word = target / 4, core->fetch_at = time->now;
    core->before.op = 0, core->misaligned_to_go = 0;
}
