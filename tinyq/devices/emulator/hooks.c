/* Unicorn hooks, which in Python would be a hundred times slower. hooks.py mirrors `context`.
   Unicorn's functions come as pointers, so that this builds with no headers and no libraries. */
#include <stddef.h>
#include <stdint.h>

#include "decode_riscv.h"
#include "decode_thumb.h"
#include "dual_issue.h"
#include "packed_simd.h"
#include "single_issue.h"

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT
#endif

enum { RUNNING, RUNAWAY, ILLEGAL_INSTRUCTION, EXCEPTION, MISALIGNED };
enum { RISCV_ILLEGAL_INSTRUCTION = 2 };

enum { UNTIMED, M0PLUS_TABLE, M4_TABLE, M4, M7, D45 }; /* Pipeline in targets.py */

/* What is known of one halfword of the code. */
typedef struct {
    instruction op;                           /* that starts here, once it has been decoded */
    uint16_t block_bytes, block_instructions; /* of the block that starts here */
    uint32_t block_cycles;                    /* by a table */
    uint8_t taken_count;
} site;

/* A pipeline with its caches. All zeros is a core just out of reset. */
typedef struct {
    timeline time;
    m4_pipeline m4;
    dual_pipeline dual;
    uint32_t untimed_from; /* the address in this block that the pipeline has reached */
    site *last;
} core_state;

typedef struct {
    int (*reg_read)(void *engine, int id, void *value);
    int (*reg_write)(void *engine, int id, const void *value);
    int (*mem_read)(void *engine, uint64_t address, void *bytes, uint64_t size);
    int (*emu_stop)(void *engine);
    const uint16_t *code;
    site *sites;
    core_state *core;
    uint64_t instructions, cycles, flash_cycles, instruction_limit;
    uint32_t code_address, block_address, block_end;
    uint32_t stop_reason, stop_detail;
    uint32_t is_thumb, checks_alignment, pipeline;
    int32_t pc_id, register_ids[32];
} context;

EXPORT const uint32_t site_bytes = sizeof(site), core_state_bytes = sizeof(core_state);

static void stop(void *engine, context *c, uint32_t reason, uint32_t detail) {
    if (c->stop_reason == RUNNING) {
        c->stop_reason = reason;
        c->stop_detail = detail;
    }
    c->emu_stop(engine);
}

static uint32_t read_register(void *engine, const context *c, int id) {
    uint32_t value = 0;
    c->reg_read(engine, id, &value);
    return value;
}

static inline site *site_at(const context *c, uint32_t address) {
    const uint32_t halfword = (address - c->code_address) / 2;
    site *here = &c->sites[halfword];
    if (!here->op.bytes) here->op = c->is_thumb ? decode_thumb(c->code + halfword) : decode_riscv(c->code + halfword);
    return here;
}

static void price_block(const context *c, site *first, uint32_t address, uint32_t bytes) {
    const instruction *before = 0;
    first->block_bytes = (uint16_t)bytes, first->block_instructions = 0, first->block_cycles = 0;
    for (const uint32_t end = address + bytes; address < end; address += before->bytes) {
        const instruction *op = &site_at(c, address)->op;
        first->block_instructions++;
        first->block_cycles += c->pipeline == M0PLUS_TABLE ? m0plus_table_cycles(op) : m4_table_cycles(op, before);
        before = op;
    }
}

static void time_next(context *c, int accesses, uint32_t data_address) {
    core_state *core = c->core;
    core->last = site_at(c, core->untimed_from);
    const event e = {&core->last->op, core->untimed_from, data_address, accesses};
    if (c->pipeline == M4) {
        m4_execute(&core->m4, &core->time, &e);
    } else {
        dual_execute(&core->dual, &core->time, &e);
    }
    core->untimed_from += e.op->bytes;
}

/* Only a Thumb access is timed as it happens, since its address matters. The rest catch up. */
static void time_until(context *c, uint32_t address) {
    while (c->core->untimed_from < address) time_next(c, 0, 0);
}

static void time_block_end(context *c, uint32_t next_address) {
    core_state *core = c->core;
    const int taken = next_address != c->block_end;
    time_until(c, c->block_end);
    if (c->pipeline == M4) {
        if (taken) m4_jump(&core->m4, &core->time, next_address);
    } else if (core->last) {
        dual_branch(&core->dual, &core->time, &core->last->op, &core->last->taken_count, taken);
    }
    core->untimed_from = next_address;
}

