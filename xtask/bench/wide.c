/* `wide threads N` runs N short threads, eight at a time, that each call `left` once.
 * `wide paths N` calls `left` and `right` along every path of N levels: 2^(N+1) - 2 call paths. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

void right(int levels);

__attribute__((noipa)) void left(int levels) {
    if (levels > 0)
        left(levels - 1), right(levels - 1);
    __asm__ volatile("" ::: "memory");
}

__attribute__((noipa)) void right(int levels) {
    if (levels > 0)
        left(levels - 1), right(levels - 1);
    __asm__ volatile("" ::: "memory");
}

static void *work(void *unused) {
    left(0);
    return unused;
}

int main(int words, char **word) {
    if (words != 3)
        return 2;
    int count = atoi(word[2]);
    if (strcmp(word[1], "paths") == 0) {
        left(count - 1), right(count - 1);
        return 0;
    }
    for (; count > 0; count -= 8) {
        pthread_t threads[8];
        for (int index = 0; index < 8; index++)
            pthread_create(&threads[index], NULL, work, NULL);
        for (int index = 0; index < 8; index++)
            pthread_join(threads[index], NULL);
    }
    return 0;
}
