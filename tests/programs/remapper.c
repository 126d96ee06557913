/* Changes its own mappings between two rounds of calls, and ends at once. Its argument says how:
     low      it maps over all memory below itself, as emulators do; build it without PIE
     discard  it gives its clean pages of code back
     twice    it loads a second copy of its library */
#include "common.h"
#include <dlfcn.h>
#include <sys/mman.h>

volatile long sum;

#ifdef LIBRARY
void shared_work(int amount) { sum += amount, sum ^= amount; }
#else
void shared_work(int amount);

TRACED void work(int amount) { sum += amount, sum ^= amount; }

int main(int count, char **words) {
    extern char __executable_start[], etext[];
    const char *mode = count > 1 ? words[1] : "";
    void (*second)(int) = shared_work;
    for (int round = 0; round < 500; round++)
        work(round), shared_work(round);
    if (strcmp(mode, "low") == 0)
        mmap((void *)0x10000, (long)__executable_start - 0x10000, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    if (strcmp(mode, "discard") == 0)
        madvise(__executable_start, etext - __executable_start, MADV_DONTNEED);
    if (strcmp(mode, "twice") == 0)
        second = dlsym(dlmopen(LM_ID_NEWLM, "libremapper.so", RTLD_NOW), "shared_work");
    for (int round = 0; round < 500; round++)
        work(round), second(round);
    printf("%d\n", malloc(100000) != NULL);
}
#endif
