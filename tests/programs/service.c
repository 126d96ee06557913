/* A service for `datool watch`.
 *   service            serves about 1,000 requests a second. SIGUSR1 has its janitor hold their lock for
 *                      300 ms, and SIGUSR2 for good; SIGHUP makes one request compute for 200 ms.
 *   service hot        serves flat out until the file `cool` exists, and then as above.
 *   service THREADS    calls `ping` until the file `go` exists; then each thread serves one request. */
#include "common.h"

#include <semaphore.h>
#include <signal.h>
#include <sys/prctl.h>

static pthread_mutex_t cache_lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t chores;
static volatile sig_atomic_t last_signal;

#ifdef UPGRADED
/* Moves all the other code. */
TRACED void new_feature(void) { __asm__ volatile(".fill 41, 4, 0"); }
#endif

TRACED void rebuild_index(void) {
    burn_us(200000);
    NO_TAIL_CALL();
}

TRACED void cache_get(void) {
    pthread_mutex_lock(&cache_lock);
    pthread_mutex_unlock(&cache_lock);
    NO_TAIL_CALL();
}

TRACED void *serve(void *unused) {
    if (last_signal == SIGHUP) {
        last_signal = 0;
        rebuild_index();
    }
    cache_get();
    NO_TAIL_CALL();
    return unused;
}

/* Tests take its calls for the sign that all probes are live. Classic ones come one by one, in the order
 * of their addresses, so it must follow `serve`. */
TRACED void ping(void) {
    getppid();
    NO_TAIL_CALL();
}

TRACED void evict_all(void) {
    burn_us(300000);
    NO_TAIL_CALL();
}

static void *janitor(void *unused) {
    pthread_setname_np(pthread_self(), "janitor");
    for (;;) {
        if (sem_wait(&chores) != 0) continue;
        pthread_mutex_lock(&cache_lock);
        while (last_signal == SIGUSR2) pause();
        evict_all();
        pthread_mutex_unlock(&cache_lock);
    }
    return unused;
}

static void take_signal(int number) {
    last_signal = number;
    if (number != SIGHUP) sem_post(&chores);
}

int main(int count, char **words) {
    int is_hot = count > 1 && strcmp(words[1], "hot") == 0;
    pthread_t thread;
    create_file("ready");
    if (count > 1 && !is_hot) {
        for (; access("go", F_OK) != 0; usleep(5000)) ping();
        for (int left = atoi(words[1]); left > 0; left -= 10) run_threads(10, serve);
        return 0;
    }
    sem_init(&chores, 0, 0);
    signal(SIGUSR1, take_signal), signal(SIGUSR2, take_signal), signal(SIGHUP, take_signal);
    pthread_create(&thread, NULL, janitor, NULL);
    while (is_hot && access("cool", F_OK) != 0)
        for (int round = 0; round < 1000; round++) serve(NULL);
    prctl(PR_SET_TIMERSLACK, 1);
    for (;; usleep(980)) serve(NULL);
}
