/* Holds gdrd's own declarations against NVIDIA's headers. */
#include <cuda.h>
#include <nvml.h>

#include "common/driver/cuda_api.h"
#include "daemon/probe/nvml_api.h"
#include "proto/types/wire_limits.h"
#include "tests/support/check.h"

#define SAME_FIELD(Ours, our_field, Theirs, their_field)                                           \
    do {                                                                                           \
        assert_int_equal(sizeof(Ours), sizeof(Theirs));                                            \
        assert_int_equal(offsetof(Ours, our_field), offsetof(Theirs, their_field));                \
        assert_int_equal(sizeof(((Ours){0}).our_field), sizeof(((Theirs){0}).their_field));        \
    } while (0)

static void constants_agree(void **state) {
    (void)state;
    static const long pairs[][2] = {
        {CUDA_OK, CUDA_SUCCESS},
        {CUDA_INVALID_VALUE, CUDA_ERROR_INVALID_VALUE},
        {CUDA_OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY},
        {CUDA_NOT_INITIALIZED, CUDA_ERROR_NOT_INITIALIZED},
        {CUDA_STUB_LIBRARY, CUDA_ERROR_STUB_LIBRARY},
        {CUDA_DEVICE_UNAVAILABLE, CUDA_ERROR_DEVICE_UNAVAILABLE},
        {CUDA_NO_DEVICE, CUDA_ERROR_NO_DEVICE},
        {CUDA_INVALID_DEVICE, CUDA_ERROR_INVALID_DEVICE},
        {CUDA_INVALID_CONTEXT, CUDA_ERROR_INVALID_CONTEXT},
        {CUDA_OPERATING_SYSTEM, CUDA_ERROR_OPERATING_SYSTEM},
        {CUDA_NOT_PERMITTED, CUDA_ERROR_NOT_PERMITTED},
        {CUDA_NOT_SUPPORTED, CUDA_ERROR_NOT_SUPPORTED},
        {CUDA_SYSTEM_NOT_READY, CUDA_ERROR_SYSTEM_NOT_READY},
        {CUDA_DRIVER_MISMATCH, CUDA_ERROR_SYSTEM_DRIVER_MISMATCH},
        {CUDA_UNKNOWN, CUDA_ERROR_UNKNOWN},
        {CUDA_ATTRIBUTE_VMM, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED},
        {CUDA_ATTRIBUTE_POSIX_FD, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED},
        {CUDA_ATTRIBUTE_VMM_GDR, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED},
        {CUDA_ATTRIBUTE_GDR, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED},
        {CUDA_ATTRIBUTE_DMABUF, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED},
        {CUDA_ATTRIBUTE_FABRIC, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED},
        {CUDA_ALLOCATION_PINNED, CU_MEM_ALLOCATION_TYPE_PINNED},
        {CUDA_HANDLE_POSIX_FD, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR},
        {CUDA_HANDLE_FABRIC, CU_MEM_HANDLE_TYPE_FABRIC},
        {CUDA_LOCATION_DEVICE, CU_MEM_LOCATION_TYPE_DEVICE},
        {CUDA_ACCESS_READ, CU_MEM_ACCESS_FLAGS_PROT_READ},
        {CUDA_ACCESS_READ_WRITE, CU_MEM_ACCESS_FLAGS_PROT_READWRITE},
        {CUDA_GRANULARITY_MINIMUM, CU_MEM_ALLOC_GRANULARITY_MINIMUM},
        {CUDA_POINTER_RDMA_CAPABLE, CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE},
        {CUDA_POINTER_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_MEMORY_TYPE},
        {CUDA_POINTER_MANAGED, CU_POINTER_ATTRIBUTE_IS_MANAGED},
        {CUDA_POINTER_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL},
        {CUDA_MEMORY_DEVICE, CU_MEMORYTYPE_DEVICE},
        {CUDA_RANGE_DMABUF, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD},
        {CUDA_RANGE_MAPPED_BY_PCIE, CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE},
        {CUDA_ATTRIBUTE_HOST_PAGE_TABLES,
         CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES},
        {CUDA_INVALID_HANDLE, CUDA_ERROR_INVALID_HANDLE},
        {CUDA_ATTRIBUTE_COMPUTE_MODE, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE},
        {CUDA_HOST_PORTABLE, CU_MEMHOSTALLOC_PORTABLE},
        {CUDA_POINTER_HANDLE_TYPES, CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES},
        {CUDA_POINTER_ACCESS_FLAGS, CU_POINTER_ATTRIBUTE_ACCESS_FLAGS},
        {CUDA_POINTER_MAPPING_SIZE, CU_POINTER_ATTRIBUTE_MAPPING_SIZE},
        {CUDA_POINTER_MAPPING_BASE, CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR},
        {CUDA_NOT_READY, CUDA_ERROR_NOT_READY},
        {CUDA_ILLEGAL_ADDRESS, CUDA_ERROR_ILLEGAL_ADDRESS},
        {CUDA_ALREADY_REGISTERED, CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED},
        {CUDA_NOT_REGISTERED, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED},
        {CUDA_CAPTURE_UNSUPPORTED, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED},
        {CUDA_CAPTURE_INVALIDATED, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED},
        {CUDA_CAPTURE_IMPLICIT, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT},
        {CUDA_HOST_PORTABLE, CU_MEMHOSTREGISTER_PORTABLE},
        {CUDA_HOST_DEVICE_MAP, CU_MEMHOSTREGISTER_DEVICEMAP},
        {CUDA_HOST_DEVICE_MAP, CU_MEMHOSTALLOC_DEVICEMAP},
        {CUDA_MEMORY_HOST, CU_MEMORYTYPE_HOST},
        {CUDA_MEMORY_UNIFIED, CU_MEMORYTYPE_UNIFIED},
        {CUDA_STREAM_LEGACY, (long)CU_STREAM_LEGACY},
        {CUDA_STREAM_PER_THREAD, (long)CU_STREAM_PER_THREAD},
        {CUDA_STREAM_NON_BLOCKING, CU_STREAM_NON_BLOCKING},
        {CUDA_EVENT_BLOCKING_SYNC, CU_EVENT_BLOCKING_SYNC},
        {CUDA_EVENT_DISABLE_TIMING, CU_EVENT_DISABLE_TIMING},
        {CUDA_CAPTURE_STATUS_NONE, CU_STREAM_CAPTURE_STATUS_NONE},
        {CUDA_CAPTURE_STATUS_ACTIVE, CU_STREAM_CAPTURE_STATUS_ACTIVE},
        {CUDA_CAPTURE_STATUS_INVALIDATED, CU_STREAM_CAPTURE_STATUS_INVALIDATED},
        {CUDA_CAPTURE_MODE_GLOBAL, CU_STREAM_CAPTURE_MODE_GLOBAL},
        {CUDA_CAPTURE_MODE_THREAD_LOCAL, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL},
        {CUDA_CAPTURE_MODE_RELAXED, CU_STREAM_CAPTURE_MODE_RELAXED},
        {CUDA_WAIT_AT_LEAST, CU_STREAM_WAIT_VALUE_GEQ},
        {CUDA_WAIT_EQUAL, CU_STREAM_WAIT_VALUE_EQ},
        {CUDA_MAP_FAILED, CUDA_ERROR_MAP_FAILED},
        {CUDA_IPC_PEER_ACCESS, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS},
        {CUDA_EVENT_INTERPROCESS, CU_EVENT_INTERPROCESS},
        {CUDA_POINTER_BUFFER_ID, CU_POINTER_ATTRIBUTE_BUFFER_ID},
        {CUDA_POINTER_RANGE_START, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR},
        {sizeof(CudaIpcHandle), sizeof(CUipcMemHandle)},
        {sizeof(CudaIpcHandle), sizeof(CUipcEventHandle)},
        {FABRIC_HANDLE_BYTES, sizeof(CUmemFabricHandle)},
        {NVML_OK, NVML_SUCCESS},
        {NVML_MIG_ENABLED, NVML_DEVICE_MIG_ENABLE},
        {NVML_TEXT_SIZE, NVML_DEVICE_UUID_V2_BUFFER_SIZE},
        {NVML_FABRIC_INFO_V2, nvmlGpuFabricInfo_v2},
        {NVML_P2P_READ, NVML_P2P_CAPS_INDEX_READ},
        {NVML_P2P_NVLINK, NVML_P2P_CAPS_INDEX_NVLINK},
        {NVML_P2P_WORKS, NVML_P2P_STATUS_OK},
        {sizeof(CudaAddress), sizeof(CUdeviceptr)},
        {sizeof(CudaHandle), sizeof(CUmemGenericAllocationHandle)},
        {sizeof(CudaDevice), sizeof(CUdevice)},
    };
    FOR_EACH_ELEMENT (pair, pairs)
        assert_int_equal((*pair)[0], (*pair)[1]);
}

