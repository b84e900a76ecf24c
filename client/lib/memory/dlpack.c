/* Hands a buffer to an array library as a DLPack tensor.
 *
 * A tensor holds a reference to its buffer, so the memory stays mapped until the tensor's deleter
 * has run. In Python a tensor travels inside a PyCapsule, and this file also provides the capsule's
 * destructor, which frees a tensor that no array library took. */
#include "client/lib/memory/buffer.h"

#define DLPACK_DEVICE_CPU 1
#define DLPACK_DEVICE_CUDA 2
#define DLPACK_MAJOR_VERSION 1
#define DLPACK_FLAG_READ_ONLY 1
#define DIMENSIONS_MAX 64
#define SHAPE_REMEDY "Give up to 64 lengths of 0 or more, and whole bytes for each element."

/* These three have the layout of DLTensor, DLManagedTensor and DLManagedTensorVersioned. */
typedef struct {
    void *data;
    int32_t device_type;
    int32_t device_id;
    int32_t dimension_count;
    uint8_t code;
    uint8_t bits;
    uint16_t lanes;
    int64_t *shape;
    int64_t *strides;
    uint64_t byte_offset;
} Tensor;

typedef struct {
    Tensor tensor;
    void *context;
    void (*deleter)(void *managed);
} ManagedTensor;

typedef struct {
    uint32_t major;
    uint32_t minor;
    void *context;
    void (*deleter)(void *managed);
    uint64_t flags;
    Tensor tensor;
} VersionedTensor;

/* Either kind of managed tensor, in one allocation with everything that it points to. */
typedef struct {
    union {
        ManagedTensor plain;
        VersionedTensor versioned;
    } managed;
    gdrclient_buffer *buffer;
    int64_t shape_and_strides[];
} BufferTensor;

/* The arguments of gdrclient_buffer_export_dlpack() that describe the array. */
typedef struct {
    size_t offset;
    unsigned code;
    unsigned bits;
    const int64_t *shape;
    size_t dimension_count;
    bool is_versioned;
} TensorRequest;

/* The caller supplies CPython's functions, so that the library need not link against libpython. A
 * capsule's destructor receives only the capsule, so they have to be kept here. */
static _Atomic(gdrclient_capsule_is_valid) capsule_is_valid;
static _Atomic(gdrclient_capsule_get_pointer) capsule_get_pointer;

static void tensor_delete(void *managed) {
    BufferTensor *tensor = CONTAINER_OF(managed, BufferTensor, managed);
    gdrclient_buffer *buffer = tensor->buffer;
    free(tensor);
    /* An array library may free a tensor while its kernels still run, so whoever releases the
     * buffer last has to wait for them. */
    void *none = NULL;
    atomic_compare_exchange_strong(&buffer->stream, &none, GDRCLIENT_ALL_STREAMS);
    gdrclient_release(buffer);
}

/* Fills in the shape and the row-major strides, and returns the number of elements. The result is
 * -1 if a length is negative or the product overflows. */
static int64_t tensor_set_shape(BufferTensor *tensor, const int64_t *shape, size_t count) {
    int64_t stride = 1;
    bool is_empty = false;
    for (size_t axis = count; axis-- > 0;) {
        tensor->shape_and_strides[axis] = shape[axis];
        tensor->shape_and_strides[count + axis] = stride;
        if (shape[axis] == 0)
            is_empty = true;
        else if (shape[axis] < 0 || __builtin_mul_overflow(stride, shape[axis], &stride))
            return -1;
    }
    return is_empty ? 0 : stride;
}

