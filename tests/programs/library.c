/* A library with two versions of `answer`, an alias, and an indirect function. */
#include "common.h"

TRACED int old_answer(void) { return 41; }
TRACED int new_answer(void) { return 42; }
__asm__(".symver old_answer, answer@V1\n.symver new_answer, answer@@V2");

TRACED int original(int value) { return value + 1; }
int nickname(int value) __attribute__((alias("original")));

static TRACED int slow_way(void) { return -1; }
static TRACED int fast_way(void) { return 1; }
static volatile int is_fast = 1;
static int (*choose(void))(void) { return is_fast ? fast_way : slow_way; }
int chosen(void) __attribute__((ifunc("choose")));
