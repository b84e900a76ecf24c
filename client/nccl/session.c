#include "client/nccl/session.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "client/core/key.h"
#include "client/core/locate.h"
#include "common/hex.h"
#include "proto/formats/relay.h"
#include "proto/io.gdrd.broker.h"

/* gdrd may restart, or an idle relay exit, just while a rank joins. */
#define JOIN_TRIES 4
#define JOIN_PAUSE_US 100000

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* This guards changes to the list against fork(), which must not wait for the relay. */
static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, Session) sessions;

static void lock_list(void) {
    pthread_mutex_lock(&list_lock);
}

static void unlock_list(void) {
    pthread_mutex_unlock(&list_lock);
}

/* A child that kept the socket, such as a worker of a data loader, would hide its parent's death
 * from the relay, and the other ranks would wait for ever. */
static void leave_sessions_to_parent(void) {
    Session *session;
    LIST_FOREACH (session, &sessions, entry)
        fd_close(&session->connection->stream.fd);
    pthread_mutex_init(&lock, NULL);
    unlock_list();
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(lock_list, unlock_list, leave_sessions_to_parent);
}

void sessions_lock(void) {
    pthread_mutex_lock(&lock);
}

void sessions_unlock(void) {
    pthread_mutex_unlock(&lock);
}

bool session_is_lost(const Session *session) {
    struct pollfd end = {.fd = session->connection->stream.fd, .events = POLLRDHUP};
    return end.fd < 0 || poll(&end, 1, 0) > 0;
}

/* This makes sure that the relay and the other ranks give up on this one too. */
static void hang_up(const Session *session) {
    shutdown(session->connection->stream.fd, SHUT_RDWR);
}

int session_bear_silence(Session *session, Silence *silence, Error *error) {
    int r = silence_extend(silence, &session->patience, error);
    if (r < 0)
        hang_up(session);
    return r;
}

int error_set_relay_lost(Error *error) {
    return error_set(error, ERROR_COPY_FAILED,
                     "Start the job again. If it recurs, look in gdrd's log, and in dmesg for a "
                     "fault of the GPU.",
                     "gdrd's relay has ended or does not answer");
}

void session_begin_request(Writer *request, const char *kind) {
    writer_begin_object(request, NO_KEY);
    writer_string(request, FIELD_REQUEST, kind);
}

typedef struct {
    Session *session;
    Silence silence;
    Error failure;
} ReplyWait;

static bool gives_up(void *context) {
    ReplyWait *wait = context;
    return session_bear_silence(wait->session, &wait->silence, &wait->failure) < 0;
}

int session_call(Session *session, Writer *request, const FdList *fds, Message *ret, Error *error) {
    Connection *connection = session->connection;
    if (connection->is_broken)
        return error_set_relay_lost(error);
    writer_end_object(request);
    AUTO_MESSAGE unwanted = {0};
    ReplyWait wait = {.session = session};
    Deadline deadline = deadline_start(0);
    deadline_set_check(&deadline, gives_up, &wait);
    int r = connection_call(connection, request, fds, WAIT_WITHOUT_END, &deadline,
                            ret ? ret : &unwanted, error);
    if (r == 0 || !connection->is_broken)
        return r;
    hang_up(session);
    if (error->code == ERROR_INTERRUPTED) {
        *error = wait.failure;
        return error_result(error);
    }
    return error->code == ERROR_SYSTEM || error->code == ERROR_NO_MEMORY
               ? r
               : error_set_relay_lost(error);
}

int session_export(const Session *session, CudaHandle handle, int *ret_fd, Error *error) {
    CudaResult result =
        session->cuda->cuMemExportToShareableHandle(ret_fd, handle, CUDA_HANDLE_POSIX_FD, 0);
    if (result != CUDA_OK)
        return cuda_set_error(session->cuda, result, "export GPU memory to the relay", error);
    fcntl(*ret_fd, F_SETFD, FD_CLOEXEC);
    return 0;
}

/* Writing every page charges it to this container, and not to gdrd. */
int make_shared_memory(const char *name, size_t size, int *ret_fd, void **ret, Error *error) {
    *ret_fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (*ret_fd < 0 || fallocate(*ret_fd, 0, 0, (off_t)size) < 0)
        return error_set_errno(error, errno, "allocate host memory to share with the relay");
    void *address = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, *ret_fd, 0);
    if (address == MAP_FAILED)
        return error_set_errno(error, errno, "map host memory to share with the relay");
    *ret = memset(address, 0, size);
    return 0;
}

static void connection_free_indirect(Connection **connection) {
    connection_free(*connection);
}

static int ask_gdrd(const GpuUuid *gpu, Connection **ret, Error *error) {
    AUTO_KEY key = {0};
    int r = key_load_from_environment(&key, error);
    if (r < 0)
        return r;
    Deadline deadline = deadline_start(0);
    AUTO_TEXT path = {0};
    int socket = -1;
    r = daemon_connect(SOCKET_WORKLOAD, NULL, &deadline, &path, &socket, error);
    if (r < 0)
        return r;
    AUTO(connection_free_indirect) Connection *gdrd = NULL;
    r = connection_new(socket, &gdrd, error);
    if (r < 0)
        return r;

    AUTO_REQUEST request = {0};
    request_begin_with_key(&request, METHOD_BROKER_JOIN_RELAY, &key);
    writer_string(&request, FIELD_GPU, gpu_uuid_format(gpu).text);
    writer_end_message(&request);
    AUTO_MESSAGE reply = {0};
    r = connection_call(gdrd, &request, NULL, WAIT_NOT, &deadline, &reply, error);
    if (r < 0 && error->code == ERROR_UNKNOWN_METHOD)
        return error_set(error, ERROR_UNKNOWN_METHOD, "Upgrade the host's gdrd to 0.2.0 or later.",
                         "this node's gdrd has no relay");
    if (r < 0)
        return r;
    int *fd = message_find_fd(&reply, reply_parameters(&reply), FIELD_FD);
    if (!fd)
        return error_set_odd_reply(error, "the relay's socket");
    return connection_new(fd_move(fd), ret, error);
}

