/* Calls functions whose first instruction is a bad place for a probe, and prints that instruction. */
#include "common.h"

#define FUNCTION(name, code)                                                                       \
    int name(void);                                                                                \
    __asm__(".text\n.balign 16\n.globl " #name "\n.type " #name ", %function\n" #name ":\n"        \
            ".cfi_startproc\n" code "\n.cfi_endproc\n.size " #name ", .-" #name)

#ifdef __x86_64__
/* As with -mnop-mcount, and with -mfentry. */
FUNCTION(careful, ".byte 0x0f, 0x1f, 0x44, 0, 0\nmov $7, %eax\nret");
FUNCTION(nothing, "ret");
FUNCTION(calls_first, "call nothing\nxor %eax, %eax\nret");
#else
FUNCTION(careful, "ldr w0, 1f\nadd w0, w0, 0\nret");
__asm__("1: .word 7");
FUNCTION(calls_first, "mov w0, 0\nret");
#endif

int main(void) {
    hold();
    for (int round = 0; round < 10; round++)
        printf("%d %x\n", careful() + calls_first(), *(volatile unsigned *)careful);
    return 0;
}
