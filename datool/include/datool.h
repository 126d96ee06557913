/* Marks regions of C or C++ source for `datool trace --regions`.
 *
 *     DATOOL_BEGIN("solve");
 *     ...
 *     DATOOL_END("solve");
 *
 * A tag is one string literal. Each marker is a USDT probe: a `nop` or two, and a note in the file
 * that says where. There is nothing to link. Define DATOOL_DISABLE to leave the markers out.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0
 */
#ifndef DATOOL_H
#define DATOOL_H

#if defined(DATOOL_DISABLE) || !defined(__linux__) || !defined(__LP64__) || !defined(__GNUC__)

#define DATOOL_BEGIN(tag) ((void)sizeof("" tag))
#define DATOOL_END(tag) ((void)sizeof("" tag))

#else

#define DATOOL_BEGIN(tag) DATOOL_MARK_("datool_begin", tag)
#define DATOOL_END(tag) DATOOL_MARK_("datool_end", tag)

/* With the first `nop`, this makes room for a jump probe. */
#ifdef __x86_64__
#define DATOOL_ROOM_ ".byte 0x0f, 0x1f, 0x40, 0\n"
#else
#define DATOOL_ROOM_ ""
#endif

/* The note has the layout that SystemTap defines: three addresses, then the provider, the probe's
 * name and its arguments. "?" drops it with its code, when the linker drops a duplicate function.
 * The barriers keep the compiler from moving loads and stores across the marker. */
#define DATOOL_MARK_(provider, tag)                                                            \
    do {                                                                                       \
        (void)sizeof("" tag);                                                                  \
        __asm__ __volatile__("" ::: "memory");                                                 \
        __asm__ __volatile__(".ifndef _.stapsdt.base\n"                                        \
                             ".pushsection .stapsdt.base,\"aG\",\"progbits\",.stapsdt.base,comdat\n" \
                             ".weak _.stapsdt.base\n"                                          \
                             ".hidden _.stapsdt.base\n"                                        \
                             "_.stapsdt.base: .byte 0\n"                                       \
                             ".popsection\n"                                                   \
                             ".endif\n"                                                        \
                             "7700: nop\n" DATOOL_ROOM_                                        \
                             ".pushsection .note.stapsdt,\"?\",\"note\"\n"                     \
                             ".balign 4\n"                                                     \
                             ".4byte 8, 7702f - 7701f, 3\n"                                    \
                             ".asciz \"stapsdt\"\n"                                            \
                             "7701: .8byte 7700b, _.stapsdt.base, 0\n"                         \
                             ".asciz \"" provider "\"\n"                                       \
                             ".asciz " #tag "\n"                                               \
                             ".byte 0\n"                                                       \
                             "7702: .balign 4\n"                                               \
                             ".popsection");                                                   \
        __asm__ __volatile__("" ::: "memory");                                                 \
    } while (0)

#endif
#endif