static void tensor_describe(BufferTensor *tensor, const TensorRequest *request) {
    const gdrclient_buffer *buffer = tensor->buffer;
    bool is_on_host = buffer->device == GDRCLIENT_HOST;
    Tensor description = {.data = buffer->base + buffer->offset + request->offset,
                          .device_type = is_on_host ? DLPACK_DEVICE_CPU : DLPACK_DEVICE_CUDA,
                          .device_id = is_on_host ? 0 : buffer->device,
                          .dimension_count = (int32_t)request->dimension_count,
                          .code = (uint8_t)request->code,
                          .bits = (uint8_t)request->bits,
                          .lanes = 1,
                          .shape = tensor->shape_and_strides,
                          .strides = tensor->shape_and_strides + request->dimension_count};
    if (request->is_versioned)
        tensor->managed.versioned =
            (VersionedTensor){.major = DLPACK_MAJOR_VERSION,
                              .deleter = tensor_delete,
                              .flags = buffer->is_read_only ? DLPACK_FLAG_READ_ONLY : 0,
                              .tensor = description};
    else
        tensor->managed.plain = (ManagedTensor){.tensor = description, .deleter = tensor_delete};
}

static int tensor_new(gdrclient_buffer *buffer, const TensorRequest *request, void **ret,
                      Error *error) {
    size_t count = request->dimension_count;
    if (count > DIMENSIONS_MAX || request->code > UINT8_MAX || request->bits == 0 ||
        request->bits > UINT8_MAX || request->bits % 8 != 0)
        return error_set_invalid(error, "shape", SHAPE_REMEDY, "cannot describe such a tensor");

    AUTO_FREE BufferTensor *tensor = calloc(1, sizeof *tensor + 2 * count * sizeof(int64_t));
    if (!tensor)
        return error_set_no_memory(error);
    int64_t elements = tensor_set_shape(tensor, request->shape, count);
    if (elements < 0 || (uint64_t)elements > EXPORT_BYTES_MAX)
        return error_set_invalid(error, "shape", SHAPE_REMEDY,
                                 "the shape is negative, or larger than any memory");
    size_t size = (size_t)elements * (request->bits / 8);
    int r = buffer_check_range(buffer, request->offset, size, "the buffer", error);
    if (r < 0)
        return r;

    tensor->buffer = buffer;
    atomic_fetch_add(&buffer->loan_count, 1);
    tensor_describe(tensor, request);
    *ret = &MOVE(tensor)->managed;
    return 0;
}

int gdrclient_buffer_export_dlpack(gdrclient_buffer *buffer, size_t offset, unsigned code,
                                   unsigned bits, const int64_t *shape, size_t dimensions,
                                   bool versioned, void **ret, gdrclient_error **ret_error) {
    if (!buffer || !ret || (!shape && dimensions > 0))
        return error_deliver_null_argument(ret_error);
    const TensorRequest request = {.offset = offset,
                                   .code = code,
                                   .bits = bits,
                                   .shape = shape,
                                   .dimension_count = dimensions,
                                   .is_versioned = versioned};
    Error error;
    int r = tensor_new(buffer, &request, ret, &error);
    return error_deliver(r, &error, ret_error);
}

/* A consumer that takes the tensor renames the capsule to "used_dltensor" or
 * "used_dltensor_versioned", and calls the deleter itself. Asking PyCapsule_IsValid() first means
 * that neither function touches Python's error state, so an exception may be pending. */
static void capsule_destroy(void *capsule) {
    static const char *const unconsumed_names[] = {"dltensor", "dltensor_versioned"};
    gdrclient_capsule_is_valid is_valid = atomic_load(&capsule_is_valid);
    gdrclient_capsule_get_pointer get_pointer = atomic_load(&capsule_get_pointer);
    FOR_EACH_ELEMENT (name, unconsumed_names)
        if (is_valid(capsule, *name))
            tensor_delete(get_pointer(capsule, *name));
}

gdrclient_capsule_destructor
gdrclient_dlpack_destructor(gdrclient_capsule_is_valid is_valid,
                            gdrclient_capsule_get_pointer get_pointer) {
    if (!is_valid || !get_pointer)
        return NULL;
    atomic_store(&capsule_is_valid, is_valid);
    atomic_store(&capsule_get_pointer, get_pointer);
    return capsule_destroy;
}
