/* A wait that gives up, so that a clock which never comes leaves a slow board and not a dead one. */
#ifndef TINYQ_BOUNDED_WAIT_H
#define TINYQ_BOUNDED_WAIT_H

#include <stdbool.h>

#include "board.h"

#define BOUNDED_WAIT_POLLS 100000u /* at least 6 ms at 64 MHz, where a PLL or a regulator needs under one */

/* Whether the register's `mask` bits came to hold `value`. */
static inline bool bounded_wait(uint32_t address, uint32_t mask, uint32_t value) {
    for (uint32_t poll = 0; poll < BOUNDED_WAIT_POLLS; poll++) {
        if ((REGISTER(address) & mask) == value) return true;
    }
    return false;
}

static inline bool bounded_wait_set(uint32_t address, uint32_t bits) { return bounded_wait(address, bits, bits); }

#endif
