/* After a round of warming up, `touch` faults in 256 fresh pages and `outer` 16 more of its own,
 * and `rest` leaves the CPU five times. */
#include "common.h"
#include <sys/mman.h>

static inline void fault(long pages) {
    long page = sysconf(_SC_PAGESIZE);
    if (pages == 0)
        return;
    volatile char *memory =
        mmap(NULL, pages * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (long index = 0; index < pages; index++)
        memory[index * page] = 1;
    munmap((void *)memory, pages * page);
}

TRACED void warm_up(void) {
    fault(1);
    usleep(1);
    burn_us(1);
}

TRACED void touch(void) {
    fault(256);
    NO_TAIL_CALL();
}

TRACED void outer(void) {
    touch();
    fault(16);
    NO_TAIL_CALL();
}

TRACED void rest(void) {
    for (int round = 0; round < 5; round++) {
        burn_us(20000);
        usleep(50000);
    }
}

int main(void) {
    warm_up();
    outer();
    rest();
    return 0;
}
