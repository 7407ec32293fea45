/* The core stays in the secure state, so this is the secure address. From QEMU, hw/arm/mps2-tz.c. */
#define MPS_UART 0x50200000
#define MPS_UART_INTERRUPT 32
#include "mps2.h"
