/* libgdrclient: share GPU and host memory by name, register it with a NIC, and ask which NICs a GPU
 * should use and what stands in the way.
 *
 * A publisher allocates a buffer and publishes it under a name, which makes it an export. Other
 * processes in the same space import the name and map the same memory. A space is the set of
 * processes that see the same names: by default one pod, job, container or user, or else all that
 * hold the same key.
 *
 * A call that returns int gives 0 or a negative errno, unless it says otherwise, and writes its
 * outputs only on success. If its `error` argument is not NULL, that receives NULL on success, and
 * on failure an error that the caller frees with gdrclient_error_free(). The `options` argument may
 * always be NULL, which means the defaults. The calls that free something accept NULL.
 *
 * Each call lists its own errors, as the errno followed by the error's code. In addition, any call
 * can fail with -EINVAL (invalid-argument), also for a NULL pointer, with -ENOMEM (no-memory) or
 * with the errno of a system call that failed here or in gdrd, such as -EMFILE (system-error).
 * Since that can be any errno, the code is the sure way to tell errors apart.
 *
 * A call that talks to gdrd can fail with -ECONNREFUSED (no-daemon) if nothing listens on the
 * socket, with -ECONNRESET (daemon-lost) if gdrd went away during the call and was not back within
 * 3 seconds, and with -ETIME (daemon-silent) if the call's deadline passed or, without one, gdrd
 * gave no answer for four minutes. It can also fail with -EDQUOT (limit-reached), with -EACCES
 * (unknown-caller) if gdrd cannot identify the process, with -ENOSYS (unknown-method) if gdrd is
 * too old, with -EREMOTEIO (refused) if a newer gdrd gave an error that this library does not know,
 * and with -EBADMSG (bad-message).
 *
 * A call that uses CUDA can fail with -ENODEV (no-driver or no-such-gpu), -ENOMEM
 * (gpu-out-of-memory), -EOPNOTSUPP (not-shareable) or -EIO (driver-failed).
 *
 * A client can be used from many threads at once, and after fork(), although CUDA itself does not
 * survive a fork. A child may close the file descriptors that it inherited, but cannot then publish
 * an inherited host buffer. The library starts no thread, handles no signal, prints nothing, and
 * leaves the current CUDA context as it found it. It loads libcuda on first use, and never for host
 * memory. */
#ifndef GDRCLIENT_H
#define GDRCLIENT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct gdrclient gdrclient;
typedef struct gdrclient_error gdrclient_error;
typedef struct gdrclient_options gdrclient_options;
typedef struct gdrclient_buffer gdrclient_buffer;
typedef struct gdrclient_loader gdrclient_loader;
typedef struct gdrclient_exports gdrclient_exports;
typedef struct gdrclient_gpus gdrclient_gpus;
typedef struct gdrclient_nics gdrclient_nics;
typedef struct gdrclient_findings gdrclient_findings;
typedef struct gdrclient_routes gdrclient_routes;
typedef struct gdrclient_watch gdrclient_watch;
typedef struct gdrclient_channel gdrclient_channel;
struct ibv_pd;
struct ibv_mr;

/* A route says how a buffer came to this process. Later versions may add routes. */
typedef enum {
    GDRCLIENT_ROUTE_LOCAL = 0,  /* allocated or wrapped here */
    GDRCLIENT_ROUTE_FD = 1,     /* mapped from the publisher's file descriptors */
    GDRCLIENT_ROUTE_FABRIC = 2, /* mapped from its fabric handles, through IMEX */
    GDRCLIENT_ROUTE_COPY = 3,   /* a snapshot in this process's own GPU memory */
} gdrclient_route;

/* This chooses whether GPU memory gets an NVLink fabric handle besides its file descriptor. */
typedef enum {
    GDRCLIENT_FABRIC_OFF = 0,
    GDRCLIENT_FABRIC_PREFER = 1,  /* if it cannot, gdrclient_buffer_note() says why */
    GDRCLIENT_FABRIC_REQUIRE = 2, /* if it cannot, the call fails with -ENOLINK */
} gdrclient_fabric;

/* A copy path says how the bytes of a copy travelled. */
typedef enum {
    GDRCLIENT_COPY_NONE = 0,
    GDRCLIENT_COPY_DEVICE = 1, /* within one GPU */
    GDRCLIENT_COPY_PEER = 2,   /* from GPU to GPU, by NVLink or PCIe */
    GDRCLIENT_COPY_HOST = 3,   /* from GPU to GPU, through pinned host memory */
    GDRCLIENT_COPY_LOCAL = 4,  /* by this process itself, since the export is host memory */
} gdrclient_copy_path;

/* A method says how memory is registered with a NIC. */
typedef enum {
    GDRCLIENT_METHOD_ANY = 0,         /* whichever works */
    GDRCLIENT_METHOD_HOST = 1,        /* as ordinary host memory */
    GDRCLIENT_METHOD_DMABUF = 2,      /* as a dma-buf of GPU memory */
    GDRCLIENT_METHOD_PEERMEM = 3,     /* through a module such as nvidia_peermem */
    GDRCLIENT_METHOD_DATA_DIRECT = 4, /* as a dma-buf, by Data Direct; since version 0.2.0 */
} gdrclient_method;

/* A `device` is one of the caller's own CUDA ordinals, or this value for host memory. */
#define GDRCLIENT_HOST (-1)

/* An import also accepts this `device`. It means the host for host memory. For GPU memory it means
 * the memory's own GPU if this process sees that, and device 0 otherwise. */
#define GDRCLIENT_ANYWHERE (-2)

/* This timeout makes an import wait without end. */
#define GDRCLIENT_WAIT_FOREVER (-1)

/* This count of readers says that gdrd cannot tell. */
#define GDRCLIENT_READERS_UNKNOWN (-1)

/* A `stream` is a CUstream or a cudaStream_t, or this value for none. NULL is the legacy default
 * stream: that of the current context, or of the primary context of the buffer's device if no
 * context of that device is current. */
#define GDRCLIENT_NO_STREAM ((void *)-1)

/* This `stream` stands for all work in the primary context of the buffer's device, and for none if
 * the buffer is host memory. */
#define GDRCLIENT_ALL_STREAMS ((void *)-2)

/* This is the type of the function that gdrclient_options_set_cancel_check() takes. */
typedef bool (*gdrclient_cancel_check)(void *context);

/* Returns the version of the loaded library, such as "0.2.0", as a static string. */
const char *gdrclient_version(void);

/* Errors. An error has a code for programs, and a message and a remedy for people. These strings
 * belong to the error and last as long as it does. They are empty if the error is NULL. */

/* Returns a word that stays the same between versions, such as "no-such-export". */
const char *gdrclient_error_code(const gdrclient_error *error);

