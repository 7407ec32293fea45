/* A program's start-up code on Windows, in place of MinGW's, which the bundled clang would take minutes to build. */

/* From Windows' own C library, ucrtbase.dll. */
int _configure_narrow_argv(int mode);
int *__p___argc(void);
char ***__p___argv(void);
_Noreturn void exit(int status);

int main(int count, char **arguments);

void __main(void) {} /* which would run constructors */

void tinyq_start(void) {
    _configure_narrow_argv(1); /* without expanding wildcards */
    exit(main(*__p___argc(), *__p___argv()));
}
