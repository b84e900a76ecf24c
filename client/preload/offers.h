/* The exporter's side of gdrd: the files that this process offers to its space.
 *
 * The list here is what counts, and gdrd holds a copy for as long as one connection lasts. A change
 * is sent before the intercepted call returns, so a handle is never ahead of its files, and memory
 * that the program frees is not kept alive by gdrd.
 *
 * The program must go on if gdrd is absent or silent, because its peers may all be in its own
 * container. So a call waits for gdrd only briefly, and after one failure no call waits again. The
 * rest is the work of one thread, which starts with the first offer. It watches the connection,
 * connects again, and sends the whole list. Without it, an exporter that sits idle, as a weight
 * cache does, would be lost to its importers when gdrd restarts. */
#pragma once

#include "common/base.h"

typedef enum {
    OFFER_EVENTS,
    OFFER_COUNTS, /* It is taken back once its file has been deleted. */
    OFFER_HANDLES,
    OFFER_SEGMENT,
} OfferKind;

/* Takes `*fd`, and fails only if memory runs out. Trouble with gdrd is reported to the user. */
int offers_add(OfferKind kind, const char *name, int *fd);
/* Closes the file's descriptor. It does nothing if there is no such offer. */
void offers_remove(const char *name);
