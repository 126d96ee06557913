// 30 calls of guard > relay > thrower. Every third throws through `relay` and is caught in
// `guard`. Then a thread is cancelled inside `wait_forever`, and one exception crosses `qsort`.
#include "common.h"
#include <stdexcept>
#include <string>

struct Cleanup {
    ~Cleanup() { printf("~"); }
};

namespace shop {
struct Cart {
    TRACED int add(int count) { return count; }
    TRACED int add(const char *name) { return name[0]; }
};
template <typename T> TRACED T twice(T value) { return value + value; }
} // namespace shop

TRACED int thrower(int round) {
    if (round % 3 == 0)
        throw std::runtime_error(std::to_string(round));
    return round;
}

TRACED int relay(int round) {
    Cleanup cleanup;
    return thrower(round) + 1;
}

TRACED int after_catch() { return 0; }

// Deep enough that only the catch itself shows that `relay` and `thrower` are gone.
TRACED int untraced_padding() {
    volatile char padding[4096] = {};
    return after_catch() + padding[0];
}

TRACED int guard(int round) {
    try {
        return relay(round);
    } catch (const std::exception &error) {
        printf("%s", error.what());
        return untraced_padding() - 1;
    }
}

static volatile bool is_waiting;

TRACED void wait_forever() {
    Cleanup cleanup;
    for (is_waiting = true;;)
        pause();
}

int main() {
    hold();
    for (int round = 0; round < 30; round++)
        printf("%d ", guard(round));
    shop::Cart cart;
    printf("%d\n", cart.add(1) + cart.add("a") + shop::twice(1) + (int)shop::twice(2L));
    pthread_t thread;
    pthread_create(&thread, nullptr, [](void *) -> void * { return wait_forever(), nullptr; }, nullptr);
    while (!is_waiting)
        usleep(1000);
    pthread_cancel(thread);
    pthread_join(thread, nullptr);
    try {
        int numbers[] = {2, 1};
        qsort(numbers, 2, sizeof(int), [](const void *, const void *) -> int { throw 1; });
    } catch (int) {
        puts("crossed qsort");
    }
    return 3;
}
