/* The part of the CUDA driver's ABI that gdrd uses. It is declared here so that the build needs no
 * CUDA toolkit. tests/unit/common/test_driver_abi.c compares the constants and layouts with cuda.h,
 * and so also shows NVIDIA's name for each. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef int CudaResult;
typedef int CudaDevice;
typedef unsigned long long CudaAddress;
typedef unsigned long long CudaHandle;
typedef struct CudaContext CudaContext;
typedef struct CudaEvent CudaEvent;
/* A stream is a `void *`, as in the library's public calls. NULL is the legacy default stream. */

/* Values of CUresult. */
enum {
    CUDA_OK = 0,
    CUDA_INVALID_VALUE = 1,
    CUDA_OUT_OF_MEMORY = 2,
    CUDA_NOT_INITIALIZED = 3,
    CUDA_STUB_LIBRARY = 34,
    CUDA_DEVICE_UNAVAILABLE = 46,
    CUDA_NO_DEVICE = 100,
    CUDA_INVALID_DEVICE = 101,
    CUDA_INVALID_CONTEXT = 201,
    CUDA_MAP_FAILED = 205,
    CUDA_OPERATING_SYSTEM = 304,
    CUDA_INVALID_HANDLE = 400,
    CUDA_NOT_READY = 600,
    CUDA_ILLEGAL_ADDRESS = 700,
    CUDA_ALREADY_REGISTERED = 712,
    CUDA_NOT_REGISTERED = 713,
    CUDA_NOT_PERMITTED = 800,
    CUDA_NOT_SUPPORTED = 801,
    CUDA_SYSTEM_NOT_READY = 802,
    CUDA_DRIVER_MISMATCH = 803,
    CUDA_CAPTURE_UNSUPPORTED = 900,
    CUDA_CAPTURE_INVALIDATED = 901,
    CUDA_CAPTURE_IMPLICIT = 906,
    CUDA_UNKNOWN = 999,
};

/* Attributes for cuDeviceGetAttribute(). */
enum {
    CUDA_ATTRIBUTE_COMPUTE_MODE = 20,
    CUDA_ATTRIBUTE_HOST_PAGE_TABLES = 100,
    CUDA_ATTRIBUTE_VMM = 102,
    CUDA_ATTRIBUTE_POSIX_FD = 103,
    CUDA_ATTRIBUTE_VMM_GDR = 110,
    CUDA_ATTRIBUTE_GDR = 116,
    CUDA_ATTRIBUTE_DMABUF = 124,
    CUDA_ATTRIBUTE_FABRIC = 128,
};

/* Arguments and results of the memory functions, from several of CUDA's enumerations. */
enum {
    CUDA_ALLOCATION_PINNED = 1,
    CUDA_HANDLE_POSIX_FD = 1,
    CUDA_HANDLE_FABRIC = 8,
    CUDA_LOCATION_DEVICE = 1,
    CUDA_ACCESS_READ = 1,
    CUDA_ACCESS_READ_WRITE = 3,
    CUDA_GRANULARITY_MINIMUM = 0,
    CUDA_HOST_PORTABLE = 1,
    CUDA_HOST_DEVICE_MAP = 2,
    CUDA_MEMORY_HOST = 1,
    CUDA_MEMORY_DEVICE = 2,
    CUDA_MEMORY_UNIFIED = 4,
    CUDA_IPC_PEER_ACCESS = 1,
    CUDA_RANGE_DMABUF = 1,
    CUDA_RANGE_MAPPED_BY_PCIE = 1,
};

/* Arguments and results of the functions for streams and events. */
enum {
    CUDA_STREAM_LEGACY = 1, /* as a stream's handle */
    CUDA_STREAM_PER_THREAD = 2,
    CUDA_STREAM_NON_BLOCKING = 1,
    CUDA_EVENT_BLOCKING_SYNC = 1,
    CUDA_EVENT_DISABLE_TIMING = 2,
    CUDA_EVENT_INTERPROCESS = 4,
    CUDA_CAPTURE_STATUS_NONE = 0,
    CUDA_CAPTURE_STATUS_ACTIVE = 1,
    CUDA_CAPTURE_STATUS_INVALIDATED = 2,
    CUDA_CAPTURE_MODE_GLOBAL = 0,
    CUDA_CAPTURE_MODE_THREAD_LOCAL = 1,
    CUDA_CAPTURE_MODE_RELAXED = 2,
    CUDA_WAIT_AT_LEAST = 0, /* by the sign of the difference, so a counter may wrap around */
    CUDA_WAIT_EQUAL = 1,
};

/* Attributes for cuPointerGetAttribute(). */
enum {
    CUDA_POINTER_MEMORY_TYPE = 2,
    CUDA_POINTER_BUFFER_ID = 7,
    CUDA_POINTER_MANAGED = 8,
    CUDA_POINTER_DEVICE_ORDINAL = 9,
    CUDA_POINTER_RANGE_START = 11,
    CUDA_POINTER_HANDLE_TYPES = 14,
    CUDA_POINTER_RDMA_CAPABLE = 15,
    CUDA_POINTER_MAPPING_SIZE = 18,
    CUDA_POINTER_MAPPING_BASE = 19,
};

