/* The board's half of docs/protocol.md. The host's half is tinyq/devices/board/protocol.py. */
#include "monitor.h"

#include "board.h"
#include "core.h"
#include "frame.h"
#include "stack.h"

#define PROTOCOL_VERSION 1
#define HEADER_BYTES 5 /* a command or a status, then the sequence number */
#define NO_STEP UINT32_MAX

enum command { OPEN = 1, CHECK, RESET, RUN, STEP, WRITE, READ, CHECKSUM, CLOCK };
enum status { OK = 0x80, NO_SESSION, BAD_REQUEST, FAULT, GUARD_BROKEN, STACK_OVERFLOW };

/* Guards stand before, between and after the two regions. */
#define GUARD_BYTES 64
#define GUARD_VALUE 0xC3
#define PADDED(bytes) (((bytes) + 15) / 16 * 16 + GUARD_BYTES)
#define ARENA_START GUARD_BYTES
#define STATE_START (ARENA_START + PADDED(PAYLOAD_ARENA_BYTES))
#define MEMORY_BYTES (STATE_START + PADDED(PAYLOAD_STATE_BYTES))

typedef struct {
    uint32_t start, end;
} span;

static const span regions[2] = {
    {ARENA_START, ARENA_START + PAYLOAD_ARENA_BYTES},
    {STATE_START, STATE_START + PAYLOAD_STATE_BYTES},
};
static const span guards[3] = {
    {0, ARENA_START},
    {ARENA_START + PAYLOAD_ARENA_BYTES, STATE_START},
    {STATE_START + PAYLOAD_STATE_BYTES, MEMORY_BYTES},
};
static _Alignas(16) uint8_t memory[MEMORY_BYTES];

static struct {
    uint32_t bytes, crc;
} build;

static uint32_t clock_hz;

static struct {
    bool open;
    uint32_t first, latest; /* sequence numbers */
    uint32_t step;          /* the one that is running */
} session;

/* Kept until the next request, so that a repeated request is answered without being run again. */
static struct {
    size_t size;
    uint8_t bytes[FRAME_MESSAGE_BYTES + FRAME_CRC_BYTES];
} reply;

static frame_parser parser;

static void reply_word(uint32_t word) {
    frame_put_word(reply.bytes + reply.size, word);
    reply.size += 4;
}

static void send_reply(enum status status) {
    reply.bytes[0] = (uint8_t)status;
    frame_put_word(reply.bytes + 1, session.latest);
    frame_send(reply.bytes, reply.size, board_write);
}

static void set_guards(void) {
    for (int guard = 0; guard < 3; guard++) {
        for (uint32_t i = guards[guard].start; i < guards[guard].end; i++) memory[i] = GUARD_VALUE;
    }
}

static enum status open_session(void) {
    /* Noise, so that results left by an earlier session cannot pass for those of this one. */
    uint32_t noise = 1;
    for (uint32_t i = 0; i < MEMORY_BYTES; i++) {
        noise = noise * 1664525u + 1013904223u;
        memory[i] = (uint8_t)(noise >> 24);
    }
    uint32_t ticks = board_ticks();
    set_guards();
    reply_word(PROTOCOL_VERSION);
    reply_word(build.bytes);
    reply_word(build.crc);
    reply_word(board_ticks() != ticks);
    return OK;
}

static enum status check_guards(void) {
    for (uint32_t guard = 0; guard < 3; guard++) {
        for (uint32_t i = guards[guard].start; i < guards[guard].end; i++) {
            if (memory[i] == GUARD_VALUE) continue;
            reply_word(session.step);
            reply_word(guard);
            reply_word((uint32_t)(uintptr_t)&memory[i]);
            set_guards();
            return GUARD_BROKEN;
        }
    }
    return OK;
}

static uint64_t unwrap(uint32_t ticks, uint32_t laps) {
    const uint32_t laps_per_wrap = 1u << (32 - LAP_BITS), laps_in_ticks = ticks >> LAP_BITS;
    uint32_t wraps = laps > laps_in_ticks ? (laps - laps_in_ticks + laps_per_wrap / 2) / laps_per_wrap : 0;
    return (uint64_t)wraps << 32 | ticks;
}

