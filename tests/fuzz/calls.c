/* A workload's connection, from the framing to every method. Afterwards nothing may be charged. */
#include <fcntl.h>
#include <sys/socket.h>

#include "common/program/log.h"
#include "daemon/loop/closer.h"
#include "daemon/main/daemon.h"
#include "daemon/node/doctor/doctor.h"
#include "daemon/store/fd_bundle.h"
#include "tests/fuzz/saved_node.h"

#define TURNS 8

static Daemon *start_daemon(void) {
    static Arguments arguments = {.config.is_replay = true};
    static Activation activation;
    static ScanResult scan;
    static Daemon daemon;
    Error error;
    log_set_level(LOG_LEVEL_ERROR);
    require(daemon_init(&daemon, &arguments, &activation, &error) == 0);
    scan.snapshot = *saved_node();
    node_facts_read(&scan.facts, &scan.snapshot);
    assignment_make(&scan.assignment, &scan.facts);
    diagnosis_make(&scan.diagnosis, &scan.facts, &scan.assignment);
    daemon.scanner.result = &scan;
    return &daemon;
}

/* A first line, which has a descriptor with it, then the rest; a newline stands for each NUL. */
static void send_input(int socket, const uint8_t *data, size_t size) {
    AUTO_FREE char *input = copy_of(data, size);
    AUTO_CLOSE int chunk = file_of("x", 1);
    require(fcntl(chunk, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) == 0);
    FOR_EACH (at, input, size)
        if (*at == '\n')
            *at = '\0';
    size_t first = strlen(input);
    require(datagram_send(socket, input, &chunk, 1) == 0);
    (void)send(socket, input + first, size - first, MSG_NOSIGNAL);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static Daemon *daemon;
    if (!daemon)
        daemon = start_daemon();
    int pair[2];
    Error error;
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) == 0);
    send_input(pair[0], data, size);
    require(rpc_server_add_peer(&daemon->rpc, pair[1], SOCKET_WORKLOAD, &error) == 0);
    for (int turn = 0; turn < TURNS; turn++)
        event_base_loop(daemon->loop, EVLOOP_NONBLOCK);
    close(pair[0]);
    while (!LIST_EMPTY(&daemon->rpc.peers) || !LIST_EMPTY(&daemon->broker.registry.readers.all))
        event_base_loop(daemon->loop, EVLOOP_ONCE);
    for (Export *export; (export = TAILQ_FIRST(&daemon->broker.registry.exports));)
        registry_withdraw(export);
    fds_in_flight_list_recount(&daemon->rpc.in_flight);
    closer_drain();
    quotas_start_minute(&daemon->quotas);
    FOR_EACH_ELEMENT (used, daemon->quotas.used)
        require(used->total == 0);
    require(LIST_EMPTY(&daemon->quotas.accounts));
    return 0;
}
