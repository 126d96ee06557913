/* An x86-64 coroutine that switches stacks in assembly of its own, with no telling import. */
#include "common.h"

void switch_stacks(void **save, void *resume);
__asm__(".text\nswitch_stacks: push %rbx\npush %rbp\nmov %rsp, (%rdi)\nmov %rsi, %rsp\n"
        "pop %rbp\npop %rbx\nret");

static void *main_stack, *side_stack, *memory[8192] __attribute__((aligned(16)));

TRACED int yield(void) { return switch_stacks(&side_stack, main_stack), 1; }

TRACED int resume(void) { return switch_stacks(&main_stack, side_stack), 1; }

static void run(void) {
    for (;;)
        yield();
}

int main(void) {
    memory[8188] = (void *)run;
    side_stack = &memory[8186];
    printf("%d\n", resume() + resume() + resume());
    return 0;
}
