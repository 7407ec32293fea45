/* Runs a payload on this computer, for requests on standard input. host.py is the other end. */
#define _POSIX_C_SOURCE 200112L
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

static void CALLBACK give_up(void *context, BOOLEAN fired) {
    (void)context, (void)fired;
    fputs("it was still running when its time was up\n", stderr);
    fflush(stderr);
    _exit(1);
}

static void alarm(unsigned seconds) {
    static HANDLE timer;
    if (timer) DeleteTimerQueueTimer(NULL, timer, NULL);
    timer = NULL;
    if (seconds) CreateTimerQueueTimer(&timer, NULL, give_up, NULL, seconds * 1000, 0, 0);
}
#else
#include <unistd.h>
#endif

/* AddressSanitizer sees every stray access, but only outside the allocation. */
#if defined(__SANITIZE_ADDRESS__)
#define GUARD_BYTES 0
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define GUARD_BYTES 0
#endif
#endif
#ifndef GUARD_BYTES
#define GUARD_BYTES 1024
#endif

void tinyq_reset(void *state);
void tinyq_run(void *arena, void *state);
void tinyq_step(uint32_t index, void *arena, void *state);

enum { RESET, RUN, STEP, WRITE, READ };
enum { ARENA, STATE, REGIONS };

static uint8_t guard[GUARD_BYTES + 1];

static void fill_with_noise(uint8_t *bytes, size_t size) {
    static uint32_t seed = 1;
    while (size--) *bytes++ = (uint8_t)((seed = seed * 1664525u + 1013904223u) >> 24);
}

static uint8_t *allocate(size_t size) {
    uint8_t *block = malloc(size + 2 * GUARD_BYTES);
    if (!block) abort();
    memcpy(block, guard, GUARD_BYTES);
    fill_with_noise(block + GUARD_BYTES, size);
    memcpy(block + GUARD_BYTES + size, guard, GUARD_BYTES);
    return block + GUARD_BYTES;
}

/* The arguments are the sizes of the arena and the state, and the seconds that a call may take. */
int main(int count, char **arguments) {
    static const char *const overruns[REGIONS] = {"it wrote outside the arena\n", "it wrote outside the state\n"};
    static uint8_t *regions[REGIONS];
    size_t sizes[REGIONS];
    struct { uint32_t command, index, offset, size; } request;
    if (count != 4) return 2;
#ifdef _WIN32
    _setmode(_fileno(stdin), _O_BINARY);
    _setmode(_fileno(stdout), _O_BINARY);
#endif
    fill_with_noise(guard, sizeof guard);
    for (int i = 0; i < REGIONS; i++) {
        sizes[i] = strtoul(arguments[1 + i], NULL, 10);
        regions[i] = allocate(sizes[i]);
    }
    while (fread(&request, sizeof request, 1, stdin) == 1) {
        if (request.command == WRITE) {
            if (fread(regions[request.index] + request.offset, 1, request.size, stdin) != request.size) return 2;
            continue;
        }
        alarm((unsigned)atoi(arguments[3]));
        if (request.command == RESET) tinyq_reset(regions[STATE]);
        if (request.command == RUN) tinyq_run(regions[ARENA], regions[STATE]);
        if (request.command == STEP) tinyq_step(request.index, regions[ARENA], regions[STATE]);
        alarm(0);
        for (int i = 0; i < REGIONS; i++) {
            if (memcmp(regions[i] - GUARD_BYTES, guard, GUARD_BYTES) || memcmp(regions[i] + sizes[i], guard, GUARD_BYTES)) {
                fputs(overruns[i], stderr);
                return 1;
            }
        }
        if (request.command == READ) fwrite(regions[request.index] + request.offset, 1, request.size, stdout);
        putchar(0);
        fflush(stdout);
    }
    return 0;
}