typedef struct {
    int type;
    int id;
} CudaLocation;

typedef struct {
    int type;
    int handle_types;
    CudaLocation location;
    void *win32_metadata;
    struct {
        unsigned char compression;
        unsigned char rdma_capable;
        unsigned short usage;
        unsigned char reserved[4];
    } flags;
} CudaAllocationProperties;

typedef struct {
    CudaLocation location;
    int flags;
} CudaAccess;

/* A memory handle or an event handle of CUDA's own IPC. */
typedef struct {
    char bytes[64];
} CudaIpcHandle;

/* The source or the destination of a copy of rows. */
typedef struct {
    size_t x_bytes;
    size_t y;
    int memory_type; /* `host` counts for CUDA_MEMORY_HOST, and `device` otherwise */
    void *host;
    CudaAddress device;
    void *array;
    size_t pitch;
} CudaRows;

typedef struct {
    CudaRows from;
    CudaRows to;
    size_t width_bytes;
    size_t height;
} CudaCopy2D;

/* Expands F(symbol, parameters) for each function that every driver has from 470 (CUDA 11.4) on. */
#define CUDA_FUNCTIONS(F)                                                                          \
    F(cuInit, (unsigned flags))                                                                    \
    F(cuDriverGetVersion, (int *version))                                                          \
    F(cuGetErrorName, (CudaResult result, const char **name))                                      \
    F(cuDeviceGetCount, (int *count))                                                              \
    F(cuDeviceGet, (CudaDevice * device, int ordinal))                                             \
    F(cuDeviceGetAttribute, (int *value, int attribute, CudaDevice device))                        \
    F(cuDeviceGetName, (char *name, int size, CudaDevice device))                                  \
    F(cuDeviceGetPCIBusId, (char *address, int size, CudaDevice device))                           \
    F(cuDeviceGetUuid, (uint8_t * uuid, CudaDevice device))                                        \
    F(cuDeviceGetUuid_v2, (uint8_t * uuid, CudaDevice device))                                     \
    F(cuDeviceTotalMem_v2, (size_t * bytes, CudaDevice device))                                    \
    F(cuDevicePrimaryCtxRetain, (CudaContext * *context, CudaDevice device))                       \
    F(cuDevicePrimaryCtxRelease_v2, (CudaDevice device))                                           \
    F(cuDevicePrimaryCtxGetState, (CudaDevice device, unsigned *flags, int *is_active))            \
    F(cuCtxCreate_v2, (CudaContext * *context, unsigned flags, CudaDevice device))                 \
    F(cuCtxDestroy_v2, (CudaContext * context))                                                    \
    F(cuCtxGetDevice, (CudaDevice * device))                                                       \
    F(cuModuleLoadData, (void **module, const void *image))                                        \
    F(cuModuleGetFunction, (void **function, void *module, const char *name))                      \
    F(cuLaunchKernel, (void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,          \
                       unsigned block_x, unsigned block_y, unsigned block_z,                       \
                       unsigned shared_bytes, void *stream, void **arguments, void **extra))       \
    F(cuCtxSynchronize, (void))                                                                    \
    F(cuCtxPushCurrent_v2, (CudaContext * context))                                                \
    F(cuCtxPopCurrent_v2, (CudaContext * *context))                                                \
    F(cuCtxSetCurrent, (CudaContext * context))                                                    \
    F(cuDeviceCanAccessPeer, (int *can_access, CudaDevice device, CudaDevice peer))                \
    F(cuMemHostAlloc, (void **address, size_t size, unsigned flags))                               \
    F(cuMemcpyDtoD_v2, (CudaAddress to, CudaAddress from, size_t size))                            \
    F(cuMemcpyHtoDAsync_v2, (CudaAddress to, const void *from, size_t size, void *stream))         \
    F(cuMemAlloc_v2, (CudaAddress * address, size_t size))                                         \
    F(cuMemFree_v2, (CudaAddress address))                                                         \
    F(cuIpcGetMemHandle, (CudaIpcHandle * handle, CudaAddress address))                            \
    F(cuIpcOpenMemHandle_v2, (CudaAddress * address, CudaIpcHandle handle, unsigned flags))        \
    F(cuIpcCloseMemHandle, (CudaAddress address))                                                  \
    F(cuIpcGetEventHandle, (CudaIpcHandle * handle, CudaEvent * event))                            \
    F(cuIpcOpenEventHandle, (CudaEvent * *event, CudaIpcHandle handle))                            \
    F(cuMemRetainAllocationHandle, (CudaHandle * handle, void *address))                           \
    F(cuStreamSynchronize, (void *stream))                                                         \
    F(cuCtxGetCurrent, (CudaContext * *context))                                                   \
    F(cuStreamCreate, (void **stream, unsigned flags))                                             \
    F(cuStreamDestroy_v2, (void *stream))                                                          \
    F(cuStreamGetCtx, (void *stream, CudaContext **context))                                       \
    F(cuStreamGetFlags, (void *stream, unsigned *flags))                                           \
    F(cuStreamQuery, (void *stream))                                                               \
    F(cuStreamWaitEvent, (void *stream, CudaEvent *event, unsigned flags))                         \
    F(cuStreamIsCapturing, (void *stream, int *status))                                            \
    F(cuThreadExchangeStreamCaptureMode, (int *mode))                                              \
    F(cuLaunchHostFunc, (void *stream, void (*function)(void *data), void *data))                  \
    F(cuEventCreate, (CudaEvent * *event, unsigned flags))                                         \
    F(cuEventDestroy_v2, (CudaEvent * event))                                                      \
    F(cuEventRecord, (CudaEvent * event, void *stream))                                            \
    F(cuEventQuery, (CudaEvent * event))                                                           \
    F(cuEventSynchronize, (CudaEvent * event))                                                     \
    F(cuMemFreeHost, (void *address))                                                              \
    F(cuMemHostRegister_v2, (void *address, size_t size, unsigned flags))                          \
    F(cuMemHostUnregister, (void *address))                                                        \
    F(cuMemHostGetDevicePointer_v2, (CudaAddress * device, void *host, unsigned flags))            \
    F(cuMemcpyAsync, (CudaAddress to, CudaAddress from, size_t size, void *stream))                \
    F(cuMemcpyDtoHAsync_v2, (void *to, CudaAddress from, size_t size, void *stream))               \
    F(cuMemcpyDtoDAsync_v2, (CudaAddress to, CudaAddress from, size_t size, void *stream))         \
    F(cuMemcpy2DAsync_v2, (const CudaCopy2D *copy, void *stream))                                  \
    F(cuMemcpyPeerAsync, (CudaAddress to, CudaContext * to_context, CudaAddress from,              \
                          CudaContext * from_context, size_t size, void *stream))                  \
    F(cuMemsetD8Async, (CudaAddress to, unsigned char value, size_t size, void *stream))           \
    F(cuMemcpyHtoD_v2, (CudaAddress to, const void *from, size_t size))                            \
    F(cuMemcpyDtoH_v2, (void *to, CudaAddress from, size_t size))                                  \
    F(cuPointerGetAttribute, (void *value, int attribute, CudaAddress address))                    \
    F(cuMemGetAllocationGranularity,                                                               \
      (size_t * granularity, const CudaAllocationProperties *properties, int option))              \
    F(cuMemCreate, (CudaHandle * handle, size_t size, const CudaAllocationProperties *properties,  \
                    unsigned long long flags))                                                     \
    F(cuMemRelease, (CudaHandle handle))                                                           \
    F(cuMemExportToShareableHandle,                                                                \
      (void *shareable, CudaHandle handle, int type, unsigned long long flags))                    \
    F(cuMemImportFromShareableHandle, (CudaHandle * handle, void *shareable, int type))            \
    F(cuMemGetAllocationPropertiesFromHandle,                                                      \
      (CudaAllocationProperties * properties, CudaHandle handle))                                  \
    F(cuMemAddressReserve, (CudaAddress * address, size_t size, size_t alignment,                  \
                            CudaAddress hint, unsigned long long flags))                           \
    F(cuMemAddressFree, (CudaAddress address, size_t size))                                        \
    F(cuMemMap, (CudaAddress address, size_t size, size_t offset, CudaHandle handle,               \
                 unsigned long long flags))                                                        \
    F(cuMemUnmap, (CudaAddress address, size_t size))                                              \
    F(cuMemGetAccess,                                                                              \
      (unsigned long long *flags, const CudaLocation *location, CudaAddress address))              \
    F(cuMemSetAccess, (CudaAddress address, size_t size, const CudaAccess *access, size_t count))

/* An older driver lacks these functions, so callers must test their pointers for NULL. */
#define CUDA_NEWER_FUNCTIONS(F)                                                                    \
    F(cuStreamWriteValue32_v2,                                                                     \
      (void *stream, CudaAddress address, uint32_t value, unsigned flags))                         \
    F(cuStreamWriteValue64_v2,                                                                     \
      (void *stream, CudaAddress address, uint64_t value, unsigned flags))                         \
    F(cuStreamWaitValue32_v2, (void *stream, CudaAddress address, uint32_t value, unsigned flags)) \
    F(cuStreamWaitValue64_v2, (void *stream, CudaAddress address, uint64_t value, unsigned flags)) \
    F(cuMemGetHandleForAddressRange,                                                               \
      (void *handle, CudaAddress address, size_t size, int type, unsigned long long flags))
