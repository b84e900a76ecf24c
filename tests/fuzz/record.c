/* A stored export, and a stored reader. */
#include "daemon/broker/record.h"

#include "daemon/broker/reader_record.h"
#include "daemon/store/fd_bundle.h"
#include "tests/fuzz/fuzz.h"

static void read_as_reader(int file) {
    AUTO_CLOSE int bundle = fd_bundle_pack((int[]){file, file, file}, 3);
    AUTO(reader_record_release) ReaderRecord record = {.table = -1, .socket = -1};
    Error error;
    if (reader_record_unpack(bundle, &record, &error) == 0) {
        AUTO_CLOSE int again = reader_record_pack(&record);
        require(again >= 0);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static Owners owners;
    if (!owners.loop)
        owners.loop = event_base_new();
    AUTO_CLOSE int file = file_of(data, size);
    read_as_reader(file);
    AUTO_CLOSE int bundle = fd_bundle_pack((int[]){file, file, file, file}, 4);
    AUTO(export_unref_indirect) Export *export = NULL;
    Error error;
    if (record_unpack(bundle, &owners, &export, &error) == 0 && export) {
        AUTO_CLOSE int again = record_pack(export);
        require(again >= 0);
    }
    return 0;
}