/* Returns what failed and why. Its wording may change between versions. */
const char *gdrclient_error_message(const gdrclient_error *error);

/* Returns what a person can do about the error. */
const char *gdrclient_error_remedy(const gdrclient_error *error);

/* Returns the positive errno of the system call behind the error, or 0 if none is known. For
 * no-daemon, for example, it tells ENOENT from EACCES. The library has had this call since version
 * 0.2.0. */
int gdrclient_error_system_errno(const gdrclient_error *error);

/* Frees the error and its strings. */
void gdrclient_error_free(gdrclient_error *error);

/* Options. One object holds the options of every call. A call reads those that concern it and keeps
 * no pointer to them, so the object can be reused or freed afterwards. Each setter returns 0, or
 * -EINVAL if `options` is NULL or the value is out of range. Those that take a pointer copy the
 * data, and can also fail with -ENOMEM. */

/* Makes options with every default, which the caller frees with gdrclient_options_free(). It
 * returns 0, -ENOMEM, or -EINVAL if `ret` is NULL. */
int gdrclient_options_new(gdrclient_options **ret);

/* Frees the options, and wipes any key in them from memory. */
void gdrclient_options_free(gdrclient_options *options);

/* Makes gdrclient_open() connect to `path`, instead of $GDRD_SOCKET or the default places. NULL
 * restores the default. */
int gdrclient_options_set_socket(gdrclient_options *options, const char *path);

/* Makes gdrclient_open() use this key, instead of $GDRD_KEY or $GDRD_KEY_FILE. A key has 16 to 1024
 * bytes, and blanks around a text key are ignored. NULL with a size of 0 chooses the workload's own
 * space, whatever those variables say. */
int gdrclient_options_set_key(gdrclient_options *options, const void *key, size_t size);

/* Makes the export of gdrclient_publish() outlast this process. In the own space of a pod, job or
 * container, it then ends with that workload. In any other space it ends after a day without a
 * reader. It also makes gdrclient_alloc() allocate every page of host memory at once, so that a
 * lack of room is an error before the buffer is filled. The default is false. */
int gdrclient_options_set_persistent(gdrclient_options *options, bool persistent);

/* Makes a persistent export end after this long without a reader, in any space. 0 restores the
 * default. With any other value, gdrclient_publish() refuses an export that is not persistent. */
int gdrclient_options_set_idle_limit(gdrclient_options *options, uint64_t milliseconds);

/* Makes gdrclient_publish() fail with -EEXIST rather than replace an export of the same name. The
 * default is false. */
int gdrclient_options_set_exclusive(gdrclient_options *options, bool exclusive);

/* Gives gdrclient_publish() up to 256 MiB of data, which importers receive with the buffer. gdrd
 * does not interpret it. A size of 0 removes it. */
int gdrclient_options_set_metadata(gdrclient_options *options, const void *metadata, size_t size);

/* Sets how long gdrclient_import() waits for the name to be published, and how long the calls under
 * "Waiting and watching" wait. The default, 0, does not wait, and GDRCLIENT_WAIT_FOREVER waits
 * without end. Other negative values are out of range. A gdrd that goes away has until the end of
 * the timeout to come back, or 3 seconds if that is longer or there is no end. If gdrd is not
 * answering, the call fails with -ETIME (daemon-silent) 3 seconds after its timeout has passed. So
 * does gdrclient_open(), if gdrd takes no connection. */
int gdrclient_options_set_timeout(gdrclient_options *options, int64_t milliseconds);

/* Makes a call that talks to gdrd fail with -ETIME (daemon-silent) once this long has passed since
 * it began. That covers connecting, every round trip, and waiting for a restart, but it cannot end
 * a call into the GPU's driver. A nearer cause keeps its own error: wait-timed-out if an import's
 * name had not come by then, and no-daemon or daemon-lost if gdrd was not back.
 *
 * Given to gdrclient_open(), it is also the deadline of each later call on that client, in place of
 * $GDRD_DEADLINE. The default, 0, leaves a call with its client's deadline, if that has one. The
 * library has had this call since version 0.2.0. */
int gdrclient_options_set_deadline(gdrclient_options *options, uint64_t milliseconds);

/* Lets the caller cancel a call that talks to gdrd. While the call waits, it calls `check` with
 * `context` on its own thread, after each signal and about five times a second. If that returns
 * true, the call fails with -EINTR (interrupted). A signal alone then ends no wait. NULL restores
 * the default. A client does not keep the check of gdrclient_open(). The library has had this call
 * since version 0.2.0. */
int gdrclient_options_set_cancel_check(gdrclient_options *options, gdrclient_cancel_check check,
                                       void *context);

/* Makes gdrclient_import() accept only an export with a higher generation. Together with a timeout,
 * this waits for a name to be published again. The default, 0, accepts any. Values above 2^62 are
 * out of range. */
int gdrclient_options_set_newer_than(gdrclient_options *options, uint64_t generation);

/* Lets gdrclient_import() take a copy of GPU memory that it cannot map. Neither side then sees the
 * other's later writes. The default is false. */
int gdrclient_options_set_allow_copy(gdrclient_options *options, bool allow);

/* Makes gdrclient_import() try only this route to GPU memory. Choosing GDRCLIENT_ROUTE_COPY also
 * allows the copy. GDRCLIENT_ROUTE_LOCAL restores the default, which is to try each in turn. */
int gdrclient_options_set_route(gdrclient_options *options, gdrclient_route route);

/* Makes gdrclient_alloc() and gdrclient_wrap() give the buffer a fabric handle. The default is
 * GDRCLIENT_FABRIC_OFF, because every holder of the IMEX channel can map such memory, whatever its
 * space. */
int gdrclient_options_set_fabric(gdrclient_options *options, gdrclient_fabric fabric);

/* Lets gdrclient_wrap() accept a range that starts or ends inside a chunk. Importers can then read
 * and write the rest of that chunk too. The default is false. */
int gdrclient_options_set_expose_whole_chunks(gdrclient_options *options, bool expose);

/* Makes gdrclient_withdraw(), gdrclient_remap(), gdrclient_copy_from() and gdrclient_copy_to() fail
 * with -ESTALE unless the export still has this generation. The default, 0, accepts any. Values
 * above 2^62 are out of range. */
int gdrclient_options_set_generation(gdrclient_options *options, uint64_t generation);

/* Makes gdrclient_register() try only this method. The default is GDRCLIENT_METHOD_ANY. */
int gdrclient_options_set_method(gdrclient_options *options, gdrclient_method method);