/* Only a process that may use a GPU can allocate on it. */
static int make_proof(const Session *session, int *ret_fd, size_t *ret_size, Error *error) {
    const Cuda *cuda = session->cuda;
    CudaAllocationProperties properties =
        cuda_allocation_properties(session->device, CUDA_HANDLE_POSIX_FD);
    CudaHandle handle = 0;
    CudaResult result =
        cuda->cuMemGetAllocationGranularity(ret_size, &properties, CUDA_GRANULARITY_MINIMUM);
    if (result == CUDA_OK)
        result = cuda->cuMemCreate(&handle, *ret_size, &properties, 0);
    if (result != CUDA_OK)
        return cuda_set_error(cuda, result, "allocate GPU memory that can be exported", error);
    int r = session_export(session, handle, ret_fd, error);
    cuda->cuMemRelease(handle);
    return r;
}

static int greet_relay(Session *session, Error *error) {
    AUTO_CLOSE int proof = -1;
    size_t size = 0;
    int r = make_proof(session, &proof, &size, error);
    if (r < 0)
        return r;
    AUTO_CLOSE int queues_fd = -1;
    void *queues = NULL;
    r = make_shared_memory("gdrd-relay-queues", RELAY_QUEUES_BYTES, &queues_fd, &queues, error);
    if (r < 0)
        return r;
    session->queues = queues;

    AUTO_WRITER request = {0};
    session_begin_request(&request, VALUE_REQUEST_HELLO);
    writer_uint(&request, FIELD_VERSION, RELAY_PROTOCOL_VERSION);
    writer_uint(&request, FIELD_SIZE, size);
    AUTO_MESSAGE reply = {0};
    r = session_call(session, &request, &(FdList){{proof, queues_fd}, 2}, &reply, error);
    if (r < 0)
        return r;
    const char *id = field_string(reply_parameters(&reply), FIELD_RELAY);
    if (!id || hex_decode(id, RELAY_ID_BYTES, session->relay_id) < 0 || reply.fds.count != 1)
        return error_set_odd_reply(error, "the relay's doorbell");
    session->doorbell = fd_move(&reply.fds.fds[0]);
    return 0;
}

static void decline(Session *session, const uint8_t *token) {
    AUTO_WRITER request = {0};
    session_begin_request(&request, VALUE_REQUEST_DECLINE);
    writer_hex(&request, FIELD_TOKEN, token, RELAY_TOKEN_BYTES);
    Error ignored;
    (void)session_call(session, &request, NULL, NULL, &ignored);
}

static int join(const Cuda *cuda, CudaDevice device, const uint8_t *token, Session **ret,
                Error *error) {
    GpuUuid gpu;
    int r = device_get_uuid(cuda, device, &gpu, error);
    if (r < 0)
        return r;
    uint64_t silence_limit_ms = 0;
    r = silence_load_limit(&silence_limit_ms, error);
    if (r < 0)
        return r;
    Connection *connection = NULL;
    r = ask_gdrd(&gpu, &connection, error);
    if (r < 0)
        return r;
    Session *session = malloc(sizeof *session);
    if (!session) {
        connection_free(connection);
        return error_set_no_memory(error);
    }
    *session = (Session){.reference_count = 1,
                         .cuda = cuda,
                         .device = device,
                         .connection = connection,
                         .doorbell = -1,
                         .patience.limit_ms = silence_limit_ms};
    lock_list();
    LIST_INSERT_HEAD(&sessions, session, entry);
    unlock_list();
    r = greet_relay(session, error);
    if (r < 0) {
        if (token)
            decline(session, token);
        session_unref(session);
        return r;
    }
    *ret = session;
    return 0;
}

int session_get(const uint8_t *token, Session **ret, Error *error) {
    const Cuda *cuda = NULL;
    int r = cuda_get(&cuda, error);
    if (r < 0)
        return r;
    CudaDevice device = 0;
    CudaResult result = cuda->cuCtxGetDevice(&device);
    if (result != CUDA_OK)
        return cuda_set_error(cuda, result, "tell which GPU this rank uses", error);
    Session *session;
    LIST_FOREACH (session, &sessions, entry)
        if (session->device == device && !session_is_lost(session)) {
            session->reference_count++;
            *ret = session;
            return 0;
        }
    for (int tries = 1;; tries++) {
        r = join(cuda, device, token, ret, error);
        if (r == 0 || tries == JOIN_TRIES ||
            (error->code != ERROR_DAEMON_LOST && error->code != ERROR_COPY_FAILED))
            return r;
        usleep(JOIN_PAUSE_US);
    }
}

void session_unref(Session *session) {
    if (!session || --session->reference_count > 0)
        return;
    lock_list();
    LIST_REMOVE(session, entry);
    connection_free(session->connection);
    unlock_list();
    if (session->queues)
        munmap(session->queues, RELAY_QUEUES_BYTES);
    fd_close(&session->doorbell);
    text_release(&session->logged_routes);
    free(session);
}
