#include "daemon/store/reader_ledger.h"

#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>

int reader_ledger_map(int fd, ReaderLedger **ret) {
    struct stat status;
    if (fstat(fd, &status) < 0 || status.st_size != sizeof(ReaderLedger))
        return -EBADMSG;
    ReaderLedger *ledger = mmap(NULL, sizeof *ledger, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (ledger == MAP_FAILED)
        return negative_errno();
    ledger->gap_count = u64_min(ledger->gap_count, GAPS_KEPT);
    *ret = ledger;
    return 0;
}

int reader_ledger_make(ReaderLedger **ret) {
    AUTO_CLOSE int fd = memfd_create("gdrd-reader-ledger", MFD_CLOEXEC);
    if (fd < 0 || ftruncate(fd, sizeof(ReaderLedger)) < 0)
        return negative_errno();
    int r = reader_ledger_map(fd, ret);
    return r < 0 ? r : fd_move(&fd);
}

void reader_ledger_unmap(ReaderLedger *ledger) {
    if (ledger)
        munmap(ledger, sizeof *ledger);
}

static Gap *older_of(Gap *known, Gap *gap) {
    return !known || gap->generation < known->generation ? gap : known;
}

/* Returns the gap of that name if there is one, and otherwise a place that may be overwritten. A
 * gap is widened before its place is given away, so that a crash in between hides nothing. */
static Gap *find_place(ReaderLedger *ledger, Gap wanted) {
    Gap *oldest = NULL;
    Gap *oldest_in_space = NULL;
    Gap *whole_space = NULL;
    size_t count_in_space = 0;
    FOR_EACH (gap, ledger->gaps, ledger->gap_count) {
        oldest = older_of(oldest, gap);
        if (gap->space_digest != wanted.space_digest)
            continue;
        if (gap->name_digest == wanted.name_digest)
            return gap;
        if (gap->name_digest == EVERY_NAME) {
            whole_space = gap;
            continue;
        }
        count_in_space++;
        oldest_in_space = older_of(oldest_in_space, gap);
    }
    if (count_in_space >= GAPS_PER_SPACE && whole_space) {
        whole_space->generation = u64_max(whole_space->generation, oldest_in_space->generation);
        return oldest_in_space;
    }
    if (count_in_space >= GAPS_PER_SPACE)
        oldest_in_space->name_digest = EVERY_NAME;
    if (ledger->gap_count < GAPS_KEPT)
        return &ledger->gaps[ledger->gap_count++];
    assert(oldest);
    ledger->known_after = u64_max(ledger->known_after, oldest->generation);
    return oldest;
}

void reader_ledger_add_gap(ReaderLedger *ledger, Gap gap) {
    Gap *place = find_place(ledger, gap);
    atomic_signal_fence(memory_order_seq_cst);
    if (place->space_digest == gap.space_digest && place->name_digest == gap.name_digest)
        gap.generation = u64_max(gap.generation, place->generation);
    *place = gap;
}

bool reader_ledger_has_gap(const ReaderLedger *ledger, Gap place) {
    FOR_EACH (gap, ledger->gaps, ledger->gap_count)
        if (gap->space_digest == place.space_digest && gap->generation >= place.generation &&
            (gap->name_digest == place.name_digest || gap->name_digest == EVERY_NAME))
            return true;
    return place.generation <= ledger->known_after;
}