/* Makes gdrclient_import() and gdrclient_import_descriptor() map for reading only, and makes
 * gdrclient_publish() ask that of every importer. A write through such a mapping faults the writer
 * and changes nothing. This stops accidents, not attackers: an importer can raise its own access,
 * and the library of version 0.1.0 maps everything writable. The publisher's own buffer stays
 * writable. The default is false. The library has had this call since version 0.2.0. */
int gdrclient_options_set_read_only(gdrclient_options *options, bool read_only);

/* Gives gdrclient_publish() a label for the arrangement of the bytes, such as a hash of the
 * tensors' names, types and offsets, which gdrclient_remap() compares. It follows the rules for a
 * name. NULL or an empty string removes it. The library has had this call since version 0.2.0. */
int gdrclient_options_set_layout(gdrclient_options *options, const char *layout);

/* Makes gdrclient_publish(), gdrclient_remap() and gdrclient_buffer_sleep() wait for the work that
 * has been queued on `stream`, and for no other. Such a wait invalidates no capture of a CUDA
 * graph, but if `stream` itself is being captured, the call fails with -EINVAL (invalid-argument).
 * GDRCLIENT_NO_STREAM restores the default. The library has had this call since version 0.2.0. */
int gdrclient_options_set_stream(gdrclient_options *options, void *stream);

/* The client. A client stands for one gdrd and one space. It makes connections as it needs them,
 * and repeats a call that a restart of gdrd has cut off. */

/* Connects to gdrd, and gives a client that the caller frees with gdrclient_close(). It fails with
 * -ECONNREFUSED (no-daemon) if it cannot connect: at once, unless gdrd may be restarting. It fails
 * with -EKEYREJECTED (bad-key) if the key is too short, too long or unreadable, or if $GDRD_KEY and
 * $GDRD_KEY_FILE disagree. */
int gdrclient_open(const gdrclient_options *options, gdrclient **ret, gdrclient_error **error);

/* Frees the client, on which no other call may be under way. The buffers, lists and exports that
 * were made through it stay valid. */
void gdrclient_close(gdrclient *client);

/* Sharing memory. gdrd does not order GPU work. Finish writing to a buffer before you publish it,
 * or give the publish the stream that writes, and finish your own work on it before a copy. */

/* Allocates `size` bytes on `device`, and gives a buffer that the caller frees with
 * gdrclient_release(). The buffer can be published and, where the GPU allows, registered with a
 * NIC. The allocation is rounded up, on a GPU usually to a multiple of 2 MiB, and importers can
 * reach all of it. Host memory gets its pages when they are first touched, or at once if the
 * options say persistent.
 *
 * It fails with -ENOMEM (no-memory or gpu-out-of-memory) if the memory does not fit, with
 * -EOPNOTSUPP (not-shareable) if the GPU cannot share memory, and with -ENOLINK (no-fabric) if a
 * fabric handle is required and cannot be had. */
int gdrclient_alloc(gdrclient *client, int device, size_t size, const gdrclient_options *options,
                    gdrclient_buffer **ret, gdrclient_error **error);

/* Makes a buffer of GPU memory that the caller has mapped from cuMemCreate(), as PyTorch does for
 * expandable segments. The range may span any number of such allocations, which are called chunks.
 * The memory remains the caller's: it must stay mapped while the buffer is in use, and
 * gdrclient_release() frees the buffer without unmapping it. This call does not talk to gdrd.
 *
 * It fails with -EMEDIUMTYPE (wrong-memory-kind) if `address` is not GPU memory. It fails with
 * -EOPNOTSUPP (not-shareable) if the memory is from cudaMalloc(), has no POSIX handle type, is
 * imported or lies on several GPUs, or if the driver is older than 515. It fails with -EOVERFLOW
 * (exposes-more) if the range starts or ends inside a chunk and the options do not accept that, and
 * with -ENOLINK (no-fabric) if a fabric handle is required and the memory has none. */
int gdrclient_wrap(void *address, size_t size, const gdrclient_options *options,
                   gdrclient_buffer **ret, gdrclient_error **error);

/* Publishes the buffer under `name` in the client's space, and replaces any export of that name in
 * one step. A name has 1 to 255 bytes of UTF-8 without control characters. The caller still owns
 * the buffer. The export keeps the memory alive, even after gdrclient_release(), until it is
 * withdrawn or replaced or, unless it is persistent, until this process ends.
 *
 * It fails with -EEXIST (name-taken) if the publish is exclusive and the name is in use, and with
 * -EOPNOTSUPP (not-shareable) if the buffer is an imported mapping. gdrd confirms the memory with
 * the driver first, which can fail with -ENODEV (no-such-gpu), -EBADF (bad-descriptor), -ERANGE
 * (false-claim) or -EIO (check-failed).
 *
 * A persistent publish of host memory first allocates every page of the buffer, so that none is
 * charged to a reader. It fails with -ENOMEM (no-memory) if they do not fit the caller's cgroup.
 *
 * After daemon-silent, daemon-lost or interrupted, gdrd may have published the name, or may still
 * do so. */
int gdrclient_publish(gdrclient *client, gdrclient_buffer *buffer, const char *name,
                      const gdrclient_options *options, gdrclient_error **error);

/* Maps the export `name` for access from `device`, and gives a buffer that the caller
 * frees with gdrclient_release(). It is writable unless the options or the publisher say read-only.
 * The call tries the file descriptors first and then the fabric handles. It takes a copy only if
 * the options allow one. The buffer stays valid whatever becomes of the export, its publisher or
 * gdrd. Until a mapping is released, remapped or put to sleep, this process is a reader of its
 * generation.
 *
 * It fails with -ENOENT (no-such-export) if there is no such export, with -ETIMEDOUT
 * (wait-timed-out) if none came in time, and with -EINTR (interrupted) if a signal ended the wait.
 * It fails with -EMEDIUMTYPE (wrong-memory-kind) if `device` asks for the other kind of memory, and
 * with -ESTALE (superseded) if the export was replaced during each of several attempts. If every
 * route is blocked, it fails with -EHOSTUNREACH (no-route), and the message gives the cause for
 * each. */
int gdrclient_import(gdrclient *client, const char *name, int device,
                     const gdrclient_options *options, gdrclient_buffer **ret,
                     gdrclient_error **error);

