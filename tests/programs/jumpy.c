/* jumpy MODE: situations in which a jump probe could harm a program. Each mode prints how often it has
 * called `step`, and aborts if anything is amiss. */
#include "common.h"
#include "datool.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>

TRACED long step(long value) { return value + 1; }

static long steps(long count) {
    long done = 0;
    while (done < count)
        done = step(done);
    return done;
}

#define FUNCTION(name, code)                                                                       \
    __asm__(".text\n.balign 16\n.globl " #name "\n.type " #name ", @function\n" #name ":\n"        \
            ".cfi_startproc\n" code "\n.cfi_endproc\n.size " #name ", .-" #name "\n.balign 16")

/* It changes no register and no flag, and its caller relies on that. */
FUNCTION(transparent, "nop\nnop\nret");
/* It returns 1 for zero through a conditional tail call, and otherwise 2. */
FUNCTION(one, "mov $1, %eax\nret");
FUNCTION(by_flags, "test %edi, %edi\nje one\nmov $2, %eax\nret");
int by_flags(int);
/* The instruction after its `ret` is the start of another function. */
__asm__(".text\n.globl cramped, neighbour\n.type cramped, @function\n.type neighbour, @function\n"
        "cramped: mov %edi, %eax\nret\n.size cramped, 3\nneighbour: mov $7, %eax\nret\n.size neighbour, 6");
int cramped(int);

#define EACH_REGISTER ".irp name, rax, rbx, rcx, rdx, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15\n"

/* Calls `transparent` with these flags and with a different value in each register, and returns the flags
 * after that. It traps if a register has changed. */
FUNCTION(flags_after, "push %rbx\npush %r12\npush %r13\npush %r14\npush %r15\npush %rdi\npopf\n"
                      ".set value, 1\n" EACH_REGISTER "mov $-value, %\\name\n.set value, value + 1\n.endr\n"
                      "call transparent\npushf\ncld\n"
                      ".set value, 1\n" EACH_REGISTER "cmp $-value, %\\name\njne 1f\n.set value, value + 1\n.endr\n"
                      "pop %rax\npop %r15\npop %r14\npop %r13\npop %r12\npop %rbx\nret\n1: ud2");
long flags_after(long);

/* It calls nothing, so its array is in the red zone, below the stack pointer. */
TRACED long in_red_zone(long value) {
    volatile long kept[14];
    for (int index = 0; index < 14; index++)
        kept[index] = value + index;
    DATOOL_BEGIN("sum");
    for (int index = 0; index < 14; index++)
        value += kept[index];
    DATOOL_END("sum");
    return value;
}

static long state(void) {
    /* Carry, parity, adjust, zero, sign, direction and overflow. */
    const long all_flags = 0xcd5;
    errno = 77;
    for (long flags = 0; flags <= all_flags; flags++)
        if (!(flags & ~all_flags) && (flags_after(flags) & all_flags) != flags)
            abort();
    for (int round = 0; round < 10; round++)
        if (in_red_zone(round) != 15 * round + 91 || by_flags(round % 2) != 1 + round % 2 ||
            cramped(round) != round)
            abort();
    return steps(*(volatile int *)&errno);
}

static volatile long handled;
static sigjmp_buf *volatile escape;

static void on_alarm(int number) {
    handled = step(handled);
    if (escape)
        siglongjmp(*escape, number);
}

static void set_alarms(long interval_us) {
    struct itimerval timer = {{0, interval_us}, {0, interval_us}};
    signal(SIGALRM, interval_us ? on_alarm : SIG_IGN);
    setitimer(ITIMER_REAL, &timer, NULL);
}

/* Most of the time goes into probes, so most signals interrupt one. */
static long signals(void) {
    long done = 0;
    set_alarms(200);
    while (handled < 300 && done < 200000)
        done += steps(100);
    set_alarms(0);
    return done + handled;
}

TRACED long spin(long value) { return value + 1; }

/* Leaves probes halfway through, for good. Later ones must still work. */
static long escapes(void) {
    static sigjmp_buf back;
    if (!sigsetjmp(back, 1)) {
        escape = &back;
        set_alarms(200);
    }
    while (handled < 200)
        spin(0);
    set_alarms(0);
    usleep(100000);
    for (int burst = 0; burst < 30; burst++, usleep(30000))
        steps(200);
    return handled + 30 * 200;
}

static int in_clone(void *count) { return steps((long)count) == 0; }

/* Neither of the last two children has thread-local storage of its own. */
static long children(void) {
    static char stack[1 << 16];
    if (fork() == 0)
        _exit(steps(20) == 0);
    if (vfork() == 0)
        _exit(steps(30) == 0);
    clone(in_clone, stack + sizeof stack, CLONE_VM | SIGCHLD, (void *)40);
    for (int status; wait(&status) > 0;)
        if (status != 0)
            abort();
    return steps(10);
}

static void finish(long count) {
    char line[32];
    syscall(SYS_exit, write(1, line, sprintf(line, "%ld\n", count)) < 0);
}

/* From here on, any system call but `write` and `exit` kills. */
static void filtered(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_write, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){5, rules}) != 0)
        abort();
    finish(steps(100));
}

/* So does reading the time-stamp counter. */
static void strict(void) {
    long done = steps(50);
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) != 0)
        abort();
    finish(done + steps(50));
}

/* Shows what it has inherited. */
static long inheritance(void) {
    sigset_t blocked;
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    printf("%d", sigismember(&blocked, SIGTERM));
    for (int descriptor = 3; descriptor < 64; descriptor++)
        printf("%d", fcntl(descriptor, F_GETFD) >= 0);
    puts("");
    return steps(1);
}

/* Calls `step` until the file `stop` appears, and says when it has begun. */
static long until_stopped(void) {
    FILE *ready = fopen("pid", "w");
    fprintf(ready, "%d\n", getpid());
    fclose(ready);
    for (create_file("ready"); access("stop", F_OK) != 0; usleep(1000))
        steps(1000);
    return steps(5);
}

int main(int count, char **words) {
    const char *mode = count > 1 ? words[1] : "";
    if (!strcmp(mode, "filtered"))
        filtered();
    if (!strcmp(mode, "strict"))
        strict();
    if (!strcmp(mode, "exec")) {
        steps(3);
        execl("/proc/self/exe", words[0], "later", NULL);
    }
    if (!strcmp(mode, "later"))
        await_file("go");
    printf("%ld\n", !strcmp(mode, "state")         ? state()
                    : !strcmp(mode, "signals")     ? signals()
                    : !strcmp(mode, "escapes")     ? escapes()
                    : !strcmp(mode, "children")    ? children()
                    : !strcmp(mode, "inheritance") ? inheritance()
                    : !strcmp(mode, "until")       ? until_stopped()
                                                   : steps(4));
    return 0;
}
