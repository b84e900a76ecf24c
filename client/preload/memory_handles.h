/* Memory handles: cuIpcGetMemHandle() and cuIpcOpenMemHandle().
 *
 * The token (token.h) is all that such a handle needs to open in another container. The kernel's
 * driver lets any process on the GPU map it, so gdrd has no say in that.
 *
 * But a handle names its memory by a number that the driver uses again. Once the exporter has freed
 * the memory and exported other memory, the old handle opens the new, with no error. So the
 * exporter keeps a table of its valid handles in a file, and the importer refuses a handle that is
 * not in it. The table holds a hash of each handle's bytes, and so depends on no layout. It is in
 * /dev/shm, or in a memfd once that is full or read-only, and is offered to gdrd. An importer that
 * cannot get it refuses the handle too. A handle without a token is left to the driver.
 *
 * Each function takes the function that it stands in front of. */
#pragma once

#include "common/driver/cuda_api.h"

typedef CudaResult GetMemoryHandle(CudaIpcHandle *handle, CudaAddress address);
typedef CudaResult OpenMemoryHandle(CudaAddress *address, CudaIpcHandle handle, unsigned flags);
typedef CudaResult FreeMemory(CudaAddress address);

CudaResult memory_handle_get(GetMemoryHandle *next, CudaIpcHandle *handle, CudaAddress address);
CudaResult memory_handle_open(OpenMemoryHandle *next, CudaAddress *address, CudaIpcHandle handle,
                              unsigned flags);
CudaResult memory_handle_free(FreeMemory *next, CudaAddress address);
