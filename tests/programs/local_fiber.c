/* `host` runs a fiber on a stack that is one of its own local variables, 10 times. */
#include "common.h"
#include <ucontext.h>

static ucontext_t caller, fiber;

TRACED void errand(void) {
    usleep(500);
    NO_TAIL_CALL();
}

TRACED int hand_over(void) { return swapcontext(&caller, &fiber) + 1; }

TRACED int host(void) {
    char stack[1 << 16];
    getcontext(&fiber);
    fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    fiber.uc_link = &caller;
    makecontext(&fiber, errand, 0);
    return hand_over() + 1;
}

int main(void) {
    for (int round = 0; round < 10; round++)
        host();
    return 0;
}
