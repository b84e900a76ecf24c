/* The stand-in libcuda's events for use between processes. See cuda_ipc.h. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>

#include "tests/standin/cuda_ipc.h"

#define EVENTS_PER_FILE 4096
#define POLL_US 100

typedef struct EventFile {
    struct {
        _Atomic uint32_t reached;
        uint32_t unused[3];
    } semaphores[EVENTS_PER_FILE];
    _Atomic uint32_t recorded[EVENTS_PER_FILE];
} EventFile;

typedef union {
    CudaIpcHandle opaque;
    struct {
        uint64_t pid;
        uint64_t serial;
        uint64_t index;
        uint64_t moved_pid;
    };
} EventHandle;

/* Like the driver, it maps an exporter's file once, and knows it by the pid from then on. */
typedef struct OpenedFile {
    struct OpenedFile *next;
    uint64_t pid;
    EventFile *file;
} OpenedFile;

typedef struct {
    _Atomic uint32_t *semaphore;
    uint32_t value;
} Mark;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static EventFile *own_file;
static bool is_taken[EVENTS_PER_FILE];
static OpenedFile *opened_files;

static EventFile *map_file(uint64_t pid, uint64_t serial, int flags) {
    char name[80];
    snprintf(name, sizeof name, "/%s.%x.%x.%llx",
             standin_layout_is("renamed") ? "cuda.events" : "cuda.shm", getuid(), (unsigned)pid,
             (unsigned long long)serial);
    AUTO_CLOSE int fd = shm_open(name, O_RDWR | flags, 0600);
    if (fd < 0 && errno == EEXIST && shm_unlink(name) == 0)
        fd = shm_open(name, O_RDWR | flags, 0600);
    if (fd < 0 || (flags != 0 && ftruncate(fd, sizeof(EventFile)) < 0))
        return NULL;
    void *file = mmap(NULL, sizeof(EventFile), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return file == MAP_FAILED ? NULL : file;
}

CudaResult shared_event_create(CudaEvent *event) {
    pthread_mutex_lock(&mutex);
    if (!own_file)
        own_file = map_file((uint64_t)getpid(), 1, O_CREAT | O_EXCL);
    for (size_t index = EVENTS_PER_FILE; own_file && !event->file && index-- > 0;)
        if (!is_taken[index]) {
            is_taken[index] = true;
            *event = (CudaEvent){.file = own_file, .index = index};
        }
    pthread_mutex_unlock(&mutex);
    return event->file ? CUDA_OK : CUDA_OPERATING_SYSTEM;
}

void shared_event_destroy(const CudaEvent *event) {
    pthread_mutex_lock(&mutex);
    if (event->file == own_file)
        is_taken[event->index] = false;
    pthread_mutex_unlock(&mutex);
}

CudaResult cuIpcGetEventHandle(CudaIpcHandle *handle, CudaEvent *event) {
    if (!event->file || event->file != own_file)
        return CUDA_INVALID_HANDLE;
    EventHandle own = {0};
    own.serial = 1;
    own.index = event->index;
    *(standin_layout_is("moved") ? &own.moved_pid : &own.pid) = (uint64_t)getpid();
    *handle = own.opaque;
    return standin_state();
}

static EventFile *open_file(uint64_t pid, uint64_t serial) {
    for (const OpenedFile *opened = opened_files; opened; opened = opened->next)
        if (opened->pid == pid)
            return opened->file;
    EventFile *file = map_file(pid, serial, 0);
    OpenedFile *opened = file ? malloc(sizeof *opened) : NULL;
    if (!opened)
        return NULL;
    *opened = (OpenedFile){opened_files, pid, file};
    opened_files = opened;
    return file;
}

CudaResult cuIpcOpenEventHandle(CudaEvent **event, CudaIpcHandle handle) {
    EventHandle theirs = {handle};
    uint64_t pid = standin_layout_is("moved") ? theirs.moved_pid : theirs.pid;
    if (standin_current_device() < 0 || pid == (uint64_t)getpid())
        return CUDA_INVALID_CONTEXT;
    pthread_mutex_lock(&mutex);
    EventFile *file = open_file(pid, theirs.serial);
    pthread_mutex_unlock(&mutex);
    if (!file || theirs.index >= EVENTS_PER_FILE)
        return CUDA_MAP_FAILED;
    *event = malloc(sizeof **event);
    if (!*event)
        return CUDA_OUT_OF_MEMORY;
    **event = (CudaEvent){.file = file, .index = theirs.index};
    return CUDA_OK;
}

static Mark last_record_of(const CudaEvent *event) {
    return (Mark){&event->file->semaphores[event->index].reached,
                  event->file->recorded[event->index]};
}

static bool is_reached(const Mark *mark) {
    return (int32_t)(*mark->semaphore - mark->value) >= 0;
}

static CudaResult reach(CudaDevice device, void *data) {
    (void)device;
    const Mark *mark = data;
    *mark->semaphore = mark->value;
    return CUDA_OK;
}

static CudaResult wait_until_reached(CudaDevice device, void *mark) {
    (void)device;
    while (!is_reached(mark))
        usleep(POLL_US);
    return CUDA_OK;
}

CudaResult shared_event_record(const CudaEvent *event, void *stream) {
    Mark mark = last_record_of(event);
    mark.value = ++event->file->recorded[event->index];
    return standin_enqueue(stream, reach, &mark, sizeof mark);
}

CudaResult shared_event_query(const CudaEvent *event) {
    Mark mark = last_record_of(event);
    return is_reached(&mark) ? CUDA_OK : CUDA_NOT_READY;
}

CudaResult shared_event_synchronize(const CudaEvent *event) {
    Mark mark = last_record_of(event);
    return wait_until_reached(0, &mark);
}

CudaResult shared_event_await(const CudaEvent *event, void *stream) {
    Mark mark = last_record_of(event);
    return standin_enqueue(stream, wait_until_reached, &mark, sizeof mark);
}
