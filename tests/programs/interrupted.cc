// Unwinds its stack from a signal handler, wherever that has interrupted it. The macro says how:
//   -DOVERFLOW  a stack overflow becomes an exception
//   -DALARM     so does a timer's signal
//   -DEXIT      the handler ends its thread
// Without one, the handler only sets a flag, and the program throws by itself.
#include "common.h"
#include <csignal>
#include <sys/time.h>

volatile long sum;
volatile int destroyed, is_spinning, is_stopping;

struct Guard {
    ~Guard() { destroyed = destroyed + 1; }
};

extern "C" TRACED void add(int amount) { sum = sum + amount; }

extern "C" TRACED int descend(int depth) {
    volatile int below = descend(depth + 1);
    return below + depth;
}

TRACED static void give_up() { throw 0; }

// It must have no `throw`, `catch` or destructor. Each would give it a table of the places where it may be unwound,
// and C++ ends the program when a signal's handler unwinds it from any other place.
extern "C" TRACED void spin() {
    for (int round = 0; !is_stopping; round++) {
        add(round);
        is_spinning = 1;
    }
    give_up();
    NO_TAIL_CALL();
}

static void on_signal(int) {
#if defined OVERFLOW || defined ALARM
    throw 1;
#elif defined EXIT
    pthread_exit(nullptr);
#else
    is_stopping = 1;
#endif
}

TRACED static void install(int number, void (*handler)(int)) {
    struct sigaction action = {};
    action.sa_handler = handler;
    action.sa_flags = SA_ONSTACK | SA_NODEFER;
    sigaction(number, &action, nullptr);
}

static void *work(void *) {
    Guard guard;
    void (*volatile job)() = spin;
#ifdef OVERFLOW
    static char spare[1 << 17];
    stack_t stack = {spare, 0, sizeof spare};
    sigaltstack(&stack, nullptr);
    job = [] { is_spinning = 1, descend(0); };
#endif
    try {
        if (sum < 0)
            throw 2;
        job();
    } catch (int) {
    }
    return nullptr;
}

int main() {
    signal(SIGPIPE, SIG_IGN);
    install(SIGSEGV, on_signal);
    install(SIGALRM, on_signal);
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 64 << 10);
    for (int round = 0; round < 20; round++) {
        pthread_t thread;
        is_spinning = is_stopping = 0;
        pthread_create(&thread, &small, work, nullptr);
        while (!is_spinning)
            usleep(100);
#ifndef OVERFLOW
        pthread_kill(thread, SIGALRM);
#endif
        pthread_join(thread, nullptr);
    }
    printf("%d\n", destroyed);
}
