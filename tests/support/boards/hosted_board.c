/* Stands in for the hardware, so that the real monitor runs on this computer. */
#include "monitor.c"

#include "frame.c"

uint8_t hosted_output[4096];
size_t hosted_output_bytes;

void board_write(uint8_t byte) {
    if (hosted_output_bytes < sizeof hosted_output) hosted_output[hosted_output_bytes++] = byte;
}

/* What each call of the payload seems to take. */
uint32_t hosted_ticks, hosted_laps;
static uint32_t now;

uint32_t board_ticks(void) { return now += hosted_ticks; }
void arch_start_laps(void) {}
uint32_t arch_stop_laps(void) { return hosted_laps; }
void stack_paint(void) {}
uint32_t stack_used(void) { return 0; }
uint32_t arch_check(void) { return 0; }
void arch_drain_stores(void) {}

static void clear(volatile void *object, size_t size) {
    while (size--) ((volatile uint8_t *)object)[size] = 0;
}

/* What start-up code does after a reset. */
void hosted_reset(void) {
    clear(memory, sizeof memory);
    clear(&session, sizeof session);
    clear(&reply, sizeof reply);
    clear(&parser, sizeof parser);
    monitor_start((const uint8_t *)"", 0, 0);
}

/* Leaves what the monitor sends meanwhile in hosted_output. */
size_t hosted_receive(const uint8_t *bytes, size_t size) {
    hosted_output_bytes = 0;
    for (size_t i = 0; i < size; i++) monitor_receive(bytes[i]);
    return hosted_output_bytes;
}
