/* Calls the coroutine `count_to` 5 times. Each one is resumed 11 times. */
#include "common.h"
#include <coroutine>

struct Numbers {
    struct promise_type {
        Numbers get_return_object() { return {Handle::from_promise(*this)}; }
        std::suspend_always initial_suspend() { return {}; }
        std::suspend_always final_suspend() noexcept { return {}; }
        std::suspend_always yield_value(int) { return {}; }
        void return_void() {}
        void unhandled_exception() {}
    };
    using Handle = std::coroutine_handle<promise_type>;
    Handle handle;
};

__attribute__((noinline)) Numbers count_to(int last) {
    for (int number = 0; number < last; number++)
        co_yield number;
}

int main() {
    for (int round = 0; round < 5; round++) {
        Numbers numbers = count_to(10);
        while (!numbers.handle.done())
            numbers.handle.resume();
        numbers.handle.destroy();
    }
    return 0;
}
