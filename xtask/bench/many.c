/* 5,000 functions, f0000 to f4999. `many THREADS` has each thread call the first 100, 10 times.
 * `many THREADS all` has it call all of them, 10 times. */
#include <pthread.h>
#include <stdlib.h>

#define TEN(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7) X(n##8) X(n##9)
#define HUNDRED(X, n) TEN(X, n##0) TEN(X, n##1) TEN(X, n##2) TEN(X, n##3) TEN(X, n##4) \
    TEN(X, n##5) TEN(X, n##6) TEN(X, n##7) TEN(X, n##8) TEN(X, n##9)
#define THOUSAND(X, n) HUNDRED(X, n##0) HUNDRED(X, n##1) HUNDRED(X, n##2) HUNDRED(X, n##3) HUNDRED(X, n##4) \
    HUNDRED(X, n##5) HUNDRED(X, n##6) HUNDRED(X, n##7) HUNDRED(X, n##8) HUNDRED(X, n##9)

#define DEFINE(name) __attribute__((noipa)) int name(int value) { return value + 1; }
#define CALL(name) name(round);

THOUSAND(DEFINE, f0) THOUSAND(DEFINE, f1) THOUSAND(DEFINE, f2) THOUSAND(DEFINE, f3) THOUSAND(DEFINE, f4)

static pthread_barrier_t all_alive;
static int calls_all;

static void *work(void *unused) {
    for (int round = 0; round < 10; round++) {
        if (calls_all) {
            THOUSAND(CALL, f0) THOUSAND(CALL, f1) THOUSAND(CALL, f2) THOUSAND(CALL, f3) THOUSAND(CALL, f4)
        } else {
            HUNDRED(CALL, f00)
        }
    }
    pthread_barrier_wait(&all_alive);
    return unused;
}

int main(int words, char **word) {
    static pthread_t threads[1000];
    int count = words > 1 ? atoi(word[1]) : 1;
    calls_all = words > 2;
    pthread_barrier_init(&all_alive, NULL, count);
    for (int index = 0; index < count; index++)
        pthread_create(&threads[index], NULL, work, NULL);
    for (int index = 0; index < count; index++)
        pthread_join(threads[index], NULL);
    return 0;
}
