/* Three small parts that show the preload's interception on any architecture: with DRIVER a libcuda
 * that puts the pid in a memory handle, with NEIGHBOUR another preload that uses RTLD_NEXT, and
 * otherwise a program that reaches the driver in the ways of CUDA's runtime. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

#define PID_WORD 2

typedef struct {
    uint32_t words[16];
} Handle;

typedef int GetHandle(Handle *handle, uint64_t address);
typedef int GetProcAddress(const char *name, void **function, int version, uint64_t flags,
                           int *status);

#if defined(DRIVER)

int cuIpcGetMemHandle(Handle *handle, uint64_t address) {
    *handle = (Handle){.words = {(uint32_t)address, [PID_WORD] = (uint32_t)getpid()}};
    return 0;
}

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                        int *status) {
    (void)name, (void)version, (void)flags, (void)status;
    *function = (void *)cuIpcGetMemHandle;
    return 0;
}

#elif defined(NEIGHBOUR)

pid_t getsid(pid_t pid) {
    (void)pid;
    void *next = dlsym(RTLD_NEXT, "getsid");
    puts(next && next != dlsym(RTLD_DEFAULT, "getsid") ? "next" : "itself");
    return 0;
}

#else

static void print_exporter(GetHandle *get_handle) {
    Handle handle;
    if (get_handle(&handle, 1 << 21) == 0)
        puts(handle.words[PID_WORD] == (uint32_t)getpid() ? "pid" : "token");
}

int main(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    GetProcAddress *get_proc_address = dlsym(driver, "cuGetProcAddress_v2");
    void *function = NULL;
    int status = 0;
    get_proc_address("cuIpcGetMemHandle", &function, 12000, 0, &status);
    print_exporter(function);
    print_exporter(dlsym(driver, "cuIpcGetMemHandle"));
    return getsid(0);
}

#endif
