// A pool of workers with a planted problem, which the argument names. It runs until it is killed.
#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <fstream>
#include <future>
#include <memory>
#include <mutex>
#include <numeric>
#include <random>
#include <string>
#include <thread>
#include <vector>

#define TRACED __attribute__((noipa))
using std::chrono::microseconds;

static std::string problem;

static inline __attribute__((always_inline)) void spin_us(long us) {
    for (unsigned long round = 0, state = 1; round < us * 700UL; round++) {
        state = state * 6364136223846793005 + 1;
        asm volatile("" : "+r"(state));
    }
}

namespace shop {
struct Pricing {
    virtual ~Pricing() = default;
    virtual int price() = 0;
};
struct Flat : Pricing {
    TRACED int price() override { return spin_us(30), 1; }
};
struct Auction : Pricing {
    TRACED int price() override {
        std::vector<int> bids(120000);
        std::iota(bids.begin(), bids.end(), 0);
        std::shuffle(bids.begin(), bids.end(), std::mt19937());
        std::sort(bids.begin(), bids.end());
        return bids[7];
    }
};

struct Catalog {
    std::mutex mutex;
    TRACED int lookup() {
        std::lock_guard<std::mutex> guard(mutex);
        return 1;
    }
    TRACED int reindex() { return spin_us(20000), 1; }
    TRACED int fetch_row() { return spin_us(15), 1; }
};

TRACED int validate(bool is_bad) { return spin_us(100), is_bad ? throw 1 : 1; }
TRACED int sign_receipt() { return spin_us(9000), 1; }
TRACED int await_signature() { return std::async(std::launch::async, sign_receipt).get() + 1; }

struct Server {
    Catalog catalog;
    std::unique_ptr<Pricing> pricings[2] = {std::make_unique<Flat>(), std::make_unique<Auction>()};
    std::mutex mutex;
    std::condition_variable has_work;
    std::deque<long> queue;

    TRACED int handle(long number) {
        bool is_rare = number % 67 == 0;
        int total = pricings[problem == "virtual" && is_rare]->price() + catalog.lookup();
        for (int row = problem == "more_calls" && is_rare ? 500 : 3; row > 0; row--) total += catalog.fetch_row();
        if (problem == "future" && is_rare) total += await_signature();
        if (problem == "throw") total += validate(number % 3 == 0);
        return total;
    }

    TRACED int process_next() {
        std::unique_lock<std::mutex> guard(mutex);
        has_work.wait(guard, [this] { return !queue.empty(); });
        long number = queue.front();
        queue.pop_front();
        guard.unlock();
        try {
            return handle(number) + 1;
        } catch (int error) {
            return error;
        }
    }
};
}  // namespace shop

int main(int count, char **words) {
    if (count != 2) return 2;
    problem = words[1];
    static shop::Server server;
    for (int worker = 0; worker < (problem == "lock" ? 3 : 1); worker++)
        std::thread([] { for (;;) server.process_next(); }).detach();
    if (problem == "lock")
        std::thread([] {
            pthread_setname_np(pthread_self(), "indexer");
            for (;; std::this_thread::sleep_for(microseconds(200000))) {
                std::lock_guard<std::mutex> guard(server.catalog.mutex);
                server.catalog.reindex();
            }
        }).detach();
    std::ofstream("ready").flush();
    std::mt19937 dice;
    std::exponential_distribution<> gap_us(1.0 / 1200);
    for (long number = 1;; number++) {
        std::this_thread::sleep_for(microseconds(long(gap_us(dice))));
        std::lock_guard<std::mutex>(server.mutex), server.queue.push_back(number);
        server.has_work.notify_one();
    }
}
