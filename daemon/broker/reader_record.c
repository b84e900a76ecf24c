#include "daemon/broker/reader_record.h"

#include "daemon/loop/closer.h"
#include "daemon/store/fd_bundle.h"
#include "proto/formats/record.h"
#include "proto/varlink/fields.h"
#include "proto/varlink/writer.h"

#define RECORD_VERSION 1

enum {
    RECORD_FD,
    TABLE_FD,
    SOCKET_FD,
    FD_COUNT
};

int reader_record_pack(const ReaderRecord *record) {
    AUTO_WRITER writer = {0};
    writer_begin_object(&writer, NO_KEY);
    writer_uint(&writer, FIELD_VERSION, RECORD_VERSION);
    writer_uint(&writer, FIELD_ID, record->id);
    writer_string(&writer, FIELD_WORKLOAD, record->process.workload);
    writer_uint(&writer, FIELD_UID, record->process.uid);
    writer_uint(&writer, FIELD_PID, (uint64_t)record->process.pid);
    writer_uint(&writer, FIELD_OWN_PID, (uint64_t)record->own_pid);
    writer_end_object(&writer);
    int fds[FD_COUNT] = {[TABLE_FD] = record->table, [SOCKET_FD] = record->socket};
    return fd_bundle_pack_with_record(&writer.text, fds, FD_COUNT);
}

int reader_record_unpack(int bundle, ReaderRecord *record, Error *error) {
    AUTO(fd_array_release) FdArray content = {0};
    AUTO_JSON *json = NULL;
    int r = fd_bundle_peek_with_record(bundle, &content, &json, error);
    if (r < 0)
        return r;
    uint64_t version = field_uint_or(json, FIELD_VERSION, 0);
    record->id = field_uint_or(json, FIELD_ID, 0);
    if (version != RECORD_VERSION || record->id == 0 || content.count != FD_COUNT)
        return error_set(error, ERROR_BAD_MESSAGE, "Restart the reading process.", "%s",
                         version > RECORD_VERSION ? "it is from a newer gdrd"
                                                  : "its record is damaged");
    const char *workload = field_string(json, FIELD_WORKLOAD);
    if (workload && !(record->process.workload = strdup(workload)))
        return error_set_no_memory(error);
    record->process.uid = (uid_t)field_uint_or(json, FIELD_UID, 0);
    record->process.pid = (pid_t)field_uint_or(json, FIELD_PID, 0);
    record->own_pid = (pid_t)field_uint_or(json, FIELD_OWN_PID, 0);
    record->table = fd_move(&content.fds[TABLE_FD]);
    record->socket = fd_move(&content.fds[SOCKET_FD]);
    return 0;
}

void reader_record_release(ReaderRecord *record) {
    free((char *)MOVE(record->process.workload));
    closer_dispose(fd_move(&record->table));
    closer_dispose(fd_move(&record->socket));
}
