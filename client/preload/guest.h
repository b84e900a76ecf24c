/* How the library behaves inside a program that knows nothing of it.
 *
 * An intercepted call can fail only with a number, which names no cause. So, unlike libgdrclient,
 * this library writes to standard error: one line for each kind of trouble, and only the first
 * time. With $GDRD_SHARE_LOG it also writes a line for each thing that it does.
 *
 * A child of fork() shares nothing of its parent's, since CUDA does not work there. Each file that
 * has state forgets it in the child, and takes no lock before the fork. A fork therefore never
 * waits for gdrd. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "common/base.h"

#define LOG_VARIABLE "GDRD_SHARE_LOG"
#define START_BOTH_SIDES                                                                           \
    "Its exporter does not run under libgdrshare, or an earlier preload hides its calls. If it "   \
    "is in another container, start both sides with 'gdrctl share', and keep libgdrshare.so "      \
    "first in LD_PRELOAD."

/* A preloaded library has its variables in each thread's first block. With this model, reading one
 * never allocates, and so is safe in a signal handler. */
#define THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))

/* Neither changes errno. */
void guest_log(const char *format, ...) PRINTF_LIKE(1, 2);
void guest_warn_once(atomic_bool *has_warned, const char *format, ...) PRINTF_LIKE(2, 3);

/* After the first time, the line goes only to the log. */
#define WARN_ONCE(...)                                                                             \
    ({                                                                                             \
        static atomic_bool has_warned_;                                                            \
        guest_warn_once(&has_warned_, __VA_ARGS__);                                                \
    })

/* Starts a detached thread, which takes no signals. Returns 0 or a negative errno. */
int guest_start_thread(void *(*run)(void *unused));

typedef struct {
    int saved_errno;
    int cancel_state;
} Interlude;

Interlude interlude_begin(void);
void interlude_end(const Interlude *interlude);

/* Begins the library's own work. Until the end of the scope the thread cannot be cancelled, which
 * would leave a lock held, and afterwards errno is as it was. */
#define INTERLUDE                                                                                  \
    AUTO(interlude_end) __attribute__((unused)) Interlude interlude_ = interlude_begin()

static inline void unlock_indirect(pthread_mutex_t **mutex) {
    pthread_mutex_unlock(*mutex);
}

/* Holds `mutex` until the end of the scope. */
#define HOLD(mutex)                                                                                \
    AUTO(unlock_indirect)                                                                          \
    __attribute__((unused)) pthread_mutex_t *held_ = (pthread_mutex_lock(&(mutex)), &(mutex))

#define CALL_IN_FORKED_CHILD(function)                                                             \
    __attribute__((constructor)) static void register_##function(void) {                           \
        pthread_atfork(NULL, NULL, function);                                                      \
    }
