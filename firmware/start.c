#include "start.h"

#include "board.h"
#include "monitor.h"

/* From link.ld. */
extern const uint8_t image_start[], image_end[];
extern const uint32_t data_image[];
extern uint32_t data_start[], data_end[], bss_start[], bss_end[];

__attribute__((weak)) uint32_t board_core_hz(void) { return 0; }

static _Noreturn void serve(void) {
    for (;;) monitor_receive(board_read());
}

void firmware_start(void) {
    /* Volatile, or the compiler may turn these loops into calls to a C library. */
    const uint32_t *from = data_image;
    for (volatile uint32_t *word = data_start; word < data_end; word++) *word = *from++;
    for (volatile uint32_t *word = bss_start; word < bss_end; word++) *word = 0;
    board_init();
    monitor_start(image_start, (uintptr_t)image_end - (uintptr_t)image_start, board_core_hz());
    serve();
}

void firmware_fault(uint32_t cause, uint32_t pc, uint32_t address) {
    monitor_report_fault(cause, pc, address);
    serve();
}
