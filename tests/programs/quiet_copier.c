/* Copies `sum_squares` and runs the copy, with no sign in its own file that it makes executable memory.
   It is built in two parts, of which -DLIBRARY is a shared library, and a macro says what is where:
     -DWRAPPED        the protection and the copy both go through helpers of the program's
     -DLIBRARY_COPIES the library makes the copy
     -DLIBRARY_HAS_IT the library has the function */
#include "common.h"
#include <sys/mman.h>

long sum_squares(long count);
void *copy_code(int protection, const void *code);

#if defined LIBRARY == defined LIBRARY_HAS_IT
TRACED long sum_squares(long count) {
    long sum = 0;
    for (long number = 0; number < count; number++)
        sum = sum * 7 + number * number;
    /* No copy gets this far. */
    if (count < 0)
        abort();
    return sum;
}
#endif

#if defined LIBRARY == defined LIBRARY_COPIES
TRACED static void emit(volatile char *page, const char *code) {
    for (int at = 0; at < 200; at++)
        page[at] = code[at];
}

TRACED void *copy_code(int protection, const void *code) {
    char *page = mmap(NULL, 4096, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    emit(page, code);
    return page;
}
#endif

#ifndef LIBRARY
volatile long result;

int main(void) {
    long (*copy)(long) = copy_code(PROT_READ | PROT_WRITE | PROT_EXEC, sum_squares);
    result = copy(5) + sum_squares(5);
    return munmap(copy, 4096);
}
#endif
