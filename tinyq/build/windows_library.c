/* A library's start-up code on Windows, in place of MinGW's, which the bundled clang would take minutes to build. */
int tinyq_start(void *module, unsigned reason, void *reserved) {
    (void)module, (void)reason, (void)reserved;
    return 1;
}
