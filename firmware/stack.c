#include "stack.h"

#include "board.h"

#define STACK_PAINT 0x5AC3A53Cu
#define STACK_MARGIN_WORDS 16 /* a frame need not write all its words, so coming this near the end is an overflow */

extern uint32_t stack_bottom[]; /* from link.ld */

static volatile uint32_t *stack_painted_below;

/* Reads the stack pointer anew for each word, since a compiler may save registers on the stack after a first reading. */
void stack_paint(void) {
    volatile uint32_t *word = stack_bottom;
    while (word < arch_stack_pointer()) *word++ = STACK_PAINT;
    stack_painted_below = word;
}

uint32_t stack_used(void) {
    volatile uint32_t *word = stack_bottom;
    while (word < stack_painted_below && *word == STACK_PAINT) word++;
    if (word < stack_bottom + STACK_MARGIN_WORDS) return STACK_OVERFLOWED;
    return (uint32_t)((uintptr_t)stack_painted_below - (uintptr_t)word);
}
