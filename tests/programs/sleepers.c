/* 200 threads are asleep in one `read` at the same time. */
#include "common.h"

enum { SLEEPERS = 200 };
static int ends[2], arrived;

static void *work(void *index) {
    char bytes[SLEEPERS] = {0};
    if ((long)index < SLEEPERS) {
        __atomic_add_fetch(&arrived, 1, __ATOMIC_SEQ_CST);
        return (void *)read(ends[0], bytes, 1);
    }
    while (__atomic_load_n(&arrived, __ATOMIC_SEQ_CST) < SLEEPERS)
        usleep(1000);
    usleep(300000);
    return (void *)write(ends[1], bytes, SLEEPERS);
}

int main(void) {
    if (pipe(ends) != 0)
        return 1;
    run_threads(SLEEPERS + 1, work);
    return 0;
}
