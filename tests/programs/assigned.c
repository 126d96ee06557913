/* Each function assigns to a parameter before it runs any instruction for that, if it is optimised. */
#define KEPT __attribute__((noinline))

volatile long sink;

KEPT void advanced(const char *text, long count) { text++, count--, sink = *text, sink = count; }

KEPT void overwritten(long first, long second) { first = second, sink = first; }

KEPT void reset(long first, long second) {
    for (first = 0; first < second; first++)
        sink = first;
}

KEPT void swapped(long first, long second) {
    long old = first;
    first = second, second = old, sink = first, sink = second;
}

KEPT __attribute__((ms_abi)) void as_on_windows(long first, long second) { sink = first, sink = second; }

int main(void) {
    const char *volatile text = "/path";
    volatile long one = 1, two = 2;
    advanced(text, two), overwritten(one, two), reset(one, two), swapped(one, two), as_on_windows(one, two);
}
