#include "client/preload/next.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <sys/syscall.h>

#if defined(__x86_64__)
#define FIRST_GLIBC_VERSION "GLIBC_2.2.5"
#elif defined(__aarch64__)
#define FIRST_GLIBC_VERSION "GLIBC_2.17"
#else
#error "libgdrshare supports x86-64 and aarch64"
#endif

#define ERRNO_MAX 4095

typedef _Atomic(void *) Symbol;

static Symbol syscall_symbol;
static Symbol close_symbol;
static Symbol ftruncate_symbol;
static Symbol ftruncate64_symbol;
static Symbol shm_open_symbol;
static Symbol shm_unlink_symbol;

/* Asking for a version passes over the dlsym() of this and of every other preload. */
RUNS_EARLY static Dlsym *libc_dlsym(void) {
    static Symbol symbol;
    if (!symbol)
        symbol = dlvsym(RTLD_NEXT, "dlsym", FIRST_GLIBC_VERSION);
    return (Dlsym *)symbol;
}

/* RTLD_NEXT goes by the return address, so the call must not become a jump. */
RUNS_EARLY void *next_in_global_scope(const char *name) {
    void *volatile found = libc_dlsym()(RTLD_NEXT, name);
    return found;
}

RUNS_EARLY static void *resolve(Symbol *symbol, const char *name) {
    if (!*symbol)
        *symbol = next_in_global_scope(name);
    return *symbol;
}

RUNS_EARLY Dlsym *next_dlsym(void) {
    static Symbol symbol;
    return (Dlsym *)resolve(&symbol, "dlsym");
}

/* Looking a symbol up takes the loader's lock, which a signal handler or a forked child must not.
 */
__attribute__((constructor)) static void resolve_all(void) {
    next_dlsym();
    resolve(&syscall_symbol, "syscall");
    resolve(&close_symbol, "close");
    resolve(&ftruncate_symbol, "ftruncate");
    resolve(&ftruncate64_symbol, "ftruncate64");
    resolve(&shm_open_symbol, "shm_open");
    resolve(&shm_unlink_symbol, "shm_unlink");
}

RUNS_EARLY static long call_kernel(long number, const long arguments[static SYSCALL_ARGUMENTS]) {
#if defined(__x86_64__)
    long result = number;
    register long r10 __asm__("r10") = arguments[3];
    register long r8 __asm__("r8") = arguments[4];
    register long r9 __asm__("r9") = arguments[5];
    __asm__ volatile("syscall"
                     : "+a"(result)
                     : "D"(arguments[0]), "S"(arguments[1]), "d"(arguments[2]), "r"(r10), "r"(r8),
                       "r"(r9)
                     : "rcx", "r11", "memory");
#else
    register long x8 __asm__("x8") = number;
    register long x0 __asm__("x0") = arguments[0];
    register long x1 __asm__("x1") = arguments[1];
    register long x2 __asm__("x2") = arguments[2];
    register long x3 __asm__("x3") = arguments[3];
    register long x4 __asm__("x4") = arguments[4];
    register long x5 __asm__("x5") = arguments[5];
    __asm__ volatile("svc 0"
                     : "+r"(x0)
                     : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
                     : "memory");
    long result = x0;
#endif
    if (result >= 0 || result < -ERRNO_MAX)
        return result;
    errno = (int)-result;
    return -1;
}

RUNS_EARLY long next_syscall(long number, const long arguments[static SYSCALL_ARGUMENTS]) {
    long (*function)(long, ...) = syscall_symbol;
    if (!function)
        return call_kernel(number, arguments);
    return function(number, arguments[0], arguments[1], arguments[2], arguments[3], arguments[4],
                    arguments[5]);
}

RUNS_EARLY int next_close(int fd) {
    int (*function)(int) = close_symbol;
    if (!function)
        return (int)call_kernel(SYS_close, (long[SYSCALL_ARGUMENTS]){fd, 0, 0, 0, 0, 0});
    return function(fd);
}

int next_ftruncate(int fd, off_t size) {
    int (*function)(int, off_t) = resolve(&ftruncate_symbol, "ftruncate");
    return function(fd, size);
}

int next_ftruncate64(int fd, off_t size) {
    int (*function)(int, off_t) = resolve(&ftruncate64_symbol, "ftruncate64");
    return function(fd, size);
}

int next_shm_open(const char *name, int flags, mode_t mode) {
    int (*function)(const char *, int, mode_t) = resolve(&shm_open_symbol, "shm_open");
    return function(name, flags, mode);
}

int next_shm_unlink(const char *name) {
    int (*function)(const char *) = resolve(&shm_unlink_symbol, "shm_unlink");
    return function(name);
}

/* The handle is never closed, so the pointers that this library keeps stay valid. */
void *driver_symbol(const char *name) {
    static Symbol driver;
    if (!driver)
        driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    void *found = driver ? next_dlsym()(driver, name) : NULL;
    if (!found)
        dlerror();
    return found;
}
