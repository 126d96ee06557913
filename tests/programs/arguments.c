/* Calls each function once, with arguments that the tests know. Built by gcc and by clang. */
#include "common.h"
#include <stdbool.h>
#include <sys/mman.h>

/* The optimiser can neither see what is passed nor leave it out. */
#define KEPT __attribute__((noinline, weak))

struct pair { int low; long high; };
struct mixed { double ratio; int count; };
struct floats { float x, y, z; };
struct big { long words[5]; };
struct connection { int fd; char peer[8]; unsigned is_secure : 1; int level : 5; };
struct request { const char *url; struct connection *connection; double weight; short codes[3]; };

volatile long sink;

KEPT int plain(int small, long large, unsigned char byte, bool flag, const char *text, void *address) {
    /* Registers change before the first instruction that a probe would rather be on. */
    sink = (small + 3) * large + byte + flag + (long)text + (long)address;
    return -1;
}

KEPT void after_floats(double ratio, int first, float scale, const char *text, long last) {
    sink = ratio + first + scale + (long)text + last;
}

KEPT void after_structs(struct pair pair, int first, struct mixed mixed, struct floats floats, struct big big,
                        const char *text, long last) {
    sink = pair.low + pair.high + first + mixed.ratio + mixed.count + floats.z + big.words[4] + (long)text + last;
}

KEPT struct big returns_big(int first, const char *text) {
    return (struct big){{first, (long)text}};
}

KEPT void many(long a, long b, long c, long d, long e, long f, long g, long h, int i, const char *j) {
    sink = a + b + c + d + e + f + g + h + i + (long)j;
}

KEPT const char *members(struct request *request) { return request ? request->url : NULL; }

KEPT void hostile(int number, const char *text) { sink = number + (long)text; }

/* clang's callers pass nothing for the second. */
__attribute__((noinline)) void unused(int first, int second __attribute__((unused)), int third) { sink = first + third; }

static char *map(int pages) {
    return mmap(NULL, pages * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void pass_hostile_strings(void) {
    char *pages = map(2), bytes[] = "a\xff\x1b[31m\"<b>\n";
    /* A hole would get the kernel's own page for probes. */
    mprotect(pages + 4096, 4096, PROT_NONE);
    memset(pages, 'x', 4096);
    hostile(1, NULL);
    hostile(2, (char *)0x1234);
    hostile(3, bytes);
    hostile(4, pages);
    /* It runs into the forbidden page; then it ends just before that. */
    hostile(5, pages + 4090);
    pages[4095] = 0;
    hostile(6, pages + 4090);
    hostile(7, pages + 4095 - 512);
    members(NULL);
}

/* Its page is in the file, and not yet in this process. */
static void pass_untouched_string(void) {
    int fd = open("text", O_RDWR | O_CREAT, 0666);
    if (write(fd, "untouched", 10) == 10)
        hostile(8, mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, fd, 0));
}

int main(int count, char **words) {
    char text[] = "hello", url[] = "/index.html";
    struct connection connection = {17, {'1', '2', '3', '4', '5', '6', '7', '8'}, 1, -3};
    struct request request = {url, &connection, 2.5, {200, -404, 500}};
    hold();
    if (count > 1) {
        strcmp(words[1], "hostile") ? pass_untouched_string() : pass_hostile_strings();
        return puts("done") < 0;
    }
    plain(-7, 1L << 40, 200, true, text, (void *)0x1234);
    after_floats(1.5, 11, 2.5, text, -12);
    after_structs((struct pair){-1, 2}, 3, (struct mixed){0.5, 4}, (struct floats){1, 2, 3},
                  (struct big){{5, 6, 7, 8, 9}}, text, 10);
    sink = returns_big(21, text).words[0];
    many(1, 2, 3, 4, 5, 6, 7, 8, -9, text);
    members(&request);
    unused(sink & 0, 32, count);
    return puts("done") < 0;
}
