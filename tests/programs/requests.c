/* Twenty requests are accepted on one thread, and answered on another in the opposite order, 20 ms later.
 * One more is never answered, and one answer has no request. */
#include "common.h"

struct request { long id; char url[8]; };

static struct request requests[22];
volatile long sink;

TRACED void accept_request(struct request *request) { sink = request->id; }

TRACED void answer_request(int status, struct request *request) { sink = status + request->id; }

static void *answer_all(void *unused) {
    usleep(20000);
    for (int index = 19; index >= 0; index--)
        answer_request(200, &requests[index]);
    answer_request(500, &requests[21]);
    return unused;
}

int main(void) {
    for (int index = 0; index < 22; index++) {
        requests[index].id = index;
        strcpy(requests[index].url, index < 5 ? "/rare" : "/usual");
    }
    for (int index = 0; index < 21; index++)
        accept_request(&requests[index]);
    run_threads(1, answer_all);
    return puts("done") < 0;
}
