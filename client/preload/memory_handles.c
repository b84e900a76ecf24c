#include "client/preload/memory_handles.h"

#include <fcntl.h>
#include <stdio.h>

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
    int fd; /* -1 once the table has been given up */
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

/* A table that lacked a handle would have it refused. An empty file makes no claim. */
static void give_up_table(int number) {
    WARN_ONCE("importers cannot tell which of this process's memory handles are stale, because "
              "its table in " SHM_FOLDER " cannot be written: %s",
              strerror(number));
    if (table.fd >= 0 && fd_has_identity(table.fd, table.identity))
        (void)next_ftruncate(table.fd, 0);
    table.fd = -1;
    slot_count = 0;
}

static void start_table(void) {
    FileName name = name_table(token_get());
    table.is_started = true;
    table.fd = token_create_file(name.text, O_RDWR | O_CREAT | O_EXCL, 0600);
    AUTO_CLOSE int copy = table.fd >= 0 ? fcntl(table.fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1) : -1;
    if (copy < 0 || file_identity_read(table.fd, &table.identity) < 0 ||
        offers_add(OFFER_TABLE, name.text, &copy) < 0)
        give_up_table(errno);
}

static void write_slot(Slot *slot, Slot value) {
    if (table.fd < 0)
        return;
    *slot = value;
    off_t offset = (slot - table.slots) * (off_t)sizeof slot->hash;
    uint64_t hash = slot->is_being_freed ? 0 : slot->hash;
    if (!fd_has_identity(table.fd, table.identity))
        give_up_table(EBADF);
    else if (pwrite(table.fd, &hash, sizeof hash, offset) != sizeof hash)
        give_up_table(errno);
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
    if (table.fd < 0 || find_slot(added.hash))
        return;
    ask_driver(&added.base, CUDA_POINTER_RANGE_START, address);
    ask_driver(&added.buffer_id, CUDA_POINTER_BUFFER_ID, address);
    drop_freed_slots();
    if (table.fd < 0)
        return;
    Slot *slot = find_slot(0);
    if (slot || (slot = append_slot()))
        write_slot(slot, added);
    else
        give_up_table(ENOMEM);
}

CudaResult memory_handle_get(GetMemoryHandle *next, CudaIpcHandle *handle, CudaAddress address) {
    CudaResult result = next(handle, address);
    if (result != CUDA_OK)
        return result;
    INTERLUDE;
    if (!token_insert(handle, PID_WORD)) {
        WARN_ONCE("this driver's memory handles have a layout that libgdrshare does not know, so "
                  "they pass unchanged, and fail between processes with the same pid. 'gdrctl "
                  "verify --share' shows what works.");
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

static int open_table(uint32_t token) {
    FileName name = name_table(token);
    Error error;
    int fd = next_shm_open(name.text, O_RDONLY, 0);
    if (fd < 0)
        fd = fetch_table(name.text, FETCH_OPTIONAL, &error);
    if (fd < 0)
        WARN_ONCE("opened a memory handle without checking that it is still valid: %s. %s",
                  error.message, error.remedy);
    return fd;
}

static bool is_known_to_be_stale(const CudaIpcHandle *handle, uint32_t token) {
    AUTO_CLOSE int fd = open_table(token);
    uint64_t wanted = hash_handle(handle);
    uint64_t hashes[256];
    off_t offset = 0;
    ssize_t size = -1;
    for (; fd >= 0 && (size = pread(fd, hashes, sizeof hashes, offset)) > 0; offset += size)
        FOR_EACH (hash, hashes, (size_t)size / sizeof *hashes)
            if (*hash == wanted)
                return false;
    return size == 0 && offset > 0;
}

/* The table is read after the driver has answered. Read before, it could be out of date by then. */
CudaResult memory_handle_open(OpenMemoryHandle *next, CudaAddress *address, CudaIpcHandle handle,
                              unsigned flags) {
    uint32_t token = handle_read_word(&handle, PID_WORD);
    token_remove(&handle, PID_WORD);
    CudaResult result = next(address, handle, flags);
    INTERLUDE;
    guest_log("the driver answered %d to a memory handle of %x", result, token);
    if (result != CUDA_OK && token == (uint32_t)getpid())
        WARN_ONCE("cannot open a memory handle. " START_BOTH_SIDES);
    if (result != CUDA_OK || !number_is_token(token) || !is_known_to_be_stale(&handle, token))
        return result;
    CudaResult (*close_handle)(CudaAddress) = driver_symbol("cuIpcCloseMemHandle");
    if (close_handle)
        (void)close_handle(*address);
    *address = 0;
    WARN_ONCE("refused a memory handle, because its exporter has freed that memory. The exporter "
              "must keep memory until its importers have opened it.");
    return CUDA_INVALID_HANDLE;
}
