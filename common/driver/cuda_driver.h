/* libcuda, loaded at run time as shared_library.h describes. This file also turns a CudaResult into
 * an Error with a cause and a remedy, so that no user is left with a bare number. */
#pragma once

#include "common/driver/cuda_api.h"
#include "common/driver/shared_library.h"

/* The driver's functions, called as in `cuda->cuInit(0)`. */
typedef struct {
#define CUDA_MEMBER(symbol, parameters) CudaResult(*symbol) parameters;
    CUDA_FUNCTIONS(CUDA_MEMBER)
    CUDA_NEWER_FUNCTIONS(CUDA_MEMBER)
#undef CUDA_MEMBER
} Cuda;

/* Makes a function that returns a CudaResult return early if `call` fails. */
#define CUDA_TRY(call)                                                                             \
    do {                                                                                           \
        CudaResult tried_ = (call);                                                                \
        if (tried_ != CUDA_OK)                                                                     \
            return tried_;                                                                         \
    } while (0)

int cuda_load(Cuda *cuda, LibrarySearch search, Error *error);
/* Calls cuInit(), which creates no context and is cheap once it has succeeded. */
int cuda_initialize(const Cuda *cuda, Error *error);

/* Returns a name such as "CUDA_ERROR_NO_DEVICE", or "unnamed". */
const char *cuda_result_name(const Cuda *cuda, CudaResult result);
/* Describes a failed call as "cannot <action>: <cause>". */
void cuda_format_error(const Cuda *cuda, CudaResult result, const char *action, Error *error);
/* Does the same, and evaluates to the error's negative errno. */
#define cuda_set_error(cuda, result, action, error)                                                \
    (cuda_format_error(cuda, result, action, error), error_result(error))

/* Tells whether the attribute is non-zero. One that the driver is too old to know is false. */
bool cuda_has_attribute(const Cuda *cuda, CudaDevice device, int attribute);
/* Describes memory on `device` that can be exported as `handle_types`, a mask of CUDA_HANDLE_. */
CudaAllocationProperties cuda_allocation_properties(CudaDevice device, int handle_types);
/* Borrows `fd`. The caller releases the handle with cuMemRelease(). */
CudaResult cuda_import_fd(const Cuda *cuda, int fd, CudaHandle *ret);
