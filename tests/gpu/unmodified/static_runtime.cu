// Shares memory and an event through CUDA's runtime, which nvcc links statically. The arguments are
// as for torch_tensors.py. Each round has new memory, which a slow kernel fills.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

static const long long SLOW_CYCLES = 1000000;

struct Handles {
    cudaIpcMemHandle_t memory;
    cudaIpcEventHandle_t event;
};

static void require(bool condition, const char *failure) {
    if (condition)
        return;
    printf("{\"error\": \"%s\"}\n", failure);
    exit(0);
}

static void check(cudaError_t result) {
    require(result == cudaSuccess, cudaGetErrorName(result));
}

__global__ void fill_slowly(int *value, int number) {
    for (long long start = clock64(); clock64() - start < SLOW_CYCLES;)
        continue;
    *value = number;
}

static int meet(bool is_exporter, const char *path) {
    sockaddr_un address = {AF_UNIX};
    strncpy(address.sun_path, path, sizeof address.sun_path - 1);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    if (is_exporter) {
        timeval patience = {100};
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
        umask(0);
        require(bind(fd, (sockaddr *)&address, sizeof address) == 0 && listen(fd, 1) == 0, "bind");
        return accept(fd, nullptr, nullptr);
    }
    for (int tries = 0; connect(fd, (sockaddr *)&address, sizeof address) < 0; usleep(20000))
        require(++tries < 5000, "connect");
    return fd;
}

static void export_rounds(int peer, int rounds) {
    Handles handles;
    cudaEvent_t event;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming | cudaEventInterprocess));
    check(cudaIpcGetEventHandle(&handles.event, event));
    for (int number = 1; number <= rounds; number++) {
        int *value;
        char done;
        check(cudaMalloc(&value, 2 << 20));
        check(cudaIpcGetMemHandle(&handles.memory, value));
        fill_slowly<<<1, 1>>>(value, number);
        check(cudaEventRecord(event));
        send(peer, &handles, sizeof handles, MSG_NOSIGNAL);
        require(recv(peer, &done, 1, 0) == 1, "the importer has ended");
        check(cudaFree(value));
    }
    puts("{}");
}

static void import_rounds(int peer, int rounds) {
    cudaEvent_t event = nullptr;
    int in_order = 0;
    for (int number = 1; number <= rounds; number++) {
        Handles handles;
        void *value;
        int seen = 0;
        require(recv(peer, &handles, sizeof handles, 0) == sizeof handles, "the exporter has ended");
        check(cudaIpcOpenMemHandle(&value, handles.memory, cudaIpcMemLazyEnablePeerAccess));
        if (!event)
            check(cudaIpcOpenEventHandle(&event, handles.event));
        check(cudaStreamWaitEvent(0, event));
        check(cudaMemcpy(&seen, value, sizeof seen, cudaMemcpyDeviceToHost));
        in_order += seen == number;
        check(cudaIpcCloseMemHandle(value));
        send(peer, "", 1, MSG_NOSIGNAL);
    }
    printf("{\"in_order\": %d}\n", in_order);
}

int main(int argc, char **argv) {
    require(argc == 4, "usage");
    bool is_exporter = strcmp(argv[1], "export") == 0;
    (is_exporter ? export_rounds : import_rounds)(meet(is_exporter, argv[2]), atoi(argv[3]));
}
