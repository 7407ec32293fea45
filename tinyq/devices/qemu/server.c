/* Runs a payload on QEMU's mps3-an547, for requests that arrive by semihosting. machine.py is the other end. */
#include <stdint.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define CFSR REGISTER(0xE000ED28)
#define MMFAR REGISTER(0xE000ED34)
#define CPACR REGISTER(0xE000ED88)
#define MPU_CTRL REGISTER(0xE000ED94)
#define MPU_RNR REGISTER(0xE000ED98)
#define MPU_RBAR REGISTER(0xE000ED9C)
#define MPU_RLAR REGISTER(0xE000EDA0)
#define MPU_MAIR0 REGISTER(0xE000EDC0)
#define HUNDREDTHS REGISTER(0x49302014)
#define TICKS REGISTER(0x49302018)

#define STACK_PAINT 0xA5A5A5A5u
#define OWN __attribute__((section(".server"), used)) /* kept apart, so that the payload's size is its own */

enum { SYS_OPEN = 1, SYS_WRITE = 5, SYS_READ = 6, SYS_EXIT = 0x18 };
enum { CALL, WRITE, READ, ALLOW, PROTECT };

typedef struct { uint32_t command, operands[4]; } request_t;
typedef struct { uint32_t fault_status, fault_address, pc, ticks, hundredths, stack_bytes, clobbered; } report_t;

extern uint32_t stack_bottom[], stack_top[], server_stack_top[];

OWN static uint32_t semihost(uint32_t operation, const void *block) {
    register uint32_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = block;
    __asm__ __volatile__("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

OWN static void transfer(uint32_t operation, uintptr_t address, uint32_t size) {
    static uint32_t handles[2];
    uint32_t *handle = &handles[operation == SYS_WRITE];
    if (!*handle) *handle = semihost(SYS_OPEN, (uint32_t[]){(uintptr_t) ":tt", operation == SYS_WRITE ? 4 : 0, 3});
    while (size) {
        const uint32_t left = semihost(operation, (uint32_t[]){*handle, address, size});
        if (left >= size) semihost(SYS_EXIT, 0); /* the other end has gone */
        address += size - left, size = left;
    }
}

/* Calls operands[0] with the others, on the payload's stack. Gives nonzero if it changed a register that it must not. */
OWN __attribute__((naked, noinline)) static uint32_t call(const uint32_t *operands __attribute__((unused))) {
    __asm__("push {r4-r11, ip, lr}\n"
            "movw r1, #:lower16:stack_top\n movt r1, #:upper16:stack_top\n"
            "mov r2, sp\n str r2, [r1]\n mov sp, r1\n"
            ".irp n, 4, 5, 6, 7, 8, 9, 10, 11\n mov r\\n, #0x7E00 + \\n\n .endr\n"
            ".irp n, 4, 5, 6, 7\n vdup.32 q\\n, r\\n\n .endr\n"
            "ldr r3, [r0]\n ldr r1, [r0, #8]\n ldr r2, [r0, #12]\n ldr r0, [r0, #4]\n"
            "blx r3\n"
            "movs r0, #0\n"
            ".irp n, 4, 5, 6, 7\n vcmp.i32 ne, q\\n, r\\n\n vmrs r1, p0\n orrs r0, r1\n .endr\n"
            ".irp n, 4, 5, 6, 7, 8, 9, 10, 11\n movw r1, #0x7E00 + \\n\n eor r1, r1, r\\n\n orrs r0, r1\n .endr\n"
            "ldr r2, [sp]\n mov sp, r2\n"
            "pop {r4-r11, ip, pc}\n");
}

OWN static void measure(const uint32_t *operands) {
    report_t report;
    const uint32_t hundredths = HUNDREDTHS, ticks = TICKS;
    report.clobbered = call(operands);
    report.ticks = TICKS - ticks, report.hundredths = HUNDREDTHS - hundredths;
    report.fault_status = report.fault_address = report.pc = 0;
    volatile uint32_t *word = stack_bottom;
    while (word < stack_top && *word == STACK_PAINT) word++;
    report.stack_bytes = (uintptr_t)stack_top - (uintptr_t)word;
    while (word < stack_top) *word++ = STACK_PAINT;
    transfer(SYS_WRITE, (uintptr_t)&report, sizeof report);
}

/* 2 * turns + 1 instructions, by which machine.py learns how the timer runs. */
OWN __attribute__((naked)) void spin(uint32_t turns __attribute__((unused))) {
    __asm__("1: subs r0, #1\n bne 1b\n bx lr\n");
}

OWN static void report_fault(const uint32_t *frame) {
    const uint32_t status = CFSR, stacking_failed = 0x1010;
    const uint32_t report[sizeof(report_t) / 4] = {status | 1u << 31, MMFAR, status & stacking_failed ? 0 : frame[6]};
    transfer(SYS_WRITE, (uintptr_t)report, sizeof report);
    semihost(SYS_EXIT, 0);
}

OWN __attribute__((naked)) static void on_fault(void) {
    __asm__("mov r0, sp\n movw r1, #:lower16:server_stack_top\n movt r1, #:upper16:server_stack_top\n mov sp, r1\n"
            "b report_fault\n");
}

OWN __attribute__((noinline)) static void serve(void) {
    for (;;) {
        request_t request;
        transfer(SYS_READ, (uintptr_t)&request, sizeof request);
        const uint32_t *operands = request.operands;
        if (request.command == CALL) measure(operands);
        if (request.command == WRITE) transfer(SYS_READ, operands[0], operands[1]);
        if (request.command == READ) transfer(SYS_WRITE, operands[0], operands[1]);
        if (request.command == ALLOW) MPU_RNR = operands[0], MPU_RBAR = operands[1], MPU_RLAR = operands[2];
        if (request.command == PROTECT) MPU_MAIR0 = 0x44 /* normal memory */, MPU_CTRL = 1;
    }
}

OWN void start(void) {
    CPACR = 0xFu << 20; /* Helium, and the FPU */
    __asm__ __volatile__("dsb\n isb" ::: "memory");
    for (volatile uint32_t *word = stack_bottom; word < stack_top; word++) *word = STACK_PAINT;
    serve();
}

/* With their own handlers off, all faults arrive as hard faults. */
__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*handlers[3])(void);
} vectors = {server_stack_top, {start, on_fault, on_fault}};
