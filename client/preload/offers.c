#include "client/preload/offers.h"

#include <stdio.h>
#include <sys/queue.h>
#include <sys/socket.h>

#include "client/core/connection.h"
#include "client/core/key.h"
#include "client/core/locate.h"
#include "client/preload/guest.h"
#include "client/preload/token.h"
#include "proto/io.gdrd.broker.h"

/* How long the program can be kept waiting for one reply. */
#define REPLY_MS 2000
/* Nobody waits for the reply to a greeting. Each one given up stays in a silent gdrd's queue. */
#define GREETING_MS 60000
#define PAUSE_MIN_MS 10
#define PAUSE_MAX_MS 500

typedef struct Offer {
    TAILQ_ENTRY(Offer) link;
    OfferKind kind;
    int fd;
    FileIdentity identity;
    bool is_sent;
    char name[];
} Offer;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static TAILQ_HEAD(OfferList, Offer) offers = TAILQ_HEAD_INITIALIZER(offers);
/* Only the thread frees it, because it polls the socket without the lock. */
static Connection *connection;
/* The thread's new connection, until it becomes `connection`. A silent gdrd makes that long. */
static _Atomic(Connection *) greeted;

/* These are set before the thread starts, and do not change. */
static bool has_started;
static Text key;
static Text socket_path;
static char exporter_name[48];

/* A child that kept the socket would keep the parent's offers alive after the parent has ended. */
static void forget_offers(void) {
    Connection *link = connection ? connection : greeted;
    if (link && connection_has_its_socket(link))
        fd_close(&link->stream.fd);
    mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    TAILQ_INIT(&offers);
    connection = NULL;
    greeted = NULL;
    has_started = false;
}
CALL_IN_FORKED_CHILD(forget_offers)

static bool is_connected(void) {
    return connection && !connection->is_broken && connection_has_its_socket(connection);
}

static int call(Connection *link, Writer *request, const FdList *fds, uint64_t milliseconds,
                Error *error) {
    AUTO_MESSAGE reply = {0};
    Deadline deadline = deadline_start(milliseconds);
    writer_end_message(request);
    int r = connection_call(link, request, fds, WAIT_NOT, &deadline, &reply, error);
    /* This wakes the thread. */
    if (link->is_broken)
        shutdown(link->stream.fd, SHUT_RDWR);
    return r;
}

static int send_offers(Connection *link, Offer *const *batch, size_t count, uint64_t milliseconds,
                       Error *error) {
    static const char *const kinds[] = {
        [OFFER_EVENTS] = VALUE_IPC_FILE_KIND_EVENTS,
        [OFFER_COUNTS] = VALUE_IPC_FILE_KIND_TABLE,
        [OFFER_HANDLES] = VALUE_IPC_FILE_KIND_TABLE,
        [OFFER_SEGMENT] = VALUE_IPC_FILE_KIND_SEGMENT,
    };
    AUTO_REQUEST request = {0};
    FdList fds = {0};
    request_begin_with_key(&request, METHOD_BROKER_OFFER_IPC, &key);
    writer_string(&request, FIELD_NAME, exporter_name);
    writer_begin_array(&request, FIELD_FILES);
    FOR_EACH (offer, batch, count) {
        /* The program may have closed the descriptor, and have a file of its own there now. */
        if (!fd_has_identity((*offer)->fd, (*offer)->identity))
            continue;
        writer_begin_object(&request, NO_KEY);
        writer_string(&request, FIELD_KIND, kinds[(*offer)->kind]);
        writer_string(&request, FIELD_NAME, (*offer)->name);
        writer_uint(&request, FIELD_FD, fds.count);
        writer_end_object(&request);
        fds.fds[fds.count++] = (*offer)->fd;
    }
    writer_end_array(&request);
    return call(link, &request, &fds, milliseconds, error);
}

static void warn_of_failure(const Error *error) {
    WARN_ONCE("other containers cannot use all that this process shares, until this is mended: "
              "%s. %s",
              error->message, error->remedy);
}

/* Returns whether gdrd has taken them. A lost connection is no news, since gdrd may be restarting.
 */
static bool send_batch(Offer *const *batch, size_t count) {
    Error error;
    if (send_offers(connection, batch, count, REPLY_MS, &error) < 0) {
        if (error.code != ERROR_DAEMON_LOST)
            warn_of_failure(&error);
        return false;
    }
    FOR_EACH (offer, batch, count) {
        (*offer)->is_sent = true;
        guest_log("offered %s", (*offer)->name);
    }
    return true;
}

static void send_all_unsent(void) {
    Offer *batch[CHUNKS_PER_MESSAGE];
    size_t count = 0;
    Offer *offer;
    TAILQ_FOREACH (offer, &offers, link) {
        if (!offer->is_sent)
            batch[count++] = offer;
        if (count == 0 || (count < ARRAY_LENGTH(batch) && TAILQ_NEXT(offer, link)))
            continue;
        if (!send_batch(batch, count))
            return;
        count = 0;
    }
}