/* Maps the export `name` at the addresses of an imported buffer, in place of what is there, so that
 * pointers, tensors and captured CUDA graphs stay valid and see the new memory. It also wakes a
 * buffer that is asleep. The timeout and `newer_than` apply as in gdrclient_import(). If the buffer
 * already maps that generation, nothing happens. The buffer keeps its device, route and access.
 *
 * Before it unmaps, the call waits for the stream of the options, or else that of the buffer, or
 * else for all work on the device. Nothing else may use the buffer or its memory until it returns.
 * The buffer takes the new export's metadata, so a pointer to the old becomes invalid. A
 * registration with a NIC or with CUDA, and a dma-buf, would keep the old memory: end them first.
 *
 * It fails with -EXDEV (wrong-layout) unless the export has the buffer's size, offset within its
 * chunks, exposed size, GPU and layout label. If neither has a label, their metadata must be equal.
 * It fails with -EROFS (read-only) if the export is read-only and the buffer is not, with -EINVAL
 * (invalid-argument) if the buffer was allocated, wrapped or copied here, and otherwise as
 * gdrclient_import() does. After a failure the buffer is as it was. Only if the system also refuses
 * to map the old memory again is it left asleep, and the message says so. The library has had this
 * call since version 0.2.0. */
int gdrclient_remap(gdrclient *client, gdrclient_buffer *buffer, const char *name,
                    const gdrclient_options *options, gdrclient_error **error);

/* Copies `size` bytes from `offset` in the export `name` to `buffer_offset` in the buffer, and
 * returns when that is done. The caller needs no access to the export's GPU. An export in GPU
 * memory needs a buffer in GPU memory that is not an imported mapping. gdrd then keeps the buffer
 * mapped, over a connection of its own, until the buffer is released, which makes later copies
 * quicker.
 *
 * While gdrd copies, the calling thread busy-waits for up to 2 ms before it sleeps. To turn that
 * off, set GDRD_SPIN=0 in the environment before the buffer's first copy.
 *
 * It fails with -ENOENT (no-such-export) if there is no such export, with -ESTALE (superseded) if
 * the export goes meanwhile or has another generation than the options ask for, and with -EINVAL
 * (invalid-argument) if the range passes the end of either side. An unsuitable buffer gives
 * -EMEDIUMTYPE (wrong-memory-kind) or -EOPNOTSUPP (not-shareable). It fails with -ECANCELED
 * (copy-refused) if gdrd may not or cannot copy, and then nothing was copied. After -EIO
 * (copy-failed), part of the range may have been copied. After daemon-silent, daemon-lost or
 * interrupted, the copy may still be running, and can write to its destination later. */
int gdrclient_copy_from(gdrclient *client, const char *name, size_t offset,
                        gdrclient_buffer *buffer, size_t buffer_offset, size_t size,
                        const gdrclient_options *options, gdrclient_error **error);

/* Copies `size` bytes from `buffer_offset` in the buffer to `offset` in the export `name`, and
 * returns when that is done. Its requirements and errors are those of gdrclient_copy_from(). It
 * also fails with -EROFS (read-only) if the export is read-only, as gdrclient_copy_from() does if
 * the buffer is. */
int gdrclient_copy_to(gdrclient *client, const char *name, size_t offset, gdrclient_buffer *buffer,
                      size_t buffer_offset, size_t size, const gdrclient_options *options,
                      gdrclient_error **error);

/* Ends the export `name`, which any member of the space may do. This only stops new imports:
 * existing mappings stay valid, because the driver cannot take them back. It fails with -ENOENT
 * (no-such-export) if there is no such export, and with -ESTALE (superseded) if the export has
 * another generation than the options ask for. After daemon-silent, daemon-lost or interrupted,
 * gdrd may have withdrawn the name, or may still do so. */
int gdrclient_withdraw(gdrclient *client, const char *name, const gdrclient_options *options,
                       gdrclient_error **error);

/* Waiting and watching. These calls map nothing, do not poll, and go on through a restart of gdrd.
 * The library has had them since version 0.2.0. */

/* Finds the export `name` as gdrclient_import() does, with the options' timeout and newer_than. It
 * gives a list of that one export, which the caller frees with gdrclient_exports_free().
 *
 * It fails with -ENOENT (no-such-export) if there is no such export and no timeout, with -ETIMEDOUT
 * (wait-timed-out) if none came in time, and with -EINTR (interrupted) if a signal ended the wait.
 */
int gdrclient_wait(gdrclient *client, const char *name, const gdrclient_options *options,
                   gdrclient_exports **ret, gdrclient_error **error);

/* Waits, for the options' timeout, until no process maps that generation of `name`, so that its
 * publisher can overwrite the memory. Replace or withdraw the export first, or a new reader can
 * come at any time. The publisher's own buffer does not count, but a mapping in this process does.
 *
 * It fails with -ETIMEDOUT (wait-timed-out) if readers remain, also without a timeout, and the
 * message names them. It fails with -ENODATA (readers-unknown) if there may be readers that gdrd
 * does not know, such as those with the library of version 0.1.0, and with -EINTR (interrupted) if
 * a signal ended the wait. */
int gdrclient_wait_for_no_readers(gdrclient *client, const char *name, uint64_t generation,
                                  const gdrclient_options *options, gdrclient_error **error);

/* Begins to watch the exports whose names begin with `prefix`, which may be empty, and gives a
 * watch that the caller frees with gdrclient_watch_close(). A watch outlives its client. It is for
 * one thread at a time, and a child of fork() can only close it. */
int gdrclient_watch_open(gdrclient *client, const char *prefix, const gdrclient_options *options,
                         gdrclient_watch **ret, gdrclient_error **error);

/* Gives the watched exports, sorted by name, as a list that the caller frees with
 * gdrclient_exports_free(). The first list is there at once. Another follows whenever an export has
 * come or gone since the last, and after a restart of gdrd. Changes in quick succession can share
 * one list, so two lists can be equal. If a list is out of date when it is taken, the next follows
 * at once.
 *
 * The call waits for the options' timeout, and with the default of 0 it never blocks. The client's
 * deadline does not apply. It fails with -ETIMEDOUT (wait-timed-out) if no list came, and with
 * -EINTR (interrupted) if a signal ended the wait. The watch stays usable after any failure. */
int gdrclient_watch_next(gdrclient_watch *watch, const gdrclient_options *options,
                         gdrclient_exports **ret, gdrclient_error **error);

/* Returns a file descriptor for poll() or an event loop, or -1 for a NULL watch. It belongs to the
 * watch and never changes. When it is readable, call gdrclient_watch_next() without a timeout. That
 * can still find no list, for example while gdrd restarts. */
int gdrclient_watch_fd(const gdrclient_watch *watch);

/* Ends the watch, and closes its file descriptor. */
void gdrclient_watch_close(gdrclient_watch *watch);

