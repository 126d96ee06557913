/* x86-64 code that a careless probe would break. Each function is called 10 times. */
#include "common.h"

#define FUNCTION(name, code)                                                                       \
    int name(int);                                                                                 \
    __asm__(".text\n.globl " #name "\n.type " #name ", @function\n" #name ":\n.cfi_startproc\n"    \
            code "\n.cfi_endproc\n.size " #name ", .-" #name)

/* The kernel would take `vpor` for the jump that has the same opcode. */
FUNCTION(vector_first, "vpor %xmm0, %xmm0, %xmm1\nmov %edi, %eax\nret");
/* Its table is made of bytes that read as `ret`. */
FUNCTION(data_inside, "mov 1f(%rip), %eax\nret\n1: .byte 0xc3, 0xc3, 0xc3, 0xc3");
FUNCTION(overlapping, "jmp 1f + 1\n1: .byte 0xb8, 0x31, 0xc0, 0xc3, 0x90\nret");
/* The probe may move past `endbr64` and `mov`, but in the second, not into the loop. */
FUNCTION(marked, "endbr64\nmov %edi, %eax\npush %rbx\n.cfi_adjust_cfa_offset 8\n"
                 "pop %rbx\n.cfi_adjust_cfa_offset -8\nret");
FUNCTION(loop_after_marker, "endbr64\nmov $5, %eax\n1: push %rbx\n.cfi_adjust_cfa_offset 8\n"
                            "pop %rbx\n.cfi_adjust_cfa_offset -8\ndec %eax\njnz 1b\nret");

__attribute__((cold)) TRACED int complain(int round) { return round; }

TRACED int with_cold_exit(int round) {
    if (round == 3)
        return complain(round) - 4;
    NO_TAIL_CALL();
    return round;
}

int main(void) {
    for (int round = 0; round < 10; round++)
        printf("%d %x %d %d %d %d\n", __builtin_cpu_supports("avx") ? vector_first(round) : -1,
               data_inside(round), overlapping(round), marked(round), loop_after_marker(round),
               with_cold_exit(round));
    return 0;
}
