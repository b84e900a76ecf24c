/* Intercepts the driver's calls, by each of the three ways in which a program can reach them.
 *
 * A program that is linked to libcuda gets the function of that name here, which calls the next one
 * in the loader's order. A program that asks dlsym() with a library's handle, or asks
 * cuGetProcAddress() as CUDA's runtime does, is first given its usual answer. That is then
 * exchanged for a wrapper, which calls exactly that answer. The two kinds must differ: a later
 * preload may define the name and look the driver's function up, and a wrapper that went by the
 * loader's order would call that preload again.
 *
 * cuGetProcAddress() takes a name without its version, so its answer is recognised by address. A
 * future version of a call, which may have other parameters, is thus left alone.
 *
 * dlsym() finds out who calls it from its return address, which decides what RTLD_NEXT and
 * RTLD_DEFAULT mean. So the dlsym() here is a few instructions that choose a function and jump to
 * it, and leave that address in place. */
#include <dlfcn.h>

#include "client/preload/counters.h"
#include "client/preload/event_handles.h"
#include "client/preload/guest.h"
#include "client/preload/memory_handles.h"
#include "client/preload/next.h"
#include "client/preload/segments.h"

typedef CudaResult GetProcAddress(const char *name, void **function, int version, uint64_t flags);
typedef CudaResult GetProcAddress2(const char *name, void **function, int version, uint64_t flags,
                                   int *status);

static CudaResult wrap_answer(CudaResult result, const char *name, void **function);

static CudaResult after_memory_export(CudaResult result) {
    counters_note_memory_export();
    return result;
}

static CudaResult after_event_export(CudaResult result) {
    counters_note_event_export();
    return result;
}

/* Expands F(symbol, type, parameters, body), where `body` calls on to `next`. */
#define HOOKS(F)                                                                                   \
    F(cuGetProcAddress, GetProcAddress,                                                            \
      (const char *name, void **function, int version, uint64_t flags),                            \
      wrap_answer(next(name, function, version, flags), name, function))                           \
    F(cuGetProcAddress_v2, GetProcAddress2,                                                        \
      (const char *name, void **function, int version, uint64_t flags, int *status),               \
      wrap_answer(next(name, function, version, flags, status), name, function))                   \
    F(cuIpcGetMemHandle, GetMemoryHandle, (CudaIpcHandle * handle, CudaAddress address),           \
      after_memory_export(memory_handle_get(next, handle, address)))                               \
    F(cuIpcOpenMemHandle, OpenMemoryHandle,                                                        \
      (CudaAddress * address, CudaIpcHandle handle, unsigned flags),                               \
      memory_handle_open(next, address, handle, flags))                                            \
    F(cuIpcOpenMemHandle_v2, OpenMemoryHandle,                                                     \
      (CudaAddress * address, CudaIpcHandle handle, unsigned flags),                               \
      memory_handle_open(next, address, handle, flags))                                            \
    F(cuMemFree_v2, FreeMemory, (CudaAddress address), memory_handle_free(next, address))          \
    F(cuIpcGetEventHandle, GetEventHandle, (CudaIpcHandle * handle, CudaEvent * event),            \
      after_event_export(event_handle_get(next, handle, event)))                                   \
    F(cuIpcOpenEventHandle, OpenEventHandle, (CudaEvent * *event, CudaIpcHandle handle),           \
      event_handle_open(next, event, handle))                                                      \
    F(cuMemExportToShareableHandle, ExportAllocation,                                              \
      (void *shareable, CudaHandle handle, int type, unsigned long long flags),                    \
      after_memory_export(                                                                         \
          segment_export(next, __builtin_return_address(0), shareable, handle, type, flags)))

typedef struct {
    const char *symbol;
    void *exported;
    void *wrapper;
    _Atomic(void *) next_of_exported;
    _Atomic(void *) next_of_wrapper;
} Hook;

/* libcuda is not in the global scope if only a library that came by dlopen() is linked to it. */
static void *find_next_of_exported(Hook *hook) {
    if (!hook->next_of_exported) {
        INTERLUDE;
        void *found = next_in_global_scope(hook->symbol);
        hook->next_of_exported = found ? found : driver_symbol(hook->symbol);
        if (hook->next_of_exported)
            guest_log("intercepting %s", hook->symbol);
    }
    return hook->next_of_exported;
}