/* Channels. A channel carries messages in order from one producer to one consumer, through a ring
 * of slots in GPU or host memory. Only creating, opening and freeing it talk to gdrd. An end
 * outlives its client, and is for one thread at a time. A child of fork() can only free it. The
 * library has had these calls since version 0.2.0.
 *
 * On a GPU, an end keeps the primary context of its device. A `stream` is a CUstream or
 * cudaStream_t of that context, and NULL is the legacy default stream. A stream that is being
 * captured gives -EINVAL (invalid-argument). For host memory, `stream` is ignored.
 *
 * The calls that wait for the other end do so for the options' timeout, so by default they do not
 * wait. They fail with -ETIMEDOUT (wait-timed-out) once it has passed, and with -EINTR
 * (interrupted) after a signal, or as the cancel check decides. The call can then be repeated. They
 * fail with -EOWNERDEAD (peer-lost) if the other end has died, has failed, or was freed without
 * finishing, and with -EBADMSG (bad-message) if it wrote something impossible. Those two errors,
 * and those of CUDA, are final: later calls repeat them. */

/* A message can have this many bytes of metadata. */
#define GDRCLIENT_MESSAGE_METADATA_BYTES 1024

/* Creates the channel `name`, with 1 to 1024 slots of `slot_size` bytes on `device`. It gives the
 * producer's end, which the caller frees with gdrclient_channel_free(), and does not wait for a
 * consumer. Of the options, the fabric applies to the slots.
 *
 * It fails with -EEXIST (name-taken) if the name belongs to another export, or to a channel whose
 * producer is alive. It also fails as gdrclient_alloc() and gdrclient_publish() do. */
int gdrclient_channel_create(gdrclient *client, const char *name, int device, size_t slot_size,
                             size_t slot_count, const gdrclient_options *options,
                             gdrclient_channel **ret, gdrclient_error **error);

/* Opens the channel `name` on `device`, and gives the consumer's end, which the caller frees with
 * gdrclient_channel_free(). It waits and fails as gdrclient_import() does, but never takes a copy.
 *
 * It fails with -EEXIST (name-taken) if the channel has a consumer, and with -EMEDIUMTYPE
 * (wrong-memory-kind) if the export is not a channel. A channel is spent once either end has gone.
 * With a timeout the call then waits for a new one of that name, and without one it fails with
 * -EOWNERDEAD (peer-lost). */
int gdrclient_channel_open(gdrclient *client, const char *name, int device,
                           const gdrclient_options *options, gdrclient_channel **ret,
                           gdrclient_error **error);

/* Waits until the producer's next slot is free, and gives its address, which is a multiple of 256.
 * Any stream may write to it at once. Until it is sent, calling again gives the same slot. It fails
 * with -EPIPE (channel-closed) if either end has finished. */
int gdrclient_channel_reserve(gdrclient_channel *channel, const gdrclient_options *options,
                              void **ret_slot, gdrclient_error **error);

/* Sends the first `size` bytes of the reserved slot, with a copy of `metadata`, which is in host
 * memory. It does not wait. The consumer gets the message once the work that is now on `stream` is
 * done. */
int gdrclient_channel_send(gdrclient_channel *channel, size_t size, const void *metadata,
                           size_t metadata_size, void *stream, gdrclient_error **error);

/* Waits for the consumer's next message, and gives its address and size. All of it has been
 * written, so any stream may use it at once. Every message that the producer completed is received
 * before any error about the producer.
 *
 * It fails with -EPIPE (channel-closed) at the end of the stream, and with -EINVAL
 * (invalid-argument) if the message needs a slot that the caller has not yet released. */
int gdrclient_channel_receive(gdrclient_channel *channel, const gdrclient_options *options,
                              void **ret_slot, size_t *ret_size, gdrclient_error **error);

/* Returns the metadata of the last message received, or NULL if there is none. Its size goes to
 * `ret_size`, which may be NULL. The data lasts until the next message is received. It comes
 * unchecked from the producer, so validate it before use. */
const void *gdrclient_channel_metadata(const gdrclient_channel *channel, size_t *ret_size);

/* Gives the slot of a received message back to the producer, once the work that is now on `stream`
 * is done. It does not wait. Messages can be released in any order. */
int gdrclient_channel_release(gdrclient_channel *channel, const void *slot, void *stream,
                              gdrclient_error **error);

/* Ends the stream of messages cleanly. It first waits, without a timeout, for the streams that this
 * end has sent or released on. A producer then waits until a consumer has opened the channel, since
 * the name ends with the producer. That fails with -EPIPE (channel-closed) or -EOWNERDEAD
 * (peer-lost) if the consumer has already left without receiving every message. */
int gdrclient_channel_finish(gdrclient_channel *channel, const gdrclient_options *options,
                             gdrclient_error **error);

/* Frees the end, and withdraws the name if it is the producer's. On a GPU the driver then waits for
 * all work in the context, so do not call it while a graph is being captured. */
void gdrclient_channel_free(gdrclient_channel *channel);

/* Returns the size of each slot, as the producer gave it. */
size_t gdrclient_channel_slot_size(const gdrclient_channel *channel);

/* Gives the buffer that holds all the slots, which tells their device and can make DLPack tensors
 * of them. The caller frees it with gdrclient_release(), and until then the slots stay mapped. */
int gdrclient_channel_buffer(gdrclient_channel *channel, gdrclient_buffer **ret,
                             gdrclient_error **error);

/* Sharing between nodes. A fabric descriptor is a line of text, not a file descriptor. The
 * application carries it to another node by its own means, and no space protects it. */

/* This many bytes hold any fabric descriptor and its NUL. */
#define GDRCLIENT_DESCRIPTOR_BYTES 320

/* Writes the buffer's fabric descriptor to `text`. It can be imported on any node of the same
 * NVLink clique and IMEX domain, for as long as this process keeps the buffer. The call fails with
 * -ENOLINK (no-fabric) if the buffer has no fabric handle of its own, and with -EOPNOTSUPP
 * (not-shareable) if it has more than one chunk. */
int gdrclient_buffer_describe(gdrclient *client, const gdrclient_buffer *buffer,
                              char text[GDRCLIENT_DESCRIPTOR_BYTES], gdrclient_error **error);

/* Does the same as gdrclient_buffer_describe(), with the deadline and the cancel check of
 * `options`. The library has had this call since version 0.2.0. */
int gdrclient_buffer_describe_with(gdrclient *client, const gdrclient_buffer *buffer,
                                   const gdrclient_options *options,
                                   char text[GDRCLIENT_DESCRIPTOR_BYTES], gdrclient_error **error);

/* Maps the memory that a fabric descriptor names for access from `device`, and gives a
 * buffer that the caller frees with gdrclient_release(). Of the options, only read-only, the
 * deadline and the cancel check apply.
 *
 * It fails with -EINVAL (invalid-argument) if the text is garbled or in a newer format, and with
 * -EMEDIUMTYPE (wrong-memory-kind) if `device` is GDRCLIENT_HOST. It fails with -EHOSTUNREACH
 * (no-route) if the GPUs are in different cliques or IMEX does not connect them, and the message
 * gives the cause. */
