#include "common/program/log_output.h"

#include <inttypes.h>
#include <linux/magic.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "common/clock.h"
#include "common/text.h"
#include "common/thread.h"

/* One call can withdraw every export on the node, and this has room for a line about each. */
#define QUEUE_BYTES_MAX (8 * MIB)
#define IDLE_BUFFER_BYTES_MAX (64 * KIB)
#define PAUSE_US 2000
#define FLUSH_STALL_MS 500
#define FLUSH_TOTAL_MS 3000
#define ZFS_MAGIC 0x2fc12fc1

/* In the queue, each entry's bytes follow one of these. */
typedef struct {
    LogSink *sink;
    size_t size;
} EntryHeader;

static struct {
    pthread_mutex_t lock; /* It guards the members up to the blank line. */
    pthread_cond_t has_work;
    bool is_queueing;
    bool has_thread;
    bool is_writing; /* The thread has entries that it took from the queue. */
    Text queue;
    uint64_t dropped; /* The lines that would have followed those in the queue. */

    /* These belong to the thread if there is a queue, and else to whoever holds the lock. */
    char prefix[64];
    uint64_t gap; /* The lines that are missing since the last one that was written. */
    bool is_mid_line;

    _Atomic uint64_t lost;
    _Atomic uint64_t written;
} output = {.lock = PTHREAD_MUTEX_INITIALIZER, .has_work = PTHREAD_COND_INITIALIZER};

int log_output_to_stderr(char *entry, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t n = write(STDERR_FILENO, entry + done, size - done);
        if (n > 0) {
            done += (size_t)n;
            output.is_mid_line = entry[done - 1] != '\n';
        } else if (n < 0 && errno == EAGAIN) {
            /* Another process has made the shared file non-blocking. */
            poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, -1);
        } else if (n == 0 || errno != EINTR) {
            return negative_errno();
        }
    }
    return 0;
}

static void report_gap(void) {
    if (output.gap == 0)
        return;
    char line[256];
    int length =
        snprintf(line, sizeof line,
                 "%s%slost %" PRIu64 " line%s of the log here. Check that its reader "
                 "keeps up, and that its disk has room.\n",
                 output.is_mid_line ? "\n" : "", output.prefix, output.gap, plural(output.gap));
    if (log_output_to_stderr(line, (size_t)length) == 0)
        output.gap = 0;
}

static void deliver(LogSink *sink, char *entry, size_t size) {
    report_gap();
    bool would_hide_gap = output.gap > 0 && sink == log_output_to_stderr;
    if (would_hide_gap || sink(entry, size) < 0) {
        output.gap++;
        output.lost++;
    }
    output.written++;
}

/* Exchanges the empty `batch` for the queue, and returns how many lines were dropped behind it. */
static uint64_t take_queue(Text *batch) {
    pthread_mutex_lock(&output.lock);
    output.is_writing = false;
    while (output.queue.length == 0 && output.dropped == 0)
        pthread_cond_wait(&output.has_work, &output.lock);
    output.is_writing = true;
    Text taken = output.queue;
    output.queue = *batch;
    *batch = taken;
    uint64_t dropped = output.dropped;
    output.dropped = 0;
    pthread_mutex_unlock(&output.lock);
    return dropped;
}

static void *run_thread(void *unused) {
    for (Text batch = {0};;) {
        uint64_t dropped = take_queue(&batch);
        EntryHeader header;
        for (size_t at = 0; at < batch.length; at += sizeof header + header.size) {
            memcpy(&header, batch.data + at, sizeof header);
            deliver(header.sink, batch.data + at + sizeof header, header.size);
        }
        output.gap += dropped;
        report_gap();
        text_truncate(&batch, 0);
        if (batch.failed || batch.capacity > IDLE_BUFFER_BYTES_MAX)
            text_release(&batch);
        usleep(PAUSE_US);
    }
    return unused;
}

/* The caller holds the lock. If no thread can be started, the queue waits for the next attempt. */
static void wake_thread(void) {
    pthread_t thread;
    if (!output.has_thread && thread_start(&thread, NULL, run_thread, NULL) == 0) {
        pthread_detach(thread);
        output.has_thread = true;
    }
    pthread_cond_signal(&output.has_work);
}

static bool is_local_file(int fd) {
    static const uint32_t local_types[] = {
        EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, F2FS_SUPER_MAGIC,
        ZFS_MAGIC,        TMPFS_MAGIC,     RAMFS_MAGIC,       OVERLAYFS_SUPER_MAGIC};
    struct stat status;
    struct statfs system;
    if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || fstatfs(fd, &system) < 0)
        return false;
    FOR_EACH_ELEMENT (type, local_types)
        if ((uint32_t)system.f_type == *type)
            return true;
    return false;
}

void log_output_start_queue(const char *prefix, bool has_other_sinks) {
    if (output.is_queueing)
        return;
    snprintf(output.prefix, sizeof output.prefix, "%s", prefix);
    output.is_queueing = has_other_sinks || !is_local_file(STDERR_FILENO);
}

/* The caller holds the lock. */
static void count_loss(void) {
    output.lost++;
    if (output.is_queueing)
        output.dropped++;
    else
        output.gap++;
}

void log_output_write(LogSink *sink, char *entry, size_t size) {
    EntryHeader header = {sink, size};
    pthread_mutex_lock(&output.lock);
    if (!output.is_queueing) {
        deliver(sink, entry, size);
    } else if (output.queue.length < QUEUE_BYTES_MAX &&
               text_reserve(&output.queue, sizeof header + size)) {
        text_append_bytes(&output.queue, &header, sizeof header);
        text_append_bytes(&output.queue, entry, size);
    } else {
        count_loss();
    }
    if (output.is_queueing)
        wake_thread();
    pthread_mutex_unlock(&output.lock);
}

void log_output_count_loss(void) {
    pthread_mutex_lock(&output.lock);
    count_loss();
    pthread_mutex_unlock(&output.lock);
}

uint64_t log_output_lost_lines(void) {
    return output.lost;
}

static bool has_unwritten_lines(void) {
    pthread_mutex_lock(&output.lock);
    bool has_lines = output.is_writing || output.queue.length > 0 || output.dropped > 0;
    if (has_lines)
        wake_thread();
    pthread_mutex_unlock(&output.lock);
    return has_lines;
}

void log_output_flush(void) {
    uint64_t started = now_ms();
    uint64_t last_progress = started;
    uint64_t written = output.written;
    while (has_unwritten_lines() && now_ms() - last_progress < FLUSH_STALL_MS &&
           now_ms() - started < FLUSH_TOTAL_MS) {
        usleep(PAUSE_US / 4);
        if (output.written != written)
            last_progress = now_ms();
        written = output.written;
    }
}
