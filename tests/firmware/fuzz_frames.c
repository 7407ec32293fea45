/* Feeds the frame parser and the monitor seeded noise, damaged frames and senseless requests. */
#include "arch.h"
#include "hosted_board.c"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition) (condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1))
#define ROUNDS 20000
#define LONGEST (FRAME_MESSAGE_BYTES + 300)

void tinyq_reset(void *state) { memset(state, 0, PAYLOAD_STATE_BYTES); }
void tinyq_run(void *arena, void *state) { memmove(state, arena, PAYLOAD_STATE_BYTES); }
void tinyq_step(uint32_t index, void *arena, void *state) {
    REQUIRE(index < PAYLOAD_STEP_COUNT);
    tinyq_run(arena, state);
}

static uint32_t below(uint32_t limit) {
    static uint64_t seed = 1;
    seed = seed * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(seed >> 32) % limit;
}

static uint8_t wire[2 * LONGEST];
static size_t wire_bytes;
static void put(uint8_t byte) { wire[wire_bytes++] = byte; }

static void send(uint8_t *message, size_t size) {
    wire_bytes = 0;
    frame_send(message, size, put);
}

static size_t fill(uint8_t *bytes) {
    static const uint32_t zero_odds[] = {1, 2, 256, 1000000};
    uint32_t odds = zero_odds[below(4)];
    size_t size = 1 + below(below(2) ? 20 : LONGEST);
    for (size_t i = 0; i < size; i++) bytes[i] = below(odds) ? (uint8_t)(1 + below(255)) : 0;
    return size;
}

/* How many messages came out; each must be the one that was sent. */
static int parse_wire(frame_parser *subject, const uint8_t *message, size_t size) {
    int found = 0;
    for (size_t i = 0; i < wire_bytes; i++) {
        size_t parsed = frame_parse(subject, wire[i]);
        if (parsed) REQUIRE(parsed == size && memcmp(subject->bytes, message, size) == 0);
        found += parsed != 0;
    }
    return found;
}

static void fuzz_parser(void) {
    frame_parser *subject = calloc(1, sizeof *subject);
    uint8_t message[LONGEST + FRAME_CRC_BYTES];
    for (int round = 0; round < ROUNDS; round++) {
        size_t size = fill(message);
        wire_bytes = fill(wire);
        REQUIRE(parse_wire(subject, message, size) == 0);

        send(message, size);
        for (uint32_t damage = 1 + below(3); damage > 0; damage--) {
            wire[below((uint32_t)wire_bytes)] = (uint8_t)below(256);
        }
        wire_bytes -= below(3);
        parse_wire(subject, message, size);
        frame_parse(subject, 0);

        wire_bytes = fill(wire);
        parse_wire(subject, message, size);
        send(message, size);
        REQUIRE(parse_wire(subject, message, size) == (size <= FRAME_MESSAGE_BYTES));
    }
    free(subject);
}

static uint32_t awkward_number(void) {
    static const uint32_t edges[] = {0, FRAME_DATA_BYTES, PAYLOAD_ARENA_BYTES, PAYLOAD_STEP_COUNT, 0x80000000u};
    return edges[below(5)] + below(5) - 2;
}

static void fuzz_monitor(void) {
    uint8_t message[LONGEST + FRAME_CRC_BYTES];
    int accepted = 0;
    hosted_reset();
    for (int round = 0; round < 10 * ROUNDS; round++) {
        size_t size = fill(message);
        message[0] = round ? (uint8_t)below(CLOCK + 2) : OPEN;
        frame_put_word(message + 1, session.latest + 1);
        if (round == 0 || below(4)) {
            bool is_step = message[0] == STEP;
            uint32_t count = awkward_number();
            message[5] = (uint8_t)below(3);
            frame_put_word(message + 6 - is_step, awkward_number());
            frame_put_word(message + 10 - is_step, count);
            size = 14u - is_step + (message[0] == WRITE && count < LONGEST - 14 ? count : 0);
        }
        send(message, size);
        bool answered = hosted_receive(wire, wire_bytes) > 0;
        REQUIRE(answered == (size >= HEADER_BYTES && size <= FRAME_MESSAGE_BYTES));
        REQUIRE(check_guards() == OK);
        accepted += answered && message[0] >= STEP && reply.bytes[0] == OK;
    }
    REQUIRE(accepted > 1000);
}

int main(void) {
    fuzz_parser();
    fuzz_monitor();
    return 0;
}