/* gdrd may have taken a file from a batch that it then refused, so `is_sent` is not asked. */
static void remove_offer(Offer *offer) {
    if (is_connected()) {
        AUTO_WRITER request = {0};
        Error ignored;
        writer_begin_call(&request, METHOD_BROKER_RETRACT_IPC, false);
        writer_string(&request, FIELD_NAME, offer->name);
        (void)call(connection, &request, NULL, REPLY_MS, &ignored);
    }
    guest_log("took back %s", offer->name);
    TAILQ_REMOVE(&offers, offer, link);
    fd_close_if_same(&offer->fd, offer->identity);
    free(offer);
}

/* Whichever process is the last to use one of PyTorch's files deletes it. */
static void remove_deleted_tables(void) {
    for (Offer *offer = TAILQ_FIRST(&offers), *next; offer; offer = next) {
        next = TAILQ_NEXT(offer, link);
        struct stat status;
        if (offer->kind == OFFER_COUNTS && fstat(offer->fd, &status) == 0 && status.st_nlink == 0)
            remove_offer(offer);
    }
}

/* Sets `greeted` to a connection on which gdrd is known to answer, if it can. It runs without the
 * lock. */
static void connect_again(void) {
    Deadline at_once = deadline_start(1);
    Connection *link = NULL;
    Error ignored;
    int socket = -1;
    if (daemon_reconnect(SOCKET_WORKLOAD, socket_path.data, &at_once, &socket, &ignored) < 0 ||
        connection_new(socket, &link, &ignored) < 0)
        return;
    greeted = link;
    if (send_offers(link, NULL, 0, GREETING_MS, &ignored) < 0)
        connection_free(atomic_exchange(&greeted, NULL));
}

/* Brings gdrd up to date, on the new connection if there is one. Returns the socket, or else -1. */
static int catch_up(bool has_hung_up) {
    HOLD(mutex);
    if (greeted) {
        guest_log("connected to gdrd again");
        connection = greeted;
        greeted = NULL;
        Offer *offer;
        TAILQ_FOREACH (offer, &offers, link)
            offer->is_sent = false;
    }
    remove_deleted_tables();
    if (!has_hung_up && is_connected())
        send_all_unsent();
    if (!has_hung_up && is_connected())
        return connection->stream.fd;
    if (connection)
        guest_log("lost the connection to gdrd");
    connection_free(MOVE(connection));
    return -1;
}

/* It also looks twice a second, to send again what a limit has refused. */
static void *keep_connected(void *unused) {
    (void)unused;
    pthread_setname_np(pthread_self(), "gdrshare");
    int pause_ms = PAUSE_MIN_MS;
    for (int socket = catch_up(false);;) {
        struct pollfd hang_up = {.fd = socket, .events = POLLRDHUP};
        if (socket >= 0) {
            socket = catch_up(poll(&hang_up, 1, PAUSE_MAX_MS) > 0);
            pause_ms = PAUSE_MIN_MS;
            continue;
        }
        poll(NULL, 0, pause_ms);
        pause_ms = pause_ms * 2 < PAUSE_MAX_MS ? pause_ms * 2 : PAUSE_MAX_MS;
        connect_again();
        socket = catch_up(false);
    }
    return NULL;
}

/* A program's name need not be text, and an export's name must be. */
static void choose_exporter_name(void) {
    snprintf(exporter_name, sizeof exporter_name, "%.32s-%x", program_invocation_short_name,
             token_get());
    for (char *at = exporter_name; *at; at++)
        if (*at <= ' ' || *at > '~')
            *at = '_';
}

/* The environment is read here, since the thread could meet a setenv() of the program. */
static int start(Error *error) {
    has_started = true;
    key_erase(&key);
    text_release(&socket_path);
    choose_exporter_name();
    int r = key_load_from_environment(&key, error);
    if (r < 0)
        return r;
    Deadline at_once = deadline_start(1);
    int socket = -1;
    r = daemon_connect(SOCKET_WORKLOAD, NULL, &at_once, &socket_path, &socket, error);
    if (r >= 0)
        r = connection_new(socket, &connection, error);
    else
        text_append(&socket_path, string_or(daemon_named_path(SOCKET_WORKLOAD, NULL),
                                            socket_path_of_system(SOCKET_WORKLOAD)));
    if (socket_path.failed)
        return error_set_no_memory(error);
    int started = guest_start_thread(keep_connected);
    if (started < 0)
        WARN_ONCE(
            "sharing will not outlast a restart of gdrd, because no thread could be started: %s",
            strerror(-started));
    return r;
}

int offers_add(OfferKind kind, const char *name, int *fd) {
    size_t name_size = strlen(name) + 1;
    Offer *offer = malloc(sizeof *offer + name_size);
    if (!offer)
        return -ENOMEM;
    *offer = (Offer){.kind = kind, .fd = fd_move(fd)};
    memcpy(offer->name, name, name_size);
    (void)file_identity_read(offer->fd, &offer->identity);

    HOLD(mutex);
    TAILQ_INSERT_TAIL(&offers, offer, link);
    Error error;
    if (!has_started && start(&error) < 0)
        warn_of_failure(&error);
    if (is_connected())
        send_batch(&offer, 1);
    return 0;
}

void offers_remove(const char *name) {
    HOLD(mutex);
    Offer *offer;
    TAILQ_FOREACH (offer, &offers, link)
        if (string_equal(offer->name, name))
            break;
    if (offer)
        remove_offer(offer);
}
