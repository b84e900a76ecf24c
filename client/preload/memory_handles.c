#include "client/preload/memory_handles.h"

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <sys/mman.h>

#include "client/core/file_identity.h"
#include "client/preload/fetch.h"
#include "client/preload/guest.h"
#include "client/preload/next.h"
#include "client/preload/offers.h"

#define PID_WORD 2
/* gdrd takes a table of at most 1 MiB. */
#define SLOTS_MAX (MIB / sizeof(uint64_t))

/* The file has only the hashes, in the same order. A free slot has the hash 0. */
typedef struct {
    uint64_t hash;
    CudaAddress base;
    unsigned long long buffer_id; /* The driver gives no two allocations the same one. */
    bool is_being_freed;          /* If so, the file has 0 in place of the hash. */
} Slot;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct {
    bool is_started;
    int fd; /* -1 while the table has no file */
    FileIdentity identity;
    Slot *slots;
} table;
static atomic_size_t slot_count;

static void forget_table(void) {
    mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    table.is_started = false;
    slot_count = 0;
}
CALL_IN_FORKED_CHILD(forget_table)

static FileName name_table(uint32_t token) {
    FileName name;
    snprintf(name.text, sizeof name.text, HANDLE_TABLE_PREFIX "%x", token);
    return name;
}

__attribute__((destructor)) static void delete_table(void) {
    if (table.is_started)
        next_shm_unlink(name_table(token_get()).text);
}

/* This is FNV-1a, and is never 0. */
static uint64_t hash_handle(const CudaIpcHandle *handle) {
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    FOR_EACH_ELEMENT (byte, handle->bytes)
        hash = (hash ^ (uint8_t)*byte) * UINT64_C(0x100000001b3);
    return u64_max(hash, 1);
}

static bool has_file(void) {
    return table.fd >= 0 && fd_has_identity(table.fd, table.identity);
}

static bool store_slot(int fd, const Slot *slot) {
    off_t offset = (slot - table.slots) * (off_t)sizeof slot->hash;
    uint64_t hash = slot->is_being_freed ? 0 : slot->hash;
    return pwrite(fd, &hash, sizeof hash, offset) == sizeof hash;
}

