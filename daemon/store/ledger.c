#include "daemon/store/ledger.h"

#include <sha2.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

int ledger_map(int fd, Ledger **ret) {
    struct stat status;
    if (fstat(fd, &status) < 0 || status.st_size != sizeof(Ledger))
        return -EBADMSG;
    Ledger *ledger = mmap(NULL, sizeof(Ledger), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (ledger == MAP_FAILED)
        return negative_errno();
    ledger->config[CONFIG_BYTES_MAX] = '\0';
    *ret = ledger;
    return 0;
}

int ledger_make(Ledger **ret) {
    AUTO_CLOSE int fd = memfd_create("gdrd-ledger", MFD_CLOEXEC);
    SpaceSalt salt;
    if (fd < 0 || ftruncate(fd, sizeof(Ledger)) < 0)
        return negative_errno();
    int r = space_salt_make(&salt);
    if (r < 0)
        return r;
    r = ledger_map(fd, ret);
    if (r < 0)
        return r;
    assert(*ret);
    (*ret)->salt = salt;
    return fd_move(&fd);
}

void ledger_unmap(Ledger *ledger) {
    if (ledger)
        munmap(ledger, sizeof *ledger);
}

/* The digest covers the space and the name as well as the id, because clients choose their own ids
 * and two of them can choose the same. */
static uint64_t digest_request(const Request *request) {
    SHA2_CTX hash;
    uint64_t digest[SHA256_DIGEST_LENGTH / sizeof(uint64_t)];
    SHA256Init(&hash);
    SHA256Update(&hash, (const uint8_t *)&request->id, sizeof request->id);
    SHA256Update(&hash, (const uint8_t *)request->space, strlen(request->space) + 1);
    SHA256Update(&hash, (const uint8_t *)request->name, strlen(request->name));
    SHA256Final((uint8_t *)digest, &hash);
    return digest[0];
}

uint64_t ledger_digest_name(const Ledger *ledger, const char *space, const char *name) {
    uint64_t salt;
    memcpy(&salt, ledger->salt.bytes + sizeof ledger->salt - sizeof salt, sizeof salt);
    return digest_request(&(Request){.id = salt, .space = space, .name = name}) | 1;
}

void ledger_add_receipt(Ledger *ledger, const Request *request, uint64_t generation) {
    if (request->id != 0)
        ledger->receipts[ledger->receipt_count++ % RECEIPTS_KEPT] =
            (Receipt){digest_request(request), generation};
}

uint64_t ledger_find_receipt(const Ledger *ledger, const Request *request) {
    uint64_t digest = digest_request(request);
    FOR_EACH (receipt, ledger->receipts, u64_min(ledger->receipt_count, RECEIPTS_KEPT))
        if (receipt->request_digest == digest)
            return receipt->generation;
    return 0;
}

uint64_t ledger_highest_generation(const Ledger *ledger) {
    uint64_t highest = 0;
    FOR_EACH (receipt, ledger->receipts, u64_min(ledger->receipt_count, RECEIPTS_KEPT))
        highest = u64_max(highest, receipt->generation);
    return highest;
}

/* The flag is cleared first, so a crash in the middle leaves no configuration rather than half. */
void ledger_keep_config(Ledger *ledger, const char *text) {
    ledger->has_config = 0;
    atomic_signal_fence(memory_order_seq_cst);
    snprintf(ledger->config, sizeof ledger->config, "%s", text);
    atomic_signal_fence(memory_order_seq_cst);
    ledger->has_config = KEPT_BY_GDRD_WITH_READERS;
}
