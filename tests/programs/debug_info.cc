// Waits in functions that only debug information can name, and has arguments that only it can find.
#include <string>
#include <string_view>
#include <sys/sdt.h>
#include <unistd.h>

#define TRACED __attribute__((noinline))
#define INLINED inline __attribute__((always_inline))

volatile long sink;

namespace store {
namespace {
struct Journal {
    INLINED void flush() { usleep(30000), sink = 1; } // the line that waits
};
} // namespace

static INLINED void commit() { Journal().flush(), sink = 2; }
} // namespace store

TRACED long operator""_laps(unsigned long long count) { return store::commit(), count + sink; }

struct Endpoint { int port = 443; };
struct Inbound : virtual Endpoint { int queued = 1; };
struct Outbound : virtual Endpoint { int sent = 2; };
struct Link : Inbound, Outbound { std::string host = "shop"; short hops[2][3] = {{1, 2, 3}, {4, 5, 6}}; };

TRACED void probe(Link *link, int *weights, long index) {
    __asm__ volatile("" : : "r"(link), "r"(weights) : "memory");
    DTRACE_PROBE1(links, weigh, weights[index]);
}

TRACED void measure(std::string_view text) { sink = text.size(); }

int main(int count, char **) {
    Link link;
    int weights[] = {10, 20, 30};
    probe(&link, weights, count + 1);
    measure(std::string_view("length", 4 + count));
    return 3_laps != 5;
}
