/* Reads lines such as `map_id: 7` from `fdinfo`, and prints how many of those objects still exist. */
#include "common.h"
#include <linux/bpf.h>
#include <sys/syscall.h>

int main(void) {
    char kind[16];
    unsigned id, alive = 0;
    while (scanf("%15s %u", kind, &id) == 2) {
        union bpf_attr next = {.start_id = id - 1};
        int command = kind[0] == 'm'   ? BPF_MAP_GET_NEXT_ID
                      : kind[0] == 'p' ? BPF_PROG_GET_NEXT_ID
                                       : BPF_LINK_GET_NEXT_ID;
        if (syscall(SYS_bpf, command, &next, sizeof next) == 0)
            alive += next.next_id == id;
        else if (errno != ENOENT)
            return 1;
    }
    printf("%u\n", alive);
    return 0;
}