int gdrclient_import_descriptor(gdrclient *client, const char *text, int device,
                                const gdrclient_options *options, gdrclient_buffer **ret,
                                gdrclient_error **error);

/* Buffers. These calls do not talk to gdrd. A string or other data that they return belongs to the
 * buffer and lasts as long as it does. For a NULL buffer, the calls that read a property return
 * NULL, 0 or false, unless they say otherwise. */

/* Unmaps and frees the buffer. If DLPack tensors were made from it, that happens when the last of
 * them is deleted. It first waits for the buffer's stream or, if there is none and there were
 * tensors, for all work on the device. Otherwise the GPU must have finished with the buffer. The
 * memory itself lives on while an export or another mapping holds it. */
void gdrclient_release(gdrclient_buffer *buffer);

/* Says that all work on the buffer is queued on `stream`, or ordered before work that is. Releasing
 * the buffer then waits for that stream and no other, and so by default do remapping and sleeping.
 * The stream must outlast the buffer and its tensors. A stream that is being captured cannot be
 * asked, so a release during its capture waits for the device instead, and the capture stays valid.
 * It returns 0, or -EINVAL for a NULL buffer or the per-thread default stream. The library has had
 * this call since version 0.2.0. */
int gdrclient_buffer_set_stream(gdrclient_buffer *buffer, void *stream);

/* Lets go of an imported buffer's memory and keeps its addresses, until gdrclient_remap() wakes it.
 * Tensors and captured graphs stay valid, but touching the memory meanwhile is a fault. The memory
 * is freed once no export and no other mapping holds it. The call waits as gdrclient_remap() does,
 * and refuses the same buffers. A buffer that is asleep keeps its properties and metadata, and
 * reading, writing or copying it fails with -EINVAL (invalid-argument). The library has had this
 * call since version 0.2.0. */
int gdrclient_buffer_sleep(gdrclient_buffer *buffer, const gdrclient_options *options,
                           gdrclient_error **error);

/* Returns whether the buffer is asleep. The library has had this call since version 0.2.0. */
bool gdrclient_buffer_is_asleep(const gdrclient_buffer *buffer);

/* Returns whether the buffer is mapped for reading only. The library has had this call since
 * version 0.2.0. */
bool gdrclient_buffer_is_read_only(const gdrclient_buffer *buffer);

/* Returns the address of the buffer's first byte. For GPU memory this is a device pointer, which
 * the CPU cannot follow. */
void *gdrclient_buffer_address(const gdrclient_buffer *buffer);

/* Returns the buffer's size in bytes, without any rounding. */
size_t gdrclient_buffer_size(const gdrclient_buffer *buffer);

/* Returns the ordinal of the device that has access to the buffer. It returns GDRCLIENT_HOST for
 * host memory and for a NULL buffer. */
int gdrclient_buffer_device(const gdrclient_buffer *buffer);

/* Returns the UUID of the GPU that holds the memory, or NULL for host memory. After an import, that
 * need not be the buffer's device. */
const char *gdrclient_buffer_gpu(const gdrclient_buffer *buffer);

/* Returns the route by which the buffer came to this process. */
gdrclient_route gdrclient_buffer_route(const gdrclient_buffer *buffer);

/* Returns why the buffer came by no better route, or why it has no fabric handle although one was
 * preferred. It returns NULL if there is nothing to explain. */
const char *gdrclient_buffer_note(const gdrclient_buffer *buffer);

/* Returns the path of the last copy between the buffer and an export, or GDRCLIENT_COPY_NONE if
 * there has been none. */
gdrclient_copy_path gdrclient_buffer_copy_path(const gdrclient_buffer *buffer);

/* Returns whether publishing the buffer gives out a fabric handle. */
bool gdrclient_buffer_has_fabric(const gdrclient_buffer *buffer);

/* Returns the size of the whole chunks under the buffer, all of which an importer can reach. */
size_t gdrclient_buffer_exposed_size(const gdrclient_buffer *buffer);

/* Returns whether the driver marks this mapping for GPUDirect RDMA, and true for host memory.
 * Driver 580 marks no imported mapping, so for one of those false does not mean that registering
 * must fail. */
bool gdrclient_buffer_is_rdma_capable(const gdrclient_buffer *buffer);

/* Returns the generation of the export that the buffer was last imported from, published as or
 * copied with, or 0 if there is none. A later export always has a higher generation. */
uint64_t gdrclient_buffer_generation(const gdrclient_buffer *buffer);

/* Returns the metadata that came with an imported buffer, or NULL if there is none. Its size goes
 * to `ret_size`, which may be NULL. The data is read-only and comes unchecked from the publisher,
 * so validate it before use. It lasts until the buffer is remapped or freed. */
const void *gdrclient_buffer_metadata(const gdrclient_buffer *buffer, size_t *ret_size);

/* Copies `size` bytes from host memory at `from` to `offset` in the buffer, and returns when they
 * have arrived. On a GPU it uses the device's primary context, and keeps that until the buffer is
 * released. It fails with -EINVAL (invalid-argument) if the range passes the end of the buffer, and
 * with -EROFS (read-only) if the buffer is read-only. */
int gdrclient_buffer_write(gdrclient_buffer *buffer, size_t offset, const void *from, size_t size,
                           gdrclient_error **error);

/* Copies `size` bytes from `offset` in the buffer to host memory at `to`, and returns when they
 * have arrived. It uses the primary context and checks the range as gdrclient_buffer_write() does.
 */
int gdrclient_buffer_read(gdrclient_buffer *buffer, size_t offset, void *to, size_t size,
                          gdrclient_error **error);

/* Makes a loader, which copies ranges of files into the buffer. For a GPU it takes the device's
 * primary context, a stream and 2 MiB of pinned memory. Only one thread at a time may use a loader.
 * To reach the speed of the GPU's link, give 8 to 16 threads a loader each, and ranges of many MiB.
 * The buffer stays mapped until its loaders are freed, even after gdrclient_release().
 * It is new in version 0.2.0. */
int gdrclient_loader_new(gdrclient_buffer *buffer, gdrclient_loader **ret, gdrclient_error **error);

/* Copies `size` bytes from `file_offset` in the file `fd` to `buffer_offset` in the buffer, and
 * returns when they have arrived. It leaves the file's position alone, and is not ordered with
 * other work on the GPU. It fails with -EINVAL (invalid-argument) if the range passes the end of
 * the buffer or of the file, and with the errno of a read that fails. A part of the range may then
 * have been written. It is new in version 0.2.0. */
int gdrclient_loader_copy(gdrclient_loader *loader, int fd, uint64_t file_offset,
                          size_t buffer_offset, size_t size, gdrclient_error **error);

