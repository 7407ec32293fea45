/* What a product's start-up code or C library supplies for the flags that it is built with, so that a bare image links
 * with the same flags. Each does as little as it can. */
#include <stdint.h>

#define WEAK __attribute__((weak))

WEAK const uintptr_t __stack_chk_guard = 0x00C0FFEE;
WEAK void __stack_chk_fail(void) { __builtin_trap(); }

WEAK void __cyg_profile_func_enter(void *function, void *caller) { (void)function, (void)caller; }
WEAK void __cyg_profile_func_exit(void *function, void *caller) { (void)function, (void)caller; }

/* Coverage is never reported, and nothing is ever thrown, so these are named but not called. */
WEAK void __gcov_init(void) {}
WEAK void __gcov_exit(void) {}
WEAK void __gcov_merge_add(void) {}
WEAK void __aeabi_unwind_cpp_pr0(void) {}
WEAK void __aeabi_unwind_cpp_pr1(void) {}
WEAK void __aeabi_unwind_cpp_pr2(void) {}
WEAK void __gxx_personality_v0(void) {}
