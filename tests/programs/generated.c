/* Runs a loop in anonymous memory, and names it in a perf map: `early`, `late`, or only by a `link`. */
#include "common.h"

#include <sys/mman.h>

static void write_map(const char *path, void *code) {
    dprintf(open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644), "%lx 40 hot_loop\n", (long)code);
}

int main(int count, char **words) {
    /* push rbp; mov rbp, rsp; again: dec rdi; jnz again; pop rbp; ret */
    static const unsigned char loop[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};
    void *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char path[32];
    if (count != 2 || code == MAP_FAILED) abort();
    memcpy(code, loop, sizeof loop);
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    if (strcmp(words[1], "early") == 0) write_map(path, code);
    if (strcmp(words[1], "link") == 0) {
        write_map("/tmp/elsewhere", code);
        if (symlink("/tmp/elsewhere", path)) abort();
    }
    hold();
    for (clock_t end = clock() + CLOCKS_PER_SEC / 2; clock() < end;) ((void (*)(long))code)(1000000);
    if (strcmp(words[1], "late") == 0) write_map(path, code);
    create_file("done");
    pause();
}
