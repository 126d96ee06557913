"""Prints a C++ program made from a seed: generate_program.py SEED

Its functions have every shape that could mislead a jump probe. Built with -DCOUNT, it also writes each
one's name and number of calls to stderr. A function only calls later ones, so no compiler makes a loop
of its calls.
"""

import random
import sys

FUNCTIONS = 70
HEADER = r"""
#include <cstdio>
#ifdef COUNT
static unsigned long calls[%d];
#define ENTER(index) calls[index]++
#else
#define ENTER(index) __asm__ volatile("")
#endif
#ifdef __clang__
#define TRACED extern "C" __attribute__((noinline, weak))
#else
#define TRACED extern "C" __attribute__((noipa))
#endif
typedef unsigned long word;
word memory[16];
struct Guard { word &sum; ~Guard() { memory[3] += sum; } };
extern "C" __attribute__((cold, noinline)) void rare(word x) { memory[5] ^= x; }
"""


def body(index: int, chance: random.Random) -> str:
    def number() -> int:
        return chance.choice([1, 2, 3, 7, 100, 0x12345, 0x1234567890])

    def later() -> str:
        return f"f{chance.randrange(index + 1, FUNCTIONS)}"

    def value() -> str:
        kinds = ["x", f"{number()}", f"x * {number()} + y", "memory[x % 16]", "memory[2]", "x ^ y >> 3"]
        if index < FUNCTIONS - 1:
            kinds += [f"{later()}(x + {number()}, y)", f"({later()}(y, x) + 1)"]
        return chance.choice(kinds)

    def ending() -> str:
        return chance.choice([f"return {value()};", f"y += {value()}; break;", f"x ^= {number()};"])

    cases = " ".join(f"case {case}: {ending()}" for case in range(chance.randrange(5, 10)))
    steps = [
        f"if (x % {chance.randrange(2, 6)} == 0) return {value()};",
        f"if (__builtin_expect(y % 11 == 0, 0)) {{ rare(x); y += {value()}; }}",
        f"for (word left = x % 3; left; left--) y += {value()};",
        f"switch ((x + y) % 11) {{ {cases} }}",
        f"memory[y % 16] += {value()};",
        "if (x % 29 == 0) throw y;",
        f"try {{ y += {value()}; }} catch (word caught) {{ x += caught; }}",
        f"{{ Guard guard{{y}}; y += {value()}; }}",
        "{ volatile word kept[4] = {x, y, x + y, 9}; y = kept[x % 4]; }",
        "y += (word)((double)(x % 999) * 1.5);",
    ]
    chosen = chance.sample(steps, chance.choice([0, 0, 1, 1, 2, 3, 4]))
    if chance.random() < 0.1:
        chosen.append(
            "static void *const labels[] = {&&one, &&two, &&three}; goto *labels[x % 3];"
            f" one: y += 5; two: y *= 3; three: x += {number()};"
        )
    if chance.random() < 0.15 and index < FUNCTIONS - 1:
        pointers = f"static word (*volatile next[])(word, word) = {{{later()}, {later()}}};"
        chosen.append(f"{pointers} if (y % 2) return next[x % 2](y, x){chance.choice(['', ' * 3'])};")
    return " ".join([f"ENTER({index});", *chosen, f"return {value()};"])


def program(seed: int) -> str:
    chance = random.Random(seed)
    names = [f"f{index}" for index in range(FUNCTIONS)]
    lines = [HEADER % FUNCTIONS] + [f"TRACED word {name}(word x, word y);" for name in names]
    lines += [f"word f{index}(word x, word y) {{ {body(index, chance)} }}" for index in range(FUNCTIONS)]
    lines.append(f"static word (*const all[])(word, word) = {{{', '.join(names)}}};")
    lines.append(
        r"""int main() {
    word sum = 1;
    for (word round = 0; round < 24; round++)
        for (auto function : all) {
            try { sum = sum * 31 + function(sum >> 7, round); } catch (word caught) { sum += caught + 1; }
            printf("%lx %lx\n", sum, memory[sum % 16]);
        }
#ifdef COUNT
    for (unsigned long &count : calls) fprintf(stderr, "f%d %lu\n", (int)(&count - calls), count);
#endif
}"""
    )
    return "\n".join(lines)


if __name__ == "__main__":
    print(program(int(sys.argv[1])))
