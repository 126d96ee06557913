// Built with -fnon-call-exceptions: it throws from the handler of a fault in a function's first instruction.
#include "common.h"
#include <signal.h>

extern "C" TRACED int peek(int *pointer) { return *pointer * 1000 + 7; }

int main() {
    struct sigaction action = {};
    action.sa_handler = [](int number) { throw number; };
    action.sa_flags = SA_NODEFER;
    sigaction(SIGSEGV, &action, nullptr);
    for (int round = 0; round < 10; round++) {
        try {
            printf("%d\n", peek(round % 2 ? &round : nullptr));
        } catch (int number) {
            printf("signal %d\n", number);
        }
    }
}
