/* The monitor runs a payload on request. It knows neither the model nor the hardware. */
#ifndef TINYQ_MONITOR_H
#define TINYQ_MONITOR_H

#include <stddef.h>
#include <stdint.h>

/* The payload. PAYLOAD_ARENA_BYTES, PAYLOAD_STATE_BYTES and PAYLOAD_STEP_COUNT are defined when building. */
void tinyq_reset(void *state);
void tinyq_run(void *arena, void *state);
void tinyq_step(uint32_t index, void *arena, void *state);

/* Forgets any session. The image is hashed, so that the host can tell what is really in memory. */
void monitor_start(const uint8_t *image, size_t image_bytes, uint32_t core_hz);

/* Takes a byte from the serial port, and answers if it ends a request. */
void monitor_receive(uint8_t byte);

/* Answers the request that a fault cut short. */
void monitor_report_fault(uint32_t cause, uint32_t pc, uint32_t address);

#endif
