/* Processes that begin and end inside calls. `step` is called 5 times in a forked child, once
 * after `exec`, and never in the parent before that. */
#include "common.h"
#include <sys/wait.h>

TRACED int step(int value) { return value + 1; }

TRACED int in_fork(void) { return fork() + 1; }

TRACED int in_vfork(void) {
    if (vfork() == 0)
        _exit(0);
    return wait(NULL) > 0;
}

TRACED int in_exec(char *self) { return execl(self, self, "again", NULL) + 1; }

TRACED void in_exit(int status) { exit(status); }

/* The thread that calls `exec` takes over the main thread's id. */
static char *self;
static void *exec_in_thread(void *unused) { return in_exec(self) ? unused : NULL; }

int main(int count, char **arguments) {
    if (count > 1)
        in_exit(step(4));
    if (in_fork() == 1) {
        for (int round = 0; round < 5; round++)
            step(round);
        in_exit(0);
    }
    wait(NULL);
    in_vfork();
    self = arguments[0];
    run_threads(1, exec_in_thread);
    return 1;
}
