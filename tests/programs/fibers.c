/* Three fibers on neighbouring stacks, each with 10 calls of task > yield. The scheduler sleeps
 * for 1 ms before each of its 33 calls of `resume`. */
#include "common.h"
#include <ucontext.h>

enum { FIBERS = 3, TASKS = 10 };
static ucontext_t scheduler, fibers[FIBERS];
static char stacks[FIBERS][64 << 10];

TRACED int yield(int fiber) { return swapcontext(&fibers[fiber], &scheduler) + 1; }

TRACED int task(int fiber) { return yield(fiber) + fiber; }

TRACED int resume(int fiber) { return swapcontext(&scheduler, &fibers[fiber]) + 1; }

static void run(int fiber) {
    for (int round = 0; round < TASKS; round++)
        printf("%d", task(fiber));
}

int main(void) {
    for (int fiber = 0; fiber < FIBERS; fiber++) {
        getcontext(&fibers[fiber]);
        fibers[fiber].uc_stack = (stack_t){.ss_sp = stacks[fiber], .ss_size = sizeof stacks[0]};
        fibers[fiber].uc_link = &scheduler;
        makecontext(&fibers[fiber], (void (*)(void))run, 1, fiber);
    }
    for (int turn = 0; turn < FIBERS * (TASKS + 1); turn++) {
        usleep(1000);
        resume(turn % FIBERS);
    }
    puts("");
    return 0;
}
