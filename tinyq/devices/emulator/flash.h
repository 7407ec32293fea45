/* A chip's flash: one array that serves a read at a time, with a cache for code and another for data. */
#ifndef TINYQ_FLASH_H
#define TINYQ_FLASH_H

#include "instruction.h"

enum { MOST_LINES = 1024 };

/* The way that code, or data, comes from the array. FlashPath in chips.py mirrors it. */
typedef struct {
    uint32_t wait_states, read_bytes;
    uint32_t lines, line_bytes, ways; /* a line fills a read at a time */
    uint32_t replaces_at_random;      /* or else the line that was used longest ago */
    uint32_t prefetches;
} flash_path;

typedef struct {
    uint32_t number, filled; /* `filled` has a bit for each read */
    uint64_t used;
} cache_line;

typedef struct {
    flash_path path;
    uint32_t last_read, prefetched_read; /* numbered by address / read_bytes; flash does not start at 0 */
    uint64_t prefetched_at, uses;
    uint32_t noise;
    cache_line lines[MOST_LINES];
} flash_port;

typedef struct {
    flash_port code, data;
    uint64_t free_at;
} flash;

static cache_line *set_of(flash_port *port, uint32_t number) {
    return port->lines + number % (port->path.lines / port->path.ways) * port->path.ways;
}

static cache_line *find_line(flash_port *port, uint32_t number) {
    cache_line *set = set_of(port, number);
    for (uint32_t way = 0; way < port->path.ways; way++)
        if (set[way].number == number) return set + way;
    return 0;
}

static cache_line *replace_line(flash_port *port, uint32_t number) {
    cache_line *set = set_of(port, number), *victim = set;
    for (uint32_t way = 1; way < port->path.ways; way++)
        if (set[way].used < victim->used) victim = set + way;
    if (port->path.replaces_at_random && victim->filled) {
        port->noise = port->noise * 1664525u + 1013904223u; /* the same on every run */
        victim = set + (port->noise >> 16) % port->path.ways;
    }
    victim->number = number, victim->filled = 0;
    return victim;
}

/* Whether the cache held a read. With `keeps`, it does afterwards. */
static int look_up(flash_port *port, uint32_t read, int keeps) {
    if (!port->path.lines) return 0;
    const uint32_t reads_per_line = port->path.line_bytes / port->path.read_bytes;
    const uint32_t number = read / reads_per_line, part = 1u << read % reads_per_line;
    cache_line *line = find_line(port, number);
    const int held = line && line->filled & part;
    if (keeps) {
        line = line ? line : replace_line(port, number);
        line->filled |= part, line->used = ++port->uses;
    }
    return held;
}

static uint64_t read_array(flash *memory, const flash_port *port, uint64_t now) {
    const uint64_t done = later(now, memory->free_at) + port->path.wait_states;
    memory->free_at = done + 1;
    return done;
}

/* When a read that starts now is done: now, unless it has to wait. */
static inline uint64_t read_flash(flash *memory, flash_port *port, uint32_t address, uint64_t now) {
    if (!port->path.wait_states) return now;
    const uint32_t read = address >> lowest_bit(port->path.read_bytes);
    if (read == port->last_read && port->path.lines) return now;
    port->last_read = read;
    if (!look_up(port, read, 1)) {
        now = read == port->prefetched_read ? later(now, port->prefetched_at) : read_array(memory, port, now);
    }
    if (port->path.prefetches && read + 1 != port->prefetched_read && !look_up(port, read + 1, 0)) {
        port->prefetched_read = read + 1;
        port->prefetched_at = read_array(memory, port, now);
    }
    return now;
}

#endif
