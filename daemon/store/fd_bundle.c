#include "daemon/store/fd_bundle.h"

#include <sys/mman.h>
#include <sys/socket.h>

#include "common/io.h"
#include "daemon/loop/closer.h"
#include "proto/types/wire_limits.h"
#include "proto/varlink/fields.h"

#define RECORD_BYTES_MAX (8 * MIB)

typedef union {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(KERNEL_FDS_MAX * sizeof(int))];
} Control;

int datagram_send(int socket, const char *text, const int *fds, size_t count) {
    Control control = {.bytes = {0}};
    struct iovec content = {(char *)text, strlen(text)};
    struct msghdr message = {.msg_iov = &content, .msg_iovlen = 1};
    if (count > 0) {
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        control.header.cmsg_len = CMSG_LEN(count * sizeof(int));
        memcpy(CMSG_DATA(&control.header), fds, count * sizeof(int));
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(count * sizeof(int));
    }
    return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? negative_errno() : 0;
}

int fd_bundle_pack(const int *fds, size_t count) {
    /* A stream socket would hang up when its other end is closed, and systemd could drop it. */
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, pair) < 0)
        return negative_errno();
    AUTO_CLOSE int bundle = pair[0];
    AUTO_CLOSE int sender = pair[1];
    for (size_t sent = 0; sent < count; sent += KERNEL_FDS_MAX) {
        int r = datagram_send(sender, ".", fds + sent, u64_min(count - sent, KERNEL_FDS_MAX));
        if (r < 0)
            return r;
    }
    return fd_move(&bundle);
}

static int peek_next(int bundle, FdArray *content) {
    int *fds = reallocarray(content->fds, content->count + KERNEL_FDS_MAX, sizeof(int));
    if (!fds)
        return -ENOMEM;
    content->fds = fds;
    Control control;
    char byte;
    struct iovec space = {&byte, 1};
    struct msghdr message = {.msg_iov = &space,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    ssize_t size = recvmsg(bundle, &message, MSG_PEEK | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (size < 0)
        return negative_errno();
    const struct cmsghdr *part = CMSG_FIRSTHDR(&message);
    bool has_fds = part && part->cmsg_type == SCM_RIGHTS;
    if (has_fds) {
        size_t bytes = part->cmsg_len - CMSG_LEN(0);
        memcpy(fds + content->count, CMSG_DATA(part), bytes);
        content->count += bytes / sizeof(int);
    }
    if (message.msg_flags & MSG_CTRUNC)
        return -EMFILE;
    return size == 1 && has_fds ? 0 : -EBADMSG;
}

int fd_bundle_peek(int bundle, FdArray *content) {
    /* With SO_PEEK_OFF, each peek moves on to the next datagram. An earlier gdrd has left the
     * offset at the end, so set it back. */
    int start = 0;
    if (setsockopt(bundle, SOL_SOCKET, SO_PEEK_OFF, &start, sizeof start) < 0)
        return negative_errno();
    int r;
    do
        r = peek_next(bundle, content);
    while (r == 0);
    return r == -EAGAIN ? 0 : r;
}

void fd_array_release(FdArray *array) {
    FOR_EACH (fd, array->fds, array->count)
        closer_dispose(*fd);
    free(array->fds);
    *array = (FdArray){0};
}

int fd_bundle_pack_with_record(const Text *record, int *fds, size_t count) {
    if (record->failed)
        return -ENOMEM;
    AUTO_CLOSE int file = fds[0] = memfd_create("gdrd-record", MFD_CLOEXEC);
    if (file < 0)
        return negative_errno();
    int r = fd_write_all(file, record->data, record->length);
    if (r < 0)
        return r;
    return fd_bundle_pack(fds, count);
}

static int read_bundle(int bundle, FdArray *content, Text *record_text) {
    int r = fd_bundle_peek(bundle, content);
    if (r < 0)
        return r;
    if (content->count == 0)
        return 0;
    /* The file's offset is shared with every gdrd that has written or read it before. */
    if (lseek(content->fds[0], 0, SEEK_SET) < 0)
        return negative_errno();
    return fd_read_all(content->fds[0], RECORD_BYTES_MAX, record_text);
}

int fd_bundle_peek_with_record(int bundle, FdArray *content, json_object **ret, Error *error) {
    AUTO_TEXT text = {0};
    int r = read_bundle(bundle, content, &text);
    if (r < 0)
        return error_set_errno(error, r, "read it");
    const char *problem = NULL;
    *ret = NULL;
    if (object_parse(text_string(&text), text.length, ret, &problem) == -ENOMEM)
        return error_set_no_memory(error);
    return 0;
}