/* Frees a loader, which may be NULL. The driver may wait for the device's work when it frees the
 * pinned memory. It is new in version 0.2.0. */
void gdrclient_loader_free(gdrclient_loader *loader);

/* Waits for all work in the primary context of the buffer's device. It returns 0 at once for host
 * memory, or if that context is not active. It fails with a CUDA error if the driver reports one,
 * which may come from that earlier work. */
int gdrclient_buffer_synchronize(gdrclient_buffer *buffer, gdrclient_error **error);

/* Gives the contiguous array at `offset` in the buffer as a DLManagedTensor or, if `versioned` is
 * true, as a DLManagedTensorVersioned. `code` and `bits` are those of its DLDataType, and `shape`
 * has `dimensions` lengths, which are copied. The caller owns the tensor and frees it by calling
 * its deleter. Until then the buffer stays mapped, even after
 * gdrclient_release(). A versioned tensor of a read-only buffer has DLPack's read-only flag.
 *
 * It fails with -EINVAL (invalid-argument) if there are more than 64 dimensions, a length is
 * negative, `bits` is not a whole number of bytes, or the array passes the end of the buffer. */
int gdrclient_buffer_export_dlpack(gdrclient_buffer *buffer, size_t offset, unsigned code,
                                   unsigned bits, const int64_t *shape, size_t dimensions,
                                   bool versioned, void **ret, gdrclient_error **error);

/* These are the types of CPython's PyCapsule_IsValid() and PyCapsule_GetPointer(), and of a
 * capsule's destructor. */
typedef int (*gdrclient_capsule_is_valid)(void *capsule, const char *name);
typedef void *(*gdrclient_capsule_get_pointer)(void *capsule, const char *name);
typedef void (*gdrclient_capsule_destructor)(void *capsule);

/* Returns a destructor for a Python capsule that holds a tensor from
 * gdrclient_buffer_export_dlpack(), or NULL if an argument is NULL. It serves Python bindings that
 * have no compiled code, which pass in CPython's two functions. The destructor frees the tensor
 * unless a consumer has taken it. The library has had this call since version 0.2.0. */
gdrclient_capsule_destructor gdrclient_dlpack_destructor(gdrclient_capsule_is_valid is_valid,
                                                         gdrclient_capsule_get_pointer get_pointer);

/* RDMA. These calls take any host or GPU memory, not only this library's, and do not talk to gdrd.
 * Making a dma-buf needs a CUDA context. If none is current, they use the device's primary context
 * for the length of the call. */

/* Registers memory with a NIC, as ibv_reg_mr() does. GPU memory is registered as a dma-buf, by Data
 * Direct where the NIC has it, or else as peer memory. The method that worked goes to `ret_method`,
 * which may be NULL. Work requests address the region by `address`, whatever the method. The caller
 * frees the region with ibv_dereg_mr(), before the memory. Read-only memory can be registered only
 * without the flags for writing.
 *
 * A Data Direct region begins at the start of the page that `address` is in, so its keys also reach
 * the bytes before `address` there. If Data Direct is refused, as for another GPU's NIC, the
 * dma-buf is registered over the slower path through the CPU. Both count as
 * GDRCLIENT_METHOD_DMABUF. To get an error instead of the slower path, choose
 * GDRCLIENT_METHOD_DATA_DIRECT in the options.
 *
 * It fails with -ENODEV (no-driver) if libibverbs is missing, with -EMEDIUMTYPE (wrong-memory-kind)
 * if the options choose a method for the other kind of memory, and with -ENOMEM (memlock-limit) if
 * host memory would pass the process's memlock limit. Any other refusal gives -EFAULT
 * (cannot-register), and the message has the cause for each method that was tried. */
int gdrclient_register(struct ibv_pd *domain, void *address, size_t size, int access,
                       const gdrclient_options *options, struct ibv_mr **ret,
                       gdrclient_method *ret_method, gdrclient_error **error);

/* Gives a dma-buf of a range of GPU memory, for libfabric or UCX. The caller closes the file
 * descriptor, which is close-on-exec. The dma-buf covers whole pages, and `address` is at
 * `ret_offset` in it.
 *
 * It fails with -EMEDIUMTYPE (wrong-memory-kind) if `address` is not GPU memory. It fails with
 * -EFAULT (cannot-register) if the driver exports no dma-buf, the memory is managed, or the range
 * passes the end of its allocation. */
int gdrclient_export_dmabuf(const void *address, size_t size, int *ret_fd, uint64_t *ret_offset,
                            gdrclient_error **error);

/* The list of exports. This list and those that follow are snapshots, which do not change. Their
 * strings belong to the list and last as long as it does. An index past the end, or a NULL list,
 * gives NULL, 0 or false. */

/* Gives the exports in the client's space, sorted by name. The caller frees the list with
 * gdrclient_exports_free(). The only errors are those of talking to gdrd. */
int gdrclient_list(gdrclient *client, gdrclient_exports **ret, gdrclient_error **error);

/* Does the same as gdrclient_list(), with the deadline and the cancel check of `options`. The
 * library has had this call since version 0.2.0. */
int gdrclient_list_with(gdrclient *client, const gdrclient_options *options,
                        gdrclient_exports **ret, gdrclient_error **error);

/* Frees the list and its strings. */
void gdrclient_exports_free(gdrclient_exports *exports);

/* Returns the number of exports in the list. */
size_t gdrclient_exports_count(const gdrclient_exports *exports);

/* Returns the export's name. */
const char *gdrclient_exports_name(const gdrclient_exports *exports, size_t index);

/* Returns the export's size in bytes. */
uint64_t gdrclient_exports_size(const gdrclient_exports *exports, size_t index);

/* Returns the UUID of the GPU that holds the export, or NULL for host memory. */
const char *gdrclient_exports_gpu(const gdrclient_exports *exports, size_t index);

/* Returns the export's generation. A later export always has a higher one. */
uint64_t gdrclient_exports_generation(const gdrclient_exports *exports, size_t index);

/* Returns whether the export outlasts the process that published it. */
bool gdrclient_exports_is_persistent(const gdrclient_exports *exports, size_t index);

/* Returns whether the export was published read-only. The library has had this call since version
 * 0.2.0. */
bool gdrclient_exports_is_read_only(const gdrclient_exports *exports, size_t index);

/* Returns the export's layout label, or NULL if it has none. The library has had this call since
 * version 0.2.0. */
const char *gdrclient_exports_layout(const gdrclient_exports *exports, size_t index);

/* Returns how many processes map the export, or GDRCLIENT_READERS_UNKNOWN. The library has had this
 * call since version 0.2.0. */
