/* soak COUNT: that many publishes, imports and withdrawals, on host memory, with some that fail. */
#include <stdio.h>

#include "tests/support/agent.h"

#define CALLS_PER_ROUND 5
#define ROUNDS_PER_CLIENT 50

static int run_round(gdrclient *client, gdrclient_buffer *buffer, unsigned long round) {
    char name[32];
    snprintf(name, sizeof name, "soak-%lu", round);
    gdrclient_buffer *imported = NULL;
    int r = gdrclient_publish(client, buffer, name, NULL, &agent.error);
    if (r == 0)
        r = gdrclient_publish(client, buffer, name, NULL, &agent.error);
    if (r == 0)
        r = gdrclient_import(client, name, GDRCLIENT_HOST, NULL, &imported, &agent.error);
    gdrclient_release(imported);
    if (r == 0)
        r = gdrclient_withdraw(client, name, NULL, &agent.error);
    return r == 0 && gdrclient_withdraw(client, name, NULL, NULL) != -ENOENT ? -EPROTO : r;
}

int run_soak(void) {
    unsigned long rounds = strtoul(agent.words[1], NULL, 10) / CALLS_PER_ROUND;
    gdrclient *client = NULL;
    gdrclient_buffer *buffer = NULL;
    int r = gdrclient_alloc(agent.client, GDRCLIENT_HOST, 1, NULL, &buffer, &agent.error);
    for (unsigned long round = 0; r == 0 && round < rounds; round++) {
        if (round % ROUNDS_PER_CLIENT == 0) {
            gdrclient_close(MOVE(client));
            r = gdrclient_open(NULL, &client, &agent.error);
        }
        if (r == 0)
            r = run_round(client, buffer, round);
    }
    gdrclient_close(client);
    gdrclient_release(buffer);
    return r;
}