/* A call's first block counts as a jump too, which pays for the return that ends it. */
EXPORT void on_block(void *engine, uint64_t wide_address, uint32_t bytes, context *c) {
    const uint32_t address = (uint32_t)wide_address;
    site *first = site_at(c, address);
    if (first->block_bytes != bytes) price_block(c, first, address, bytes);
    c->instructions += first->block_instructions;
    if (c->pipeline >= M4) {
        time_block_end(c, address);
    } else {
        const uint32_t jump_cycles = c->pipeline == M0PLUS_TABLE ? M0PLUS_TABLE_JUMP_CYCLES : M4_TABLE_JUMP_CYCLES;
        c->cycles += first->block_cycles + (address == c->block_end ? 0 : jump_cycles);
    }
    c->block_address = address;
    c->block_end = address + bytes;
    if (c->instructions > c->instruction_limit) stop(engine, c, RUNAWAY, 0);
}

/* Gives the chip's memories to a core that is all zeros. */
EXPORT void start_core(context *c, const flash_path *code, const flash_path *data, uint32_t flash_end,
                       uint32_t narrow_store_cycles) {
    core_state *core = c->core;
    core->time.memory.code.path = *code, core->time.memory.data.path = *data;
    core->time.flash_end = flash_end;
    core->dual.core = c->pipeline == M7 ? &CORTEX_M7 : &ANDES_D45;
    core->dual.narrow_store_cycles = narrow_store_cycles;
}

/* Brings `cycles` and `flash_cycles` up to the end of a call. They run on from one call to the next. */
EXPORT void finish_call(context *c) {
    if (c->pipeline < M4) return;
    time_until(c, c->block_end);
    c->cycles = c->core->time.now, c->flash_cycles = c->core->time.flash_cycles;
}

/* Unicorn reports an instruction that it does not know with the PC already past it. */
EXPORT void on_packed_simd_trap(void *engine, uint32_t number, context *c) {
    uint32_t word = 0;
    if (number != RISCV_ILLEGAL_INSTRUCTION) {
        stop(engine, c, EXCEPTION, number);
        return;
    }
    c->mem_read(engine, read_register(engine, c, c->pc_id) - 4, &word, 4);
    const uint32_t target = word >> 7 & 31;
    const uint32_t first = read_register(engine, c, c->register_ids[word >> 15 & 31]);
    const uint32_t second = read_register(engine, c, c->register_ids[word >> 20 & 31]);
    uint32_t result = read_register(engine, c, c->register_ids[target]);
    if (!packed_simd_execute(word, first, second, &result)) {
        stop(engine, c, ILLEGAL_INSTRUCTION, word);
    } else if (target) {
        c->reg_write(engine, c->register_ids[target], &result);
    }
}

EXPORT void on_riscv_access(void *engine, int kind, uint64_t address, int bytes, int64_t value, context *c) {
    (void)kind, (void)value;
    if (address & (uint64_t)(bytes - 1)) stop(engine, c, MISALIGNED, (uint32_t)address);
}

/* Works an access's address out from the registers. Unicorn's hooks on memory would give it, but they break IT blocks;
   and a Cortex-M lets single loads and stores be misaligned, so that check goes by the instruction anyway. */
EXPORT void on_thumb_instruction(void *engine, uint64_t wide_address, uint32_t bytes, context *c) {
    const uint32_t address = (uint32_t)wide_address;
    const instruction *op = &site_at(c, address)->op;
    (void)bytes;
    if (!op->data_bytes || (c->pipeline < M4 && !op->needs_aligned_base)) return;
    const uint32_t pc = (address + 4) & ~3u;
    const uint32_t base = op->base == THUMB_PC ? pc : read_register(engine, c, c->register_ids[op->base]);
    if (c->checks_alignment && op->needs_aligned_base && base & 3) stop(engine, c, MISALIGNED, base);
    if (c->pipeline < M4) return;
    const uint32_t index = op->index == NO_REGISTER ? 0 : read_register(engine, c, c->register_ids[op->index]);
    time_until(c, address);
    time_next(c, 1, base + (uint32_t)op->offset + (index << op->scale));
}

/* How much of a painted stack was written; paints it again. */
EXPORT uint32_t measure_stack(uint64_t *stack, uint32_t bytes, uint8_t paint) {
    const uint64_t painted = paint * 0x0101010101010101u;
    uint32_t unused = 0;
    while (unused < bytes && stack[unused / 8] == painted) unused += 8;
    while (unused < bytes && ((uint8_t *)stack)[unused] == paint) unused++;
    for (uint32_t i = unused / 8; i < bytes / 8; i++) stack[i] = painted;
    return bytes - unused;
}
