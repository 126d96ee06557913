/* Prints how many eBPF programs, links and maps the kernel holds. */
#include "common.h"
#include <linux/bpf.h>
#include <sys/syscall.h>

static int count(int command) {
    union bpf_attr next = {0};
    int found = 0;
    for (; syscall(SYS_bpf, command, &next, sizeof next) == 0; found++)
        next.start_id = next.next_id;
    if (errno != ENOENT)
        exit(1);
    return found;
}

int main(void) {
    printf("%d %d %d\n", count(BPF_PROG_GET_NEXT_ID), count(BPF_LINK_GET_NEXT_ID), count(BPF_MAP_GET_NEXT_ID));
    return 0;
}