static void layouts_agree(void **state) {
    (void)state;
    SAME_FIELD(CudaAllocationProperties, handle_types, CUmemAllocationProp, requestedHandleTypes);
    SAME_FIELD(CudaAllocationProperties, location.id, CUmemAllocationProp, location.id);
    SAME_FIELD(CudaAllocationProperties, flags.rdma_capable, CUmemAllocationProp,
               allocFlags.gpuDirectRDMACapable);
    SAME_FIELD(CudaAccess, flags, CUmemAccessDesc, flags);
    SAME_FIELD(CudaCopy2D, from.y, CUDA_MEMCPY2D, srcY);
    SAME_FIELD(CudaCopy2D, from.memory_type, CUDA_MEMCPY2D, srcMemoryType);
    SAME_FIELD(CudaCopy2D, from.host, CUDA_MEMCPY2D, srcHost);
    SAME_FIELD(CudaCopy2D, from.device, CUDA_MEMCPY2D, srcDevice);
    SAME_FIELD(CudaCopy2D, from.pitch, CUDA_MEMCPY2D, srcPitch);
    SAME_FIELD(CudaCopy2D, to.x_bytes, CUDA_MEMCPY2D, dstXInBytes);
    SAME_FIELD(CudaCopy2D, to.pitch, CUDA_MEMCPY2D, dstPitch);
    SAME_FIELD(CudaCopy2D, width_bytes, CUDA_MEMCPY2D, WidthInBytes);
    SAME_FIELD(CudaCopy2D, height, CUDA_MEMCPY2D, Height);
    SAME_FIELD(NvmlPciInfo, bus_id, nvmlPciInfo_t, busId);
    SAME_FIELD(NvmlFirstFabricInfo, status, nvmlGpuFabricInfo_t, status);
    SAME_FIELD(NvmlFirstFabricInfo, clique, nvmlGpuFabricInfo_t, cliqueId);
    SAME_FIELD(NvmlFirstFabricInfo, state, nvmlGpuFabricInfo_t, state);
    SAME_FIELD(NvmlFabricInfo, cluster_uuid, nvmlGpuFabricInfo_v2_t, clusterUuid);
    SAME_FIELD(NvmlFabricInfo, status, nvmlGpuFabricInfo_v2_t, status);
    SAME_FIELD(NvmlFabricInfo, clique, nvmlGpuFabricInfo_v2_t, cliqueId);
    SAME_FIELD(NvmlFabricInfo, state, nvmlGpuFabricInfo_v2_t, state);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(constants_agree),
                                       cmocka_unit_test(layouts_agree)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