/* The alias gives this library's own function, where the name might give an earlier preload's. */
#define DEFINE_HOOK(symbol, Type, parameters, body)                                                \
    static Hook hook_##symbol;                                                                     \
    static CudaResult wrapper_##symbol parameters {                                                \
        Type *next = hook_##symbol.next_of_wrapper;                                                \
        return body;                                                                               \
    }                                                                                              \
    static CudaResult exported_##symbol parameters {                                               \
        Type *next = find_next_of_exported(&hook_##symbol);                                        \
        return next ? (body) : CUDA_NOT_INITIALIZED;                                               \
    }                                                                                              \
    Type symbol __attribute__((alias("exported_" #symbol)));                                       \
    static Hook hook_##symbol = {#symbol, exported_##symbol, wrapper_##symbol, NULL, NULL};
HOOKS(DEFINE_HOOK)

#define LIST_HOOK(symbol, Type, parameters, body) &hook_##symbol,
static Hook *const hooks[] = {HOOKS(LIST_HOOK)};

/* A wrapper stays with the first function that it is made for. A second is another preload's, which
 * in the end calls the first. */
static void *wrap(Hook *hook, void *function) {
    void *wrapped = NULL;
    if (function == hook->exported || function == hook->wrapper)
        return function;
    if (atomic_compare_exchange_strong(&hook->next_of_wrapper, &wrapped, function))
        guest_log("intercepting %s", hook->symbol);
    return !wrapped || wrapped == function ? hook->wrapper : function;
}

static CudaResult wrap_answer(CudaResult result, const char *name, void **function) {
    if (result != CUDA_OK || !name || !function || !*function)
        return result;
    INTERLUDE;
    bool is_hooked = false;
    FOR_EACH_ELEMENT (at, hooks) {
        Hook *hook = *at;
        const char *version = string_after(hook->symbol, name);
        if (!version || (version[0] != '\0' && version[0] != '_'))
            continue;
        is_hooked = true;
        if (*function == hook->exported || *function == hook->wrapper ||
            *function == hook->next_of_wrapper || *function == driver_symbol(hook->symbol)) {
            *function = wrap(hook, *function);
            return CUDA_OK;
        }
    }
    /* The first cuMemFree() had 32-bit addresses, and such memory cannot be shared. */
    if (is_hooked && *function != driver_symbol("cuMemFree"))
        WARN_ONCE("the driver has given a version of %s that libgdrshare does not know, so it is "
                  "not intercepted. 'gdrctl verify --share' shows what works.",
                  name);
    return CUDA_OK;
}

/* It calls nothing, since a sanitizer looks up its own strcmp() through here. */
RUNS_EARLY static Hook *find_hook(const char *symbol) {
    FOR_EACH_ELEMENT (hook, hooks)
        for (size_t i = 0; symbol[i] == (*hook)->symbol[i]; i++)
            if (symbol[i] == '\0')
                return *hook;
    return NULL;
}

static void *find_nothing(void *handle, const char *symbol) {
    (void)handle;
    return next_in_global_scope(symbol);
}

/* The handle of the program itself searches the global scope, and so finds this library. */
static void *find_in_library(void *handle, const char *symbol) {
    Hook *hook = find_hook(symbol);
    void *found = next_dlsym()(handle, symbol);
    if (!found || (found == hook->exported && !next_in_global_scope(symbol)))
        return NULL;
    return wrap(hook, found);
}

/* Programs look for these names to learn whether there is a driver, and how new it is. So a name
 * that only this library defines must not be found. */
static bool is_defined_only_here(Hook *hook) {
    return next_dlsym()(RTLD_DEFAULT, hook->symbol) == hook->exported &&
           !find_next_of_exported(hook);
}

__attribute__((used, visibility("hidden"))) Dlsym *choose_dlsym(const void *handle,
                                                                const char *symbol);
RUNS_EARLY Dlsym *choose_dlsym(const void *handle, const char *symbol) {
    Hook *hook = find_hook(symbol);
    if (!hook)
        return next_dlsym();
    if (handle != RTLD_DEFAULT && handle != RTLD_NEXT)
        return find_in_library;
    return is_defined_only_here(hook) ? find_nothing : next_dlsym();
}

/* The first instruction of each is a landing pad for processors that check indirect branches. */
#if defined(__x86_64__)
#define DLSYM_BODY                                                                                 \
    "endbr64\n"                                                                                    \
    "sub $24, %rsp\n"                                                                              \
    ".cfi_adjust_cfa_offset 24\n"                                                                  \
    "mov %rdi, (%rsp)\n"                                                                           \
    "mov %rsi, 8(%rsp)\n"                                                                          \
    "call choose_dlsym\n"                                                                          \
    "mov (%rsp), %rdi\n"                                                                           \
    "mov 8(%rsp), %rsi\n"                                                                          \
    "add $24, %rsp\n"                                                                              \
    ".cfi_adjust_cfa_offset -24\n"                                                                 \
    "jmp *%rax\n"
#else
#define DLSYM_BODY                                                                                 \
    "hint 34\n"                                                                                    \
    "stp x29, x30, [sp, -32]!\n"                                                                   \
    ".cfi_adjust_cfa_offset 32\n"                                                                  \
    ".cfi_rel_offset x30, 8\n"                                                                     \
    "stp x0, x1, [sp, 16]\n"                                                                       \
    "bl choose_dlsym\n"                                                                            \
    "mov x16, x0\n"                                                                                \
    "ldp x0, x1, [sp, 16]\n"                                                                       \
    "ldp x29, x30, [sp], 32\n"                                                                     \
    ".cfi_adjust_cfa_offset -32\n"                                                                 \
    ".cfi_restore x30\n"                                                                           \
    "br x16\n"
#endif

__asm__(".pushsection .text\n"
        ".globl dlsym\n"
        ".type dlsym, %function\n"
        ".p2align 4\n"
        "dlsym:\n"
        ".cfi_startproc\n" DLSYM_BODY ".cfi_endproc\n"
        ".size dlsym, . - dlsym\n"
        ".popsection\n");
