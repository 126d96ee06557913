/* Runs a command under empty eBPF programs: the least that any eBPF tracer can cost.
 *   floor OFFSET COMMAND...     a uprobe and a uretprobe in the command's file, as multi links
 *   floor syscalls COMMAND...   the two system-call tracepoints */
#include <linux/bpf.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* Newer than Debian 12's headers. */
enum { UPROBE_MULTI = 48 };
struct multi_link {
    uint32_t program, target, attach_type, flags;
    uint64_t path, offsets, counters, cookies;
    uint32_t count, is_return, pid, padding;
};

static int bpf(int command, void *attributes, size_t size) {
    int result = syscall(SYS_bpf, command, attributes, size);
    if (result < 0)
        perror("floor: bpf"), exit(1);
    return result;
}

static int load_empty(int type, int attach_type) {
    struct bpf_insn code[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K}, {.code = BPF_JMP | BPF_EXIT}};
    static union bpf_attr load;
    load.prog_type = type, load.expected_attach_type = attach_type;
    load.insns = (uintptr_t)code, load.insn_cnt = 2, load.license = (uintptr_t) "GPL";
    return bpf(BPF_PROG_LOAD, &load, sizeof load);
}

int main(int count, char **word) {
    int go[2], status;
    if (count < 3 || pipe(go))
        return 2;
    pid_t child = fork();
    if (child == 0)
        return close(go[1]), read(go[0], &status, 1) == 1 ? execv(word[2], word + 2) : 1;
    for (int is_exit = 0; is_exit < 2; is_exit++) {
        if (!strcmp(word[1], "syscalls")) {
            static union bpf_attr open;
            open.raw_tracepoint.name = (uintptr_t)(is_exit ? "sys_exit" : "sys_enter");
            open.raw_tracepoint.prog_fd = load_empty(BPF_PROG_TYPE_RAW_TRACEPOINT, 0);
            bpf(BPF_RAW_TRACEPOINT_OPEN, &open, sizeof open);
            continue;
        }
        uint64_t offset = strtoull(word[1], NULL, 16);
        struct multi_link link = {
            .program = load_empty(BPF_PROG_TYPE_KPROBE, UPROBE_MULTI), .attach_type = UPROBE_MULTI,
            .path = (uintptr_t)word[2], .offsets = (uintptr_t)&offset, .count = 1,
            .is_return = is_exit, .pid = child};
        bpf(BPF_LINK_CREATE, &link, sizeof link);
    }
    return write(go[1], "", 1) != 1 || wait(&status) < 0 || status != 0;
}