int64_t gdrclient_exports_readers(const gdrclient_exports *exports, size_t index);

/* Returns when the export ends unless it is used before, in Unix seconds. It returns 0 if the
 * export has a reader or no idle limit, or if gdrd is older than 0.2.0. The library has had this
 * call since version 0.2.0. */
uint64_t gdrclient_exports_expires_at(const gdrclient_exports *exports, size_t index);

/* The list of routes */

/* Finds out what gdrclient_import() would do with the same arguments, by trying it and releasing
 * the result. A copy is tried with one byte. The list has the routes in the order of trying, up to
 * the one that works, and the caller frees it with gdrclient_routes_free(). The call fails as
 * gdrclient_import() does, except that it succeeds when every route is blocked. */
int gdrclient_try_routes(gdrclient *client, const char *name, int device,
                         const gdrclient_options *options, gdrclient_routes **ret,
                         gdrclient_error **error);

/* Frees the list and its strings. */
void gdrclient_routes_free(gdrclient_routes *routes);

/* Returns the number of routes in the list. */
size_t gdrclient_routes_count(const gdrclient_routes *routes);

/* Returns which route the entry is about. */
gdrclient_route gdrclient_routes_route(const gdrclient_routes *routes, size_t index);

/* Returns whether the route works. Only the last in the list can. */
bool gdrclient_routes_works(const gdrclient_routes *routes, size_t index);

/* Returns what blocks the route, or NULL if it works. */
const char *gdrclient_routes_obstacle(const gdrclient_routes *routes, size_t index);

/* Returns what a person can do to open the route, or NULL if it works. */
const char *gdrclient_routes_remedy(const gdrclient_routes *routes, size_t index);

/* The list of GPUs */

/* Gives the GPUs that this process sees, with each GPU's ordinal as its index. The caller frees the
 * list with gdrclient_gpus_free(). This starts CUDA, and does not talk to gdrd. The list is empty
 * if the driver shows the process no GPU, and the call fails with -ENODEV (no-driver) if there is
 * no driver. */
int gdrclient_list_gpus(gdrclient_gpus **ret, gdrclient_error **error);

/* Frees the list and its strings. */
void gdrclient_gpus_free(gdrclient_gpus *gpus);

/* Returns the number of GPUs in the list. */
size_t gdrclient_gpus_count(const gdrclient_gpus *gpus);

/* Returns the GPU's UUID, which starts with "GPU-" or, for a MIG instance, with "MIG-". */
const char *gdrclient_gpus_uuid(const gdrclient_gpus *gpus, size_t index);

/* Returns the GPU's PCI address, such as "0000:19:00.0". */
const char *gdrclient_gpus_pci(const gdrclient_gpus *gpus, size_t index);

/* The list of NICs */

/* Gives the NICs that the GPU `device` should use, nearest first. The caller frees the list with
 * gdrclient_nics_free(). The list is empty if the node has no active NIC. The call fails with
 * -ENODEV (no-such-gpu) if this process or gdrd does not see the GPU, and with -EIO (scan-failed)
 * if gdrd could not read the node. */
int gdrclient_list_nics(gdrclient *client, int device, gdrclient_nics **ret,
                        gdrclient_error **error);

/* Does the same as gdrclient_list_nics(), with the deadline and the cancel check of `options`. The
 * library has had this call since version 0.2.0. */
int gdrclient_list_nics_with(gdrclient *client, int device, const gdrclient_options *options,
                             gdrclient_nics **ret, gdrclient_error **error);

/* Frees the list and its strings. */
void gdrclient_nics_free(gdrclient_nics *nics);

/* Returns the number of NICs in the list. */
size_t gdrclient_nics_count(const gdrclient_nics *nics);

/* Returns the NIC's name, as ibv_get_device_name() gives it. */
const char *gdrclient_nics_name(const gdrclient_nics *nics, size_t index);

/* Returns the number of the NIC's first active port, or 0 if that is unknown. */
unsigned gdrclient_nics_port(const gdrclient_nics *nics, size_t index);

/* Returns the PCIe distance between the GPU and the NIC, in the words of nvidia-smi: "PIX", "PXB",
 * "PHB", "NODE" or "SYS". It returns "unknown" if gdrd cannot tell. */
const char *gdrclient_nics_path(const gdrclient_nics *nics, size_t index);

/* Returns whether GPUDirect RDMA works between the GPU and the NIC: "yes", "degraded", "no" or
 * "unknown". */
const char *gdrclient_nics_verdict(const gdrclient_nics *nics, size_t index);

/* Returns whether `method`, which is "dmabuf" or "peermem", is known to work for the GPU and the
 * NIC. */
bool gdrclient_nics_has_method(const gdrclient_nics *nics, size_t index, const char *method);

/* The list of findings */

/* Gives what 'gdrctl check' would find for this process, the most severe first. The caller frees
 * the list with gdrclient_findings_free(). The call starts CUDA, without making a context, and
 * opens each RDMA device once. A missing driver or device does not make it fail. It fails with -EIO
 * (scan-failed) if gdrd could not read the node. */
int gdrclient_check(gdrclient *client, gdrclient_findings **ret, gdrclient_error **error);

/* Does the same as gdrclient_check(), with the deadline and the cancel check of `options`. The
 * library has had this call since version 0.2.0. */
int gdrclient_check_with(gdrclient *client, const gdrclient_options *options,
                         gdrclient_findings **ret, gdrclient_error **error);

/* Frees the list and its strings. */
void gdrclient_findings_free(gdrclient_findings *findings);

/* Returns the number of findings in the list. */
size_t gdrclient_findings_count(const gdrclient_findings *findings);

/* Returns a word that stays the same between versions, such as "memlock-low". docs/findings.md
 * lists them. */
const char *gdrclient_findings_code(const gdrclient_findings *findings, size_t index);

/* Returns the finding's severity: "info", "warning" or "error". */
const char *gdrclient_findings_severity(const gdrclient_findings *findings, size_t index);

/* Returns what was found, in words for people. */
const char *gdrclient_findings_summary(const gdrclient_findings *findings, size_t index);

/* Returns what a person can do about the finding. */
const char *gdrclient_findings_remedy(const gdrclient_findings *findings, size_t index);

/* Returns one of the devices or other things that the finding is about. `number` counts from 0, and
 * the result is NULL after the last. */
const char *gdrclient_findings_subject(const gdrclient_findings *findings, size_t index,
                                       size_t number);

/* Returns one of the facts on which the finding rests. `number` counts from 0, and the result is
 * NULL after the last. */
const char *gdrclient_findings_evidence(const gdrclient_findings *findings, size_t index,
                                        size_t number);

#ifdef __cplusplus
}
#endif

#endif
