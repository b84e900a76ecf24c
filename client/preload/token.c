#include "client/preload/token.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "client/preload/guest.h"
#include "client/preload/next.h"
#include "common/clock.h"

/* A pid is at most 2^22. A token is still a positive pid_t. */
#define TOKEN_MIN (UINT32_C(1) << 24)
#define TOKEN_MAX INT32_MAX
/* A newer file may not have been locked yet, or a handle of it may still be on its way. */
#define ABANDONED_AFTER_SECONDS 60

static _Atomic uint32_t token;
static atomic_bool has_swept;

static void forget_token(void) {
    token = 0;
    has_swept = false;
}
CALL_IN_FORKED_CHILD(forget_token)

uint32_t random_number(void) {
    uint32_t number;
    if (getrandom(&number, sizeof number, GRND_NONBLOCK) == sizeof number)
        return number;
    uint64_t seed = clock_microseconds(CLOCK_REALTIME) ^ (uintptr_t)&number;
    return (uint32_t)(seed * UINT64_C(0x9e3779b97f4a7c15) >> 32);
}

uint32_t token_get(void) {
    uint32_t none = 0;
    if (token == 0)
        atomic_compare_exchange_strong(&token, &none,
                                       TOKEN_MIN + random_number() % (TOKEN_MAX - TOKEN_MIN));
    return token;
}

bool token_exists(void) {
    return token != 0;
}

bool number_is_token(uint32_t number) {
    return number >= TOKEN_MIN && number < TOKEN_MAX;
}

uint32_t handle_read_word(const CudaIpcHandle *handle, size_t word) {
    uint32_t value;
    memcpy(&value, handle->bytes + word * sizeof value, sizeof value);
    return value;
}

static void replace_word(CudaIpcHandle *handle, size_t word, uint32_t from, uint32_t to) {
    if (handle_read_word(handle, word) == from)
        memcpy(handle->bytes + word * sizeof to, &to, sizeof to);
}

/* Another preload can make one call pass through this library twice, so the token may be there. */
bool token_insert(CudaIpcHandle *handle, size_t word) {
    replace_word(handle, word, (uint32_t)getpid(), token_get());
    return handle_read_word(handle, word) == token;
}

void token_remove(CudaIpcHandle *handle, size_t word) {
    if (token_exists())
        replace_word(handle, word, token, (uint32_t)getpid());
}

static bool name_has_token(const char *name) {
    const char *digits = string_after(name, &HANDLE_TABLE_PREFIX[1]);
    const char *uid = string_after(name, &EVENT_FILE_PREFIX[1]);
    if (uid && strchr(uid, '.'))
        digits = strchr(uid, '.') + 1;
    unsigned long number = digits ? strtoul(digits, NULL, 16) : 0;
    return number <= UINT32_MAX && number_is_token((uint32_t)number);
}

static bool is_abandoned(int folder, const char *name) {
    struct stat status;
    AUTO_CLOSE int fd = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    return fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
           status.st_uid == geteuid() && time(NULL) - status.st_mtime > ABANDONED_AFTER_SECONDS &&
           flock(fd, LOCK_EX | LOCK_NB) == 0;
}

static void remove_abandoned_files(void) {
    DIR *folder = opendir(SHM_FOLDER);
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (name_has_token(entry->d_name) && is_abandoned(dirfd(folder), entry->d_name) &&
            unlinkat(dirfd(folder), entry->d_name, 0) == 0)
            guest_log("removed %s, which an earlier process left", entry->d_name);
    closedir(folder);
}

int token_create_file(const char *name, int flags, mode_t mode) {
    if (!atomic_exchange(&has_swept, true)) {
        INTERLUDE;
        remove_abandoned_files();
    }
    int fd = next_shm_open(name, flags, mode);
    if (fd >= 0) {
        INTERLUDE;
        (void)flock(fd, LOCK_SH | LOCK_NB);
    }
    return fd;
}
