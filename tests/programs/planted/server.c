/* A server with a planted problem, which its argument names. It runs until it is killed. */
#include "../common.h"

#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>

static const char *problem;
static pthread_mutex_t cache_lock = PTHREAD_MUTEX_INITIALIZER;
static int backend, journal;

static int is(const char *name) { return strcmp(problem, name) == 0; }

static inline __attribute__((always_inline)) void spin(long rounds) {
    for (unsigned long round = 0, state = 1; round < (unsigned long)rounds; round++) {
        state = state * 6364136223846793005 + 1;
        __asm__ volatile("" : "+r"(state));
    }
}

/* A function that only spins, for about so many microseconds, and one that only calls another. */
#define WORK(name) TRACED void name(long us) { spin(us * 700); }
#define STEP(name, callee) TRACED void name(long us) { callee(us); NO_TAIL_CALL(); }

WORK(parse) WORK(render) WORK(checksum) WORK(rebuild_index) WORK(probe_bucket) WORK(sort_entries)
WORK(compose_reply) WORK(mine) WORK(compact_log) WORK(decompress)

static void (*volatile plugin)(long) = rebuild_index;
STEP(level7, plugin) STEP(level6, level7) STEP(level5, level6) STEP(level4, level5)
STEP(level3, level4) STEP(level2, level3) STEP(route, level2)
STEP(evict_all, sort_entries) STEP(find_item, probe_bucket)

static inline __attribute__((always_inline)) void rehash(long us) { spin(us * 700); }

TRACED void insert(int is_full) {
    spin(7000);
    if (is_full) rehash(8000);
}

TRACED void load_items(int items) {
    for (int item = 0; item < items; item++) find_item(20);
}

TRACED void cache_get(void) {
    pthread_mutex_lock(&cache_lock); /* the line that waits */
    pthread_mutex_unlock(&cache_lock);
    NO_TAIL_CALL();
}

TRACED void query_backend(char is_hard) {
    if (write(backend, &is_hard, 1) != 1 || read(backend, &is_hard, 1) != 1) exit(0);
}

TRACED void flush_journal(void) {
    static char block[1 << 16];
    for (int round = 0; round < 12; round++)
        if (pwrite(journal, block, sizeof block, 0) < 0 || fdatasync(journal)) abort();
}

TRACED void grow_buffer(void) {
    enum { BYTES = 16 << 20 };
    char *buffer = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(buffer, BYTES, MADV_NOHUGEPAGE);
    for (long offset = 0; offset < BYTES; offset += 4096) buffer[offset] = 1;
    munmap(buffer, BYTES);
    NO_TAIL_CALL();
}

TRACED void back_off(void) {
    usleep(12000);
    NO_TAIL_CALL();
}

TRACED void await_ack(void) {
    poll(&(struct pollfd){backend, POLLIN, 0}, 1, 12);
    NO_TAIL_CALL();
}

TRACED void handle_request(long number) {
    int is_rare = number % 61 == 0;
    parse(40);
    if ((is("deep") || is("connections") || is("pool")) && is_rare) route(9000);
    if (is("inlined")) insert(is_rare);
    if (is("more_calls")) load_items(is_rare ? 400 : 2);
    if (is("slower")) decompress(is_rare ? 9000 : 100);
    if (is("lock") || is("two")) cache_get();
    if (is("reply")) query_backend(is_rare);
    if (is("disk") && is_rare) flush_journal();
    if (is("faults") && is_rare) grow_buffer();
    if ((is("sleep") || is("busy_sleep")) && is_rare) back_off();
    if (is("two") && number % 149 == 0) route(15000);
    if (is("decoys") || is("neighbour") || is("throttled")) checksum(600);
    if (is("decoys") && number % 97 == 0) route(6000);
    if (is("steady_varied")) checksum(100 + number * 37 % 200);
    if (is("timeout") && is_rare) await_ack();
    if (is("tail_call") && is_rare) {
        route(9000);
        return;
    }
    render(60);
    NO_TAIL_CALL();
}

static void *janitor(void *unused) {
    pthread_setname_np(pthread_self(), "janitor");
    for (;; usleep(150000)) {
        pthread_mutex_lock(&cache_lock);
        evict_all(20000);
        pthread_mutex_unlock(&cache_lock);
    }
    return unused;
}

/* It is hot, or has a tail of its own, and no request waits for it. */
static void *bystander(void *unused) {
    for (long round = 0;; round++) {
        compact_log(is("decoys") ? 300 : round % 4 ? 500 : 20000);
        usleep(is("decoys") ? 600 : 100000);
    }
    return unused;
}

static int fork_helper(const char *name) {
    if (fork() != 0) return 0;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, name);
    return 1;
}

TRACED void serve_one(int connection, long number) {
    char byte;
    if (read(connection, &byte, 1) != 1) exit(0);
    handle_request(number);
    if (write(connection, &byte, 1) != 1) exit(0);
}

static void *serve_connection(void *connection) {
    for (long number = 1; number <= 100; number++) serve_one((long)connection, number);
    return NULL;
}

/* All but one of these threads wait for work at the lock. */
static void *take_turns(void *unused) {
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    static long requests;
    for (char byte;;) {
        pthread_mutex_lock(&turn);
        long number = read(backend, &byte, 1) == 1 ? ++requests : 0;
        pthread_mutex_unlock(&turn);
        handle_request(number);
    }
    return unused;
}

int main(int count, char **words) {
    pthread_t thread;
    int ends[2];
    char byte = 0;
    if (count != 2 || socketpair(AF_UNIX, SOCK_STREAM, 0, ends)) return 2;
    problem = words[1], backend = ends[0];
    journal = open("journal", O_WRONLY | O_CREAT, 0666);
    if (is("lock") || is("two")) pthread_create(&thread, NULL, janitor, NULL);
    if (is("decoys") || is("steady_bystander")) pthread_create(&thread, NULL, bystander, NULL);
    if (is("neighbour")) stay_on_one_cpu();
    if (is("neighbour") && fork_helper("miner"))
        for (;; usleep(60000)) mine(30000);
    if (is("reply") && fork_helper("backend"))
        while (read(ends[1], &byte, 1) == 1) {
            compose_reply(byte ? 10000 : 10);
            if (write(ends[1], &byte, 1) != 1) return 0;
        }
    /* This client thinks for long now and then, which is no fault of the server's. */
    if ((is("steady_socket") || is("connections")) && fork_helper("client"))
        for (long number = 0; write(ends[1], &byte, 1) == 1 && read(ends[1], &byte, 1) == 1; number++)
            usleep(number % 53 ? 500 : 30000);
    create_file("ready");
    while (is("connections") && pthread_create(&thread, NULL, serve_connection, (void *)(long)ends[0]) == 0)
        pthread_join(thread, NULL);
    for (int count = 0; is("pool") && count < 8; count++) pthread_create(&thread, NULL, take_turns, NULL);
    while (is("pool") && write(ends[1], &byte, 1) == 1) usleep(4000);
    for (long number = 1;; number++) {
        if (is("steady_socket")) {
            serve_one(ends[0], number);
            continue;
        }
        handle_request(number);
        if (!is("busy_sleep") && !is("neighbour") && !is("throttled")) usleep(800);
    }
}
