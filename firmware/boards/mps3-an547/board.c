/* The core stays in the secure state, so this is the secure address. From QEMU, hw/arm/mps2-tz.c. */
#define MPS_UART 0x59303000
#define MPS_UART_INTERRUPT 33
#include "mps2.h"
