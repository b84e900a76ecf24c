/* The agent's commands for changing the memory behind a buffer's addresses. */
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "tests/support/agent.h"

static long long mremaps_until_failure;

/* This takes the place of libc's function for the library too, so that a remap can fail halfway. */
__attribute__((visibility("default"))) void *mremap(void *address, size_t old_size, size_t size,
                                                    int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    void *target = flags & MREMAP_FIXED ? va_arg(rest, void *) : NULL;
    va_end(rest);
    if (mremaps_until_failure > 0 && --mremaps_until_failure == 0) {
        errno = ENOMEM;
        return MAP_FAILED;
    }
    return (void *)syscall(SYS_mremap, address, old_size, size, flags, target);
}

/* remap SLOT NAME [NUMBER OF THE MREMAP CALL THAT FAILS] */
int run_remap(void) {
    const void *address = gdrclient_buffer_address(*slot());
    mremaps_until_failure = number(3);
    int r = gdrclient_remap(agent.client, *slot(), agent.words[2], agent.options, &agent.error);
    mremaps_until_failure = 0;
    if (gdrclient_buffer_address(*slot()) != address)
        abort();
    return describe(r);
}

/* sleep SLOT */
int run_sleep(void) {
    return describe(gdrclient_buffer_sleep(*slot(), agent.options, &agent.error));
}
