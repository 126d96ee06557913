/* A server to which things happen. Its first argument says what:
     crash    it dies of SIGSEGV, two calls below its handler, once the file `go` exists
     fork     it forks a child that serves too, once the file `go` exists, and writes that one's pid
     ticks    it spends 3 ms in each of two functions, at exactly 100 Hz, for 3 s
     spawn    it waits for `posix_spawn`, and then sleeps for 2 s
     nothing  it only serves, for others to stop it or to limit it */
#include "common.h"
#include <spawn.h>
#include <sys/stat.h>

TRACED int read_id(int *request) { return *request; }

TRACED int handle(int *request) {
    burn_us(400);
    return read_id(request) + 1;
}

TRACED int serve(int *request) { return handle(request) + 1; }

TRACED void first_half(void) { burn_us(3000); NO_TAIL_CALL(); }
TRACED void second_half(void) { burn_us(3000); NO_TAIL_CALL(); }

static void tick(void) {
    struct timespec due;
    clock_gettime(CLOCK_MONOTONIC, &due);
    for (int round = 0; round < 300; round++) {
        due.tv_nsec += 10000000;
        due.tv_sec += due.tv_nsec / 1000000000;
        due.tv_nsec %= 1000000000;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
        first_half();
        second_half();
    }
}

/* The child cannot run its program before someone opens the other end of the pipe. */
static void spawn(void) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, 0, "pipe", O_RDONLY, 0);
    mkfifo("pipe", 0666);
    hold();
    pid_t child;
    posix_spawnp(&child, "true", &actions, NULL, (char *[]){"true", NULL}, environ);
    waitpid(child, NULL, 0);
    create_file("sleeping");
    sleep(2);
}

int main(int count, char **words) {
    const char *mode = count > 1 ? words[1] : "nothing";
    if (strcmp(mode, "ticks") == 0)
        return tick(), 0;
    if (strcmp(mode, "spawn") == 0)
        return spawn(), 0;
    int id = 1, may_fork = strcmp(mode, "fork") == 0;
    create_file("ready");
    while (access("stop", F_OK) != 0) {
        int is_time = access("go", F_OK) == 0;
        if (is_time && may_fork) {
            may_fork = 0;
            if (fork() == 0)
                printf("%d\n", getpid()), fflush(stdout);
        }
        serve(is_time && strcmp(mode, "crash") == 0 ? NULL : &id);
        usleep(400);
    }
}