/* Makes `*fd` the table's file, and takes it if that succeeds. */
static int adopt_file(const FileName *name, int *fd) {
    FOR_EACH (slot, table.slots, slot_count)
        if (!store_slot(*fd, slot))
            return negative_errno();
    int r = file_identity_read(*fd, &table.identity);
    if (r < 0)
        return r;
    AUTO_CLOSE int copy = fcntl(*fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    r = copy < 0 ? negative_errno() : offers_add(OFFER_HANDLES, name->text, &copy);
    if (r == 0)
        table.fd = fd_move(fd);
    return r;
}

/* The driver lets other users open a handle, so those in this container may read the table. If the
 * file cannot be made, the first write moves the table. */
static void start_table(void) {
    FileName name = name_table(token_get());
    table.is_started = true;
    table.fd = -1;
    AUTO_CLOSE int fd = token_create_file(name.text, O_RDWR | O_CREAT | O_EXCL, 0600);
    if (fd >= 0 && fchmod(fd, 0644) == 0)
        (void)adopt_file(&name, &fd);
}

/* Importers may have the file open. Once it is empty, they look for the table again. */
static void retire_file(const FileName *name) {
    offers_remove(name->text);
    if (has_file()) {
        (void)next_ftruncate(table.fd, 0);
        fd_close(&table.fd);
    }
    table.fd = -1;
    /* This reaches the file even if the program has closed its descriptor. */
    int emptied = next_shm_open(name->text, O_RDWR | O_TRUNC, 0);
    fd_close(&emptied);
    next_shm_unlink(name->text);
}

static void warn_of_unlisted_handles(int number) {
    WARN_ONCE("importers will refuse memory handles of this process, because it cannot list them "
              "in its table: %s",
              strerror(number));
}

static void move_table_to_memfd(void) {
    FileName name = name_table(token_get());
    retire_file(&name);
    AUTO_CLOSE int fd = memfd_create(&name.text[1], MFD_CLOEXEC);
    int r = fd < 0 ? negative_errno() : adopt_file(&name, &fd);
    if (r < 0)
        warn_of_unlisted_handles(-r);
    else
        guest_log("keeps %s in a memfd, since its file in " SHM_FOLDER " is not writable",
                  name.text);
}

static void write_slot(Slot *slot, Slot value) {
    *slot = value;
    if (!has_file() || !store_slot(table.fd, slot))
        move_table_to_memfd();
}

/* Leaves `value` as it is if the driver does not know the address. */
static void ask_driver(void *value, int attribute, CudaAddress address) {
    static CudaResult (*get_attribute)(void *, int, CudaAddress);
    if (!get_attribute)
        get_attribute = driver_symbol("cuPointerGetAttribute");
    if (get_attribute)
        (void)get_attribute(value, attribute, address);
}

/* Memory can also go without cuMemFree(), as it does with its context or by cuMemFreeAsync(). An
 * old handle becomes a danger only through a new one, so each new one checks all the others. */
static void drop_freed_slots(void) {
    FOR_EACH (slot, table.slots, slot_count) {
        unsigned long long buffer_id = 0;
        if (slot->hash == 0)
            continue;
        ask_driver(&buffer_id, CUDA_POINTER_BUFFER_ID, slot->base);
        if (buffer_id != slot->buffer_id)
            write_slot(slot, (Slot){0});
    }
}

static Slot *find_slot(uint64_t hash) {
    FOR_EACH (slot, table.slots, slot_count)
        if (slot->hash == hash)
            return slot;
    return NULL;
}

static Slot *append_slot(void) {
    Slot *slots =
        slot_count < SLOTS_MAX ? reallocarray(table.slots, slot_count + 1, sizeof(Slot)) : NULL;
    if (!slots)
        return NULL;
    table.slots = slots;
    return &slots[slot_count++];
}

static void record_handle(const CudaIpcHandle *handle, CudaAddress address) {
    HOLD(mutex);
    Slot added = {.hash = hash_handle(handle), .base = address};
    if (!table.is_started)
        start_table();
    Slot *listed = find_slot(added.hash);
    if (listed && table.fd < 0)
        move_table_to_memfd();
    if (listed)
        return;
    ask_driver(&added.base, CUDA_POINTER_RANGE_START, address);
    ask_driver(&added.buffer_id, CUDA_POINTER_BUFFER_ID, address);
    drop_freed_slots();
    Slot *slot = find_slot(0);
    if (slot || (slot = append_slot()))
        write_slot(slot, added);
    else
        warn_of_unlisted_handles(ENOMEM);
}

static void warn_of_unknown_layout(void) {
    WARN_ONCE("this driver's memory handles have a layout that libgdrshare does not know, so they "
              "pass unchanged, and fail between processes with the same pid. 'gdrctl verify "
              "--share' shows what works.");
}

CudaResult memory_handle_get(GetMemoryHandle *next, CudaIpcHandle *handle, CudaAddress address) {
    CudaResult result = next(handle, address);
    if (result != CUDA_OK)
        return result;
    INTERLUDE;
    if (!token_insert(handle, PID_WORD)) {
        warn_of_unknown_layout();
        return CUDA_OK;
    }
    record_handle(handle, address);
    guest_log("exported the memory at %#llx with the token %x", address, token_get());
    return CUDA_OK;
}

/* Returns whether the memory has any handles. */
static bool begin_free(CudaAddress address) {
    INTERLUDE;
    HOLD(mutex);
    bool has_handles = false;
    FOR_EACH (slot, table.slots, slot_count)
        if (slot->hash != 0 && slot->base == address) {
            has_handles = slot->is_being_freed = true;
            write_slot(slot, *slot);
        }
    return has_handles;
}

static void end_free(CudaAddress address, bool is_freed) {
    INTERLUDE;
    HOLD(mutex);
    FOR_EACH (slot, table.slots, slot_count)
        if (slot->is_being_freed && slot->base == address) {
            slot->is_being_freed = false;
            write_slot(slot, is_freed ? (Slot){0} : *slot);
        }
}

/* The handles go first, so that no importer finds one once the driver can use its number again.
 * They come back if the driver refuses, as it does during a graph's capture. The lock is not held
 * meanwhile, because the driver waits for the GPU. */
CudaResult memory_handle_free(FreeMemory *next, CudaAddress address) {
    if (slot_count == 0 || !begin_free(address))
        return next(address);
    CudaResult result = next(address);
    end_free(address, result == CUDA_OK);
    return result;
}

typedef enum {
    VERDICT_NONE, /* There is no table to be read, or it has moved. */
    VERDICT_STALE,
    VERDICT_VALID,
} Verdict;

/* `fd` may be negative. */
static Verdict search_table(int fd, uint64_t wanted) {
    uint64_t hashes[256];
    ssize_t size = -1;
    for (off_t offset = 0; fd >= 0 && (size = pread(fd, hashes, sizeof hashes, offset)) > 0;
         offset += size)
        FOR_EACH (hash, hashes, (size_t)size / sizeof *hashes)
            if (*hash == wanted)
                return VERDICT_VALID;
    /* The file may have been emptied during the search. */
    return size == 0 && pread(fd, hashes, 1, 0) == 1 ? VERDICT_STALE : VERDICT_NONE;
}

/* Another user's other files are closed to this process, and have to come from gdrd. */
static int open_in_shm(const FileName *name) {
    struct stat status;
    int fd = next_shm_open(name->text, O_RDONLY, 0);
    if (fd >= 0 && fstat(fd, &status) == 0 && status.st_uid != geteuid())
        fetch_expect_need();
    return fd;
}

/* Finds a table that a process of this container has open, and that has no name in /dev/shm. */
static int open_in_proc(const FileName *name) {
    char ending[FILE_NAME_BYTES + sizeof " (deleted)"];
    snprintf(ending, sizeof ending, "%s (deleted)", &name->text[1]);
    glob_t found = {0};
    int fd = -1;
    (void)glob("/proc/[0-9]*/fd/*", GLOB_NOSORT, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc && fd < 0; i++) {
        char target[sizeof SHM_FOLDER + sizeof ending] = "";
        if (readlink(found.gl_pathv[i], target, sizeof target - 1) > 0 &&
            (string_equal(string_after(target, "/memfd:"), ending) ||
             string_equal(string_after(target, SHM_FOLDER "/"), ending)))
            fd = open(found.gl_pathv[i], O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    }
    globfree(&found);
    return fd;
}

/* The places are tried from the cheapest up. A failure is not remembered, so the next handle is
 * checked as soon as it can be. This fills `error` if there is no verdict. */
static Verdict check_handle(const CudaIpcHandle *handle, uint32_t token, Error *error) {
    FileName name = name_table(token);
    uint64_t hash = hash_handle(handle);
    AUTO_CLOSE int in_shm = open_in_shm(&name);
    Verdict verdict = search_table(in_shm, hash);
    if (verdict != VERDICT_NONE)
        return verdict;
    AUTO_CLOSE int kept = fetch_open_kept_table(name.text);
    verdict = search_table(kept, hash);
    if (verdict != VERDICT_NONE)
        return verdict;

    FdList files = {0};
    int r = fetch_files(&name, 1, FETCH_NEEDED, &files, error);
    AUTO_CLOSE int fd = r < 0 ? open_in_proc(&name) : files.fds[0];
    verdict = search_table(fd, hash);
    if (verdict != VERDICT_NONE)
        fetch_keep_table(&name, fd);
    else if (r >= 0)
        error_format(error, ERROR_SYSTEM, "Look for the cause in the exporter's standard error.",
                     "its exporter's table %s is empty", name.text);
    return verdict;
}

/* With another layout, what looks like a token is some number of the driver's. A handle of this
 * process shows whether that is so. It is made only before a refusal, as it takes an allocation. */
static bool driver_has_unknown_layout(void) {
    CudaResult (*allocate)(CudaAddress *, size_t) = driver_symbol("cuMemAlloc_v2");
    GetMemoryHandle *get_handle = driver_symbol("cuIpcGetMemHandle");
    FreeMemory *free_memory = driver_symbol("cuMemFree_v2");
    CudaAddress address = 0;
    /* A smaller one would share its block, and so its handle, with memory of the program. */
    if (!allocate || !get_handle || !free_memory || allocate(&address, 2 * MIB) != CUDA_OK)
        return false;
    CudaIpcHandle handle;
    CudaResult result = get_handle(&handle, address);
    (void)free_memory(address);
    if (result != CUDA_OK)
        return false;
    token_remove(&handle, PID_WORD);
    return handle_read_word(&handle, PID_WORD) != (uint32_t)getpid();
}

static bool may_stay_open(const CudaIpcHandle *handle, uint32_t token) {
    static atomic_bool has_unknown_layout;
    static atomic_bool has_warned[ERROR_CODE_COUNT];
    if (!number_is_token(token) || has_unknown_layout)
        return true;
    Error error;
    Verdict verdict = check_handle(handle, token, &error);
    if (verdict == VERDICT_STALE)
        WARN_ONCE("refused a memory handle, because its exporter has freed that memory. The "
                  "exporter must keep memory until its importers have opened it.");
    if (verdict != VERDICT_NONE)
        return verdict == VERDICT_VALID;
    if (driver_has_unknown_layout()) {
        has_unknown_layout = true;
        warn_of_unknown_layout();
        return true;
    }
    guest_warn_once(&has_warned[error.code],
                    "refused a memory handle, because it cannot be checked: %s. %s", error.message,
                    error.remedy);
    return false;
}

/* The table is read after the driver has answered. Read before, it could be out of date by then. */
CudaResult memory_handle_open(OpenMemoryHandle *next, CudaAddress *address, CudaIpcHandle handle,
                              unsigned flags) {
    uint32_t token = handle_read_word(&handle, PID_WORD);
    token_remove(&handle, PID_WORD);
    CudaResult result = next(address, handle, flags);
    INTERLUDE;
    if (result != CUDA_OK) {
        guest_log("the driver gave the error %d for a memory handle of %x", result, token);
        if (token == (uint32_t)getpid())
            WARN_ONCE("cannot open a memory handle. " START_BOTH_SIDES);
        return result;
    }
    if (may_stay_open(&handle, token)) {
        guest_log("opened a memory handle of %x", token);
        return CUDA_OK;
    }
    CudaResult (*close_handle)(CudaAddress) = driver_symbol("cuIpcCloseMemHandle");
    if (close_handle)
        (void)close_handle(*address);
    *address = 0;
    return CUDA_INVALID_HANDLE;
}
