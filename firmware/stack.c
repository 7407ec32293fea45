#include "stack.h"

#include "board.h"

#define STACK_PAINT 0x5AC3A53Cu
#define STACK_MARGIN_WORDS 16 /* a frame need not write all its words, so coming this near the end is an overflow */

extern uint32_t stack_bottom[]; /* from link.ld */

static uint32_t *stack_painted_below;

void stack_paint(void) {
    stack_painted_below = arch_stack_pointer();
    for (volatile uint32_t *word = stack_bottom; word < stack_painted_below; word++) *word = STACK_PAINT;
}

uint32_t stack_used(void) {
    volatile uint32_t *word = stack_bottom;
    while (word < stack_painted_below && *word == STACK_PAINT) word++;
    if (word < stack_bottom + STACK_MARGIN_WORDS) return STACK_OVERFLOWED;
    return (uint32_t)((uintptr_t)stack_painted_below - (uintptr_t)word);
}
