/* Tells whether a call comes from PyTorch's allocator, by its return address.
 *
 * The allocator is in libc10_cuda.so. So far it has taken another process's descriptors with
 * syscall(), where this library can step in. One that does so in another way must be given real
 * descriptors, so the names that the allocator's library uses are checked too. */
#pragma once

typedef enum {
    CALLER_OTHER,
    CALLER_ALLOCATOR,
    CALLER_UNKNOWN_ALLOCATOR,
} Caller;

Caller caller_identify(const void *return_address);
