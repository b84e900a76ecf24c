/* The part of NCCL's interface for net plugins that gdrd uses, declared here so that the build
 * needs no NCCL. NCCL 2.20 and later load version 8, and 2.28 and later prefer version 11. A
 * parameter or function that the plugin does not use is declared as a plain pointer. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef int NcclResult;

enum {
    NCCL_SUCCESS = 0,
    NCCL_SYSTEM_ERROR = 2,
    NCCL_INVALID_USAGE = 5,
    NCCL_REMOTE_ERROR = 6,
};

enum {
    NCCL_LOG_WARN = 2,
    NCCL_LOG_INFO = 3,
    NCCL_SUBSYSTEM_INIT = 0x1,
    NCCL_SUBSYSTEM_NET = 0x10,
    NCCL_MEMORY_HOST = 0x1,
    NCCL_MEMORY_CUDA = 0x2,
    NCCL_HANDLE_BYTES = 128,
};

typedef void NcclLogger(int level, unsigned long subsystems, const char *file, int line,
                        const char *format, ...);

typedef struct {
    const char *name;
    const char *pci_path;
    uint64_t guid;
    int memory_types;
    int is_registration_global;
    int speed_mbps;
    int port;
    float latency_us;
    int max_connections;
    int max_grouped_receives;
    int offload_type;
    int offload_version;
} NcclPropertiesV8;

typedef struct {
    const char *name;
    const char *pci_path;
    uint64_t guid;
    int memory_types;
    int is_registration_global;
    int forces_flush;
    int speed_mbps;
    int port;
    float latency_us;
    int max_connections;
    int max_grouped_receives;
    int offload_type;
    int offload_version;
    int physical_device_count;
    int physical_devices[4];
    size_t max_p2p_bytes;
    size_t max_collective_bytes;
    int max_multi_request_size;
} NcclPropertiesV11;

typedef struct {
    const char *name;
    NcclResult (*init)(NcclLogger *logger);
    NcclResult (*count_devices)(int *count);
    NcclResult (*get_properties)(int device, NcclPropertiesV8 *properties);
    NcclResult (*listen)(int device, void *handle, void **listener);
    NcclResult (*connect)(int device, void *handle, void **sender, void **offload);
    NcclResult (*accept)(void *listener, void **receiver, void **offload);
    NcclResult (*register_memory)(void *end, void *data, size_t size, int type, void **memory);
    void *register_dmabuf;
    NcclResult (*deregister_memory)(void *end, void *memory);
    NcclResult (*send)(void *sender, void *data, int size, int tag, void *memory, void **request);
    NcclResult (*receive)(void *receiver, int count, void **data, int *sizes, int *tags,
                          void **memories, void **request);
    NcclResult (*flush)(void *receiver, int count, void **data, int *sizes, void **memories,
                        void **request);
    NcclResult (*test)(void *request, int *is_done, int *sizes);
    NcclResult (*close_sender)(void *sender);
    NcclResult (*close_receiver)(void *receiver);
    NcclResult (*close_listener)(void *listener);
    void *get_offload_memory;
    void *note_receive_consumed;
} NcclNetV8;

typedef struct {
    const char *name;
    NcclResult (*init)(void **context, uint64_t communicator, void *config, NcclLogger *logger,
                       void *profiler);
    NcclResult (*count_devices)(int *count);
    NcclResult (*get_properties)(int device, NcclPropertiesV11 *properties);
    NcclResult (*listen)(void *context, int device, void *handle, void **listener);
    NcclResult (*connect)(void *context, int device, void *handle, void **sender, void **offload);
    NcclResult (*accept)(void *listener, void **receiver, void **offload);
    NcclResult (*register_memory)(void *end, void *data, size_t size, int type, void **memory);
    void *register_dmabuf;
    NcclResult (*deregister_memory)(void *end, void *memory);
    NcclResult (*send)(void *sender, void *data, size_t size, int tag, void *memory, void *profile,
                       void **request);
    NcclResult (*receive)(void *receiver, int count, void **data, size_t *sizes, int *tags,
                          void **memories, void **profiles, void **request);
    NcclResult (*flush)(void *receiver, int count, void **data, int *sizes, void **memories,
                        void **request);
    NcclResult (*test)(void *request, int *is_done, int *sizes);
    NcclResult (*close_sender)(void *sender);
    NcclResult (*close_receiver)(void *receiver);
    NcclResult (*close_listener)(void *listener);
    void *get_offload_memory;
    void *note_receive_consumed;
    void *make_virtual_device;
    NcclResult (*finalize)(void *context);
    void *set_attributes;
} NcclNetV11;
