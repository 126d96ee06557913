/* The benchmark's workloads: work MODE COUNT [THREADS]. Each prints its nanoseconds for one
 * operation. A negative COUNT is a number of seconds. Also compiles as C++. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <time.h>
#include <unistd.h>

#include "../../datool/include/datool.h"

#define TRACED __attribute__((noipa))

#ifdef __cplusplus
extern "C" {
#endif

TRACED long untraced(long value) { return value + 1; }

TRACED long leaf(long value) { return value + 1; }

/* uftrace patches no function as short as `leaf`. */
TRACED long longer_leaf(long value) { return (value ^ value >> 7) * 31; }

TRACED long branch(long value) { return untraced(value) + untraced(value + 2); }

/* As `branch` is in a build with -fcf-protection. */
__attribute__((cf_check)) TRACED long marked(long value) { return untraced(value) + untraced(value + 2); }

TRACED long described(long value, long other, const char *text) { return untraced(value) + untraced(other + *text); }

TRACED long region(long value) {
    DATOOL_BEGIN("tag");
    value = untraced(value);
    DATOOL_END("tag");
    return untraced(value) + 1;
}

static long rounds_in_a_call, calls_in_a_parent = 100;

TRACED long arithmetic(long value) {
    for (long round = 0; round < rounds_in_a_call; round++)
        __asm__ volatile("imul %0, %0" : "+r"(value));
    return value;
}

TRACED long parent(long value) {
    for (int call = 0; call < calls_in_a_parent; call++)
        value = arithmetic(value);
    __asm__ volatile("");
    return value;
}

#ifdef __cplusplus
}

struct Account {
    long balance;
    ~Account() { untraced(balance); }
    long deposit(long amount);
};

TRACED long Account::deposit(long amount) {
    Account before = *this;
    if (amount < 0)
        throw amount;
    return balance += amount;
}

static long method(long value) {
    static Account account;
    return account.deposit(value);
}

TRACED void may_throw(long value) {
    try {
        if (value == -5)
            throw value;
    } catch (long) {
    }
}
#else
#define method leaf
#endif

static long now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static long call_described(long value) {
    static char text[] = "SELECT abalance FROM pgbench_accounts WHERE aid = 1234567890123;";
    return described(value, -value, text);
}

static long system_call(long value) { return getppid() + value; }

/* Calls `leaf` five million times a second, and a little more. */
static long paced(long value) {
    static long due_ns;
    if (value % 1000 == 0) {
        due_ns = due_ns ? due_ns + 199000 : now_ns();
        while (now_ns() < due_ns) {
        }
    }
    return leaf(value);
}

static int there[2], back[2];

static long round_trip(long value) { return write(there[1], &value, 1) + read(back[0], &value, 1); }

static void *echo(void *byte) {
    while (read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1) {
    }
    return NULL;
}

static long (*operation)(long);
static long count;

static void *repeat(void *unused) {
    long start_ns = now_ns(), done = 0;
    while (count > 0 ? done < count : now_ns() - start_ns < -count * 1000000000)
        for (long end = done + 1000; done < end; done++)
            operation(done);
    printf("ns %.2f\n", (double)(now_ns() - start_ns) / done);
    return unused;
}

static int compare(const void *a, const void *b) { return *(const long *)a - *(const long *)b; }

/* Prints the median of 100 calls of `parent`; COUNT is the length of `arithmetic`'s loop, and a third
 * word the number of its calls. */
static void time_parent(void) {
    long times_ns[100];
    rounds_in_a_call = count;
    for (int run = 0; run < 100; run++) {
        long start_ns = now_ns();
        parent(run);
        times_ns[run] = now_ns() - start_ns;
    }
    qsort(times_ns, 100, sizeof(long), compare);
    printf("ns %ld\n", times_ns[49]);
}

int main(int words, char **word) {
    const char *modes[] = {"leaf", "branch", "marked", "described", "syscall", "switch", "region", "method", "paced", "longer_leaf"};
    long (*operations[])(long) = {leaf, branch, marked, call_described, system_call, round_trip, region, method, paced, longer_leaf};
    pthread_t other;
    count = atol(word[2]);
    if (!strcmp(word[1], "parent")) {
        calls_in_a_parent = words > 3 ? atol(word[3]) : calls_in_a_parent;
        return time_parent(), 0;
    }
    for (size_t mode = 0; mode < sizeof modes / sizeof *modes; mode++)
        if (!strcmp(word[1], modes[mode]))
            operation = operations[mode];
    if (operation == round_trip) {
        cpu_set_t one;
        CPU_ZERO(&one);
        CPU_SET(0, &one);
        if (sched_setaffinity(0, sizeof one, &one) || pipe(there) || pipe(back))
            return 1;
        pthread_create(&other, NULL, echo, NULL);
    }
    if (words > 3)
        pthread_create(&other, NULL, repeat, NULL);
    repeat(NULL);
    return words > 3 ? pthread_join(other, NULL) : 0;
}
