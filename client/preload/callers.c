#include "client/preload/callers.h"

#include <link.h>

#include "common/base.h"

#define ALLOCATOR_LIBRARY "libc10_cuda"

typedef struct {
    uintptr_t address;
    Caller caller;
} Search;

static bool holds_address(const struct dl_phdr_info *library, uintptr_t address) {
    FOR_EACH (header, library->dlpi_phdr, library->dlpi_phnum)
        if (header->p_type == PT_LOAD &&
            address - (library->dlpi_addr + header->p_vaddr) < header->p_memsz)
            return true;
    return false;
}

/* Returns 0 if the dynamic section has no such entry. */
static uintptr_t read_dynamic_entry(const struct dl_phdr_info *library, Elf64_Sxword tag) {
    FOR_EACH (header, library->dlpi_phdr, library->dlpi_phnum) {
        if (header->p_type != PT_DYNAMIC)
            continue;
        const Elf64_Dyn *entry = (const Elf64_Dyn *)(library->dlpi_addr + header->p_vaddr);
        for (; entry->d_tag != DT_NULL; entry++)
            if (entry->d_tag == tag)
                return entry->d_un.d_val;
    }
    return 0;
}

/* Searches the names of the library's dynamic symbols. The loader has usually turned their offset
 * into an address. */
static bool uses_name(const struct dl_phdr_info *library, const char *name) {
    uintptr_t names = read_dynamic_entry(library, DT_STRTAB);
    if (names == 0)
        return false;
    if (names < library->dlpi_addr)
        names += library->dlpi_addr;
    return memmem((const void *)names, read_dynamic_entry(library, DT_STRSZ), name,
                  strlen(name) + 1);
}

/* The program itself has no name here, and goes by the one that it was started under. */
static int search_library(struct dl_phdr_info *library, size_t size, void *context) {
    (void)size;
    Search *search = context;
    if (!holds_address(library, search->address))
        return 0;
    const char *path = library->dlpi_name[0] != '\0' ? library->dlpi_name : program_invocation_name;
    if (string_after(basename(path), ALLOCATOR_LIBRARY))
        search->caller = uses_name(library, "syscall") && !uses_name(library, "pidfd_getfd")
                             ? CALLER_ALLOCATOR
                             : CALLER_UNKNOWN_ALLOCATOR;
    return 1;
}

/* The allocator calls for each of thousands of segments, from the same two places. */
Caller caller_identify(const void *return_address) {
    static _Atomic(const void *) known[2];
    static _Atomic unsigned known_count;
    for (size_t i = 0; i < ARRAY_LENGTH(known); i++)
        if (return_address == known[i])
            return CALLER_ALLOCATOR;
    Search search = {.address = (uintptr_t)return_address};
    dl_iterate_phdr(search_library, &search);
    if (search.caller == CALLER_ALLOCATOR)
        known[known_count++ % ARRAY_LENGTH(known)] = return_address;
    return search.caller;
}
