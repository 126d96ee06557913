/* Copies the page of `work` to anonymous memory and puts that in its place, as servers do to get huge
 * pages for their code. Then it calls `work` 100 times. With WRITABLE it makes the page writable. */
#include "common.h"
#include <stdint.h>
#include <sys/mman.h>

enum { PAGE = 4096 };

__attribute__((aligned(PAGE))) TRACED int work(int value) { return usleep(500) + value; }

int main(void) {
    void *page = (void *)(uintptr_t)work;
#ifdef WRITABLE
    if (mprotect(page, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC) != 0)
        return 2;
#else
    void *copy = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(copy, page, PAGE);
    mprotect(copy, PAGE, PROT_READ | PROT_EXEC);
    if (mremap(copy, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, page) == MAP_FAILED)
        return 2;
#endif
    hold();
    int sum = 0;
    for (int round = 0; round < 100; round++)
        sum += work(round);
    printf("%d\n", sum);
    return 0;
}
