/* Turns a reader into an entry of the restart store, and back.
 *
 * The entry is a bundle of three file descriptors: a memfd with the record, the table and the
 * socket. proto/formats/record.varlink gives the record's fields. */
#pragma once

#include "daemon/tenant/identity.h"

typedef struct {
    uint64_t id;
    Actor process;
    pid_t own_pid;
    int table;
    int socket;
} ReaderRecord;

/* Borrows all that the record has. Returns the bundle, or a negative errno. */
int reader_record_pack(const ReaderRecord *record);
/* Borrows `bundle`. The record starts with -1 for its descriptors, and the caller releases it even
 * after a failure. The error's message reads on from "the entry is set aside: ". */
int reader_record_unpack(int bundle, ReaderRecord *record, Error *error);
void reader_record_release(ReaderRecord *record);
