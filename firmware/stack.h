/* Measures the stack: call paint, then whatever is to be measured, then used. */
#ifndef TINYQ_STACK_H
#define TINYQ_STACK_H

#include <stdint.h>

#define STACK_OVERFLOWED UINT32_MAX

void stack_paint(void);
uint32_t stack_used(void);

#endif