static enum status call_payload(enum command command, uint32_t first, uint32_t count) {
    uint8_t *arena = memory + ARENA_START, *state = memory + STATE_START;
    uint64_t cycles = 0;
    uint32_t stack_bytes = 0;
    for (uint32_t index = first; index < first + count; index++) {
        session.step = command == STEP ? index : NO_STEP;
        stack_paint();
        arch_start_laps();
        uint32_t before = board_ticks();
        if (command == STEP) {
            tinyq_step(index, arena, state);
        } else if (command == RUN) {
            tinyq_run(arena, state);
        } else {
            tinyq_reset(state);
        }
        uint32_t ticks = board_ticks() - before;
        cycles += unwrap(ticks, arch_stop_laps());
        arch_drain_stores();
        uint32_t used = stack_used();
        if (used == STACK_OVERFLOWED) {
            reply_word(session.step);
            return STACK_OVERFLOW;
        }
        if (used > stack_bytes) stack_bytes = used;
        if (check_guards() != OK) return GUARD_BROKEN;
    }
    reply_word((uint32_t)cycles);
    reply_word((uint32_t)(cycles >> 32));
    reply_word(stack_bytes);
    return OK;
}

static bool within(uint32_t start, uint32_t count, uint32_t limit) { return start <= limit && count <= limit - start; }

static enum status call_steps(const uint8_t *arguments, size_t size) {
    if (size != 8) return BAD_REQUEST;
    uint32_t first = frame_get_word(arguments), count = frame_get_word(arguments + 4);
    return within(first, count, PAYLOAD_STEP_COUNT) ? call_payload(STEP, first, count) : BAD_REQUEST;
}

/* The arguments are a region, an offset and a count of bytes; for WRITE, those bytes follow. */
static enum status access_memory(enum command command, const uint8_t *arguments, size_t size) {
    if (size < 9 || arguments[0] > 1) return BAD_REQUEST;
    span region = regions[arguments[0]];
    uint32_t offset = frame_get_word(arguments + 1), count = frame_get_word(arguments + 5);
    if (!within(offset, count, region.end - region.start)) return BAD_REQUEST;
    if (size - 9 != (command == WRITE ? count : 0)) return BAD_REQUEST;
    uint8_t *place = memory + region.start + offset;
    if (command == CHECKSUM) {
        reply_word(frame_crc32(place, count));
    } else if (count > FRAME_DATA_BYTES) {
        return BAD_REQUEST;
    } else if (command == READ) {
        for (uint32_t i = 0; i < count; i++) reply.bytes[reply.size++] = place[i];
    } else {
        for (uint32_t i = 0; i < count; i++) place[i] = arguments[9 + i];
    }
    return OK;
}

static enum status execute(enum command command, const uint8_t *arguments, size_t size) {
    switch (command) {
    case OPEN:
        return open_session();
    case CHECK:
        stack_paint();
        reply_word(arch_check());
        return OK;
    case RESET:
    case RUN:
        return call_payload(command, 0, 1);
    case STEP:
        return call_steps(arguments, size);
    case WRITE:
    case READ:
    case CHECKSUM:
        return access_memory(command, arguments, size);
    case CLOCK:
        reply_word(clock_hz);
        return OK;
    }
    return BAD_REQUEST;
}

/* Does not touch the kept reply, which a session in progress may still need. */
static void refuse_stranger(uint32_t sequence) {
    uint8_t message[HEADER_BYTES + FRAME_CRC_BYTES];
    message[0] = NO_SESSION;
    frame_put_word(message + 1, sequence);
    frame_send(message, HEADER_BYTES, board_write);
}

void monitor_receive(uint8_t byte) {
    size_t size = frame_parse(&parser, byte);
    if (size < HEADER_BYTES || parser.bytes[0] >= OK) return; /* not a request: noise, or our own echo */
    enum command command = (enum command)parser.bytes[0];
    uint32_t sequence = frame_get_word(parser.bytes + 1);

    if (session.open && sequence - session.first <= session.latest - session.first) {
        if (sequence == session.latest) send_reply((enum status)reply.bytes[0]);
        return;
    }
    if (command == OPEN) {
        session.open = true;
        session.first = sequence;
    } else if (!session.open || sequence != session.latest + 1) {
        refuse_stranger(sequence);
        return;
    }
    session.latest = sequence;
    session.step = NO_STEP;
    reply.size = HEADER_BYTES;
    send_reply(execute(command, parser.bytes + HEADER_BYTES, size - HEADER_BYTES));
}

void monitor_report_fault(uint32_t cause, uint32_t pc, uint32_t address) {
    arch_stop_laps();
    reply.size = HEADER_BYTES;
    reply_word(session.step);
    if (stack_used() == STACK_OVERFLOWED) { /* the fault is only a symptom */
        send_reply(STACK_OVERFLOW);
        return;
    }
    reply_word(cause);
    reply_word(pc);
    reply_word(address);
    send_reply(FAULT);
}

void monitor_start(const uint8_t *image, size_t image_bytes, uint32_t core_hz) {
    clock_hz = core_hz;
    session.open = false;
    build.bytes = (uint32_t)image_bytes;
    build.crc = frame_crc32(image, image_bytes);
}
