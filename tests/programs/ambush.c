/* ambush FIRST LAST COMMAND...: has COMMAND trace this process once for each round, and signals it
 * at a random moment of attaching, tracing or detaching. It watches its own 2,000 functions to know
 * those moments, and fails if its code differs from its file afterwards.
 *
 * With LEAK set it kills the tracer's children too, until a breakpoint stays. Then it creates the
 * file `ready`, and compares again once there is a file `stop`. */
#include "common.h"
#include <signal.h>
#include <sys/prctl.h>

#define ONE(n) TRACED int f_##n(int value) { return value * 1##n + 1; }
#define TEN(n) ONE(n##0) ONE(n##1) ONE(n##2) ONE(n##3) ONE(n##4) \
               ONE(n##5) ONE(n##6) ONE(n##7) ONE(n##8) ONE(n##9)
#define HUNDRED(n) TEN(n##0) TEN(n##1) TEN(n##2) TEN(n##3) TEN(n##4) \
                   TEN(n##5) TEN(n##6) TEN(n##7) TEN(n##8) TEN(n##9)
#define THOUSAND(n) HUNDRED(n##0) HUNDRED(n##1) HUNDRED(n##2) HUNDRED(n##3) HUNDRED(n##4) \
                    HUNDRED(n##5) HUNDRED(n##6) HUNDRED(n##7) HUNDRED(n##8) HUNDRED(n##9)
THOUSAND(0)
THOUSAND(1)

enum phase { ATTACHING, ANY_TIME, DETACHING };

extern const volatile char __executable_start[], etext[];
static char *file;

static int differences(void) {
    int count = 0;
    for (const volatile char *byte = (char *)f_0000; byte < etext; byte++)
        count += *byte != file[byte - __executable_start];
    return count;
}

static long now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static pid_t start(char **command) {
    char own[16];
    snprintf(own, sizeof own, "--pid=%d", getpid());
    pid_t tracer = vfork();
    if (tracer == 0) {
        char *words[32] = {command[0], command[1], own};
        for (int index = 2; command[index]; index++)
            words[index + 1] = command[index];
        setpgid(0, 0);
        execvp(words[0], words);
        _exit(127);
    }
    return tracer;
}

static int has_exited(pid_t tracer) {
    siginfo_t info = {0};
    waitid(P_PID, tracer, &info, WEXITED | WNOHANG | WNOWAIT);
    return info.si_pid != 0;
}

/* Returns when the first breakpoint has come, or gone. */
static void await_phase(pid_t tracer, enum phase phase) {
    for (int most = 0, now; !has_exited(tracer); most = now > most ? now : most) {
        now = differences();
        if (f_0001(1) != 10002)
            abort();
        if (phase == ATTACHING ? now > 0 : now < most)
            return;
        usleep(200);
    }
}

static void kill_children(pid_t tracer) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task/%d/children", tracer, tracer);
    FILE *children = fopen(path, "r");
    for (int child; children && fscanf(children, "%d", &child) == 1;)
        kill(child, SIGKILL);
}

int main(int count, char **arguments) {
    const int signals[] = {SIGINT, SIGKILL, SIGTERM};
    int first = atoi(arguments[1]), last = atoi(arguments[2]), leaks = !!getenv("LEAK");
    long bytes = etext - __executable_start, whole_us = now_us();
    file = malloc(bytes);
    if (count < 5 || read(open("/proc/self/exe", O_RDONLY), file, bytes) != bytes)
        return 2;
    /* What outlives the tracer becomes our child, so we know when it has ended. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    int status;
    if (waitpid(start(arguments + 3), &status, 0) < 0 || status != 0)
        return 2;
    whole_us = now_us() - whole_us;
    srand(first + 1);
    for (int round = first; round < last; round++) {
        int signal = leaks ? SIGKILL : signals[(round + round / 3) % 3];
        enum phase phase = leaks ? ATTACHING : round % 3;
        pid_t tracer = start(arguments + 3);
        if (phase != ANY_TIME)
            await_phase(tracer, phase);
        if (leaks)
            kill_children(tracer);
        else
            usleep(rand() % (phase == ANY_TIME ? whole_us : 2000));
        kill(round % 2 ? -tracer : tracer, signal);
        waitpid(tracer, NULL, 0);
        /* After a signal that can be caught, the code is whole by the time that the tracer exits. */
        int left = signal == SIGKILL ? 0 : differences();
        while (wait(NULL) > 0) {
        }
        left += differences();
        if (left && leaks) {
            create_file("ready");
            await_file("stop");
            printf("%d bytes differ\n", differences());
            return 0;
        }
        if (left) {
            printf("round %d: signal %d in phase %d left %d bytes\n", round, signal, phase, left);
            return 1;
        }
    }
    printf("%d rounds left the code as it was\n", last - first);
    return 0;
}
