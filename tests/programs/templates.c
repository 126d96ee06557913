/* A template compiler: it copies two of its functions into executable memory, and runs the copies.
   With -DBRIEFLY it has such memory only for the moment of each copy, and finds them through a table. */
#include "common.h"
#include <sys/mman.h>

typedef long (*formula)(long);

#ifdef BRIEFLY
#define TEMPLATE TRACED
#else
#define TEMPLATE TRACED __attribute__((section("templates")))
#endif

TEMPLATE long sum_squares(long count) {
    long sum = 0;
    for (long number = 0; number < count; number++)
        sum = sum * 7 + number * number;
    return sum;
}

volatile long result;
formula volatile table[] = {sum_squares};

TRACED void compile_and_run(void) {
#ifdef BRIEFLY
    char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, table[0], 100);
    mprotect(page, 4096, PROT_READ | PROT_EXEC);
    result = ((formula)page)(5);
    munmap(page, 4096);
#else
    extern char __start_templates[], __stop_templates[];
    static char *page;
    if (!page)
        page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, __start_templates, __stop_templates - __start_templates);
    result = ((formula)page)(5);
#endif
}

int main(void) {
    create_file("ready");
    for (int round = 0; access("stop", F_OK) != 0; round++) {
        if (round % 50 == 0)
            compile_and_run();
        result = sum_squares(round % 20 ? 100000 : 2000000);
        usleep(1000);
    }
}
