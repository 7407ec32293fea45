/* What every pipeline shares: its time, its flash, and how it is told of an instruction. */
#ifndef TINYQ_TIMELINE_H
#define TINYQ_TIMELINE_H

#include "flash.h"

typedef struct {
    uint64_t now;
    uint64_t flash_cycles; /* how much of that time went in waiting for flash */
    uint32_t flash_end;    /* RAM lies above */
    flash memory;
} timeline;

/* One execution of an instruction. */
typedef struct {
    const instruction *op;
    uint32_t address, data_address;
    int accesses; /* whether there is a data_address: not so for an instruction that IT skips */
} event;

static int in_flash(const timeline *time, const event *e) { return e->accesses && e->data_address < time->flash_end; }

static int is_unaligned(const event *e) {
    return e->accesses && !is_multiple(e->op) && e->data_address & (e->op->data_bytes - 1u);
}

static void wait_for_flash(timeline *time, uint64_t until) {
    if (until <= time->now) return;
    time->flash_cycles += until - time->now;
    time->now = until;
}

/* Waits for each word that a load takes from flash. They are asked for `cycles_apart`, which the caller charges. */
static void load_from_flash(timeline *time, const event *e, uint32_t cycles_apart) {
    const uint32_t end = e->data_address + e->op->data_bytes;
    for (uint32_t word = e->data_address & ~3u, ahead = 0; word < end; word += 4, ahead += cycles_apart)
        wait_for_flash(time, read_flash(&time->memory, &time->memory.data, word, time->now + ahead) - ahead);
}

#endif
