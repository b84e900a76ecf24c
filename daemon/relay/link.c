#include "daemon/relay/link.h"

static uint64_t count_waiting(const Link *link, const LinkEnd *end) {
    return atomic_load(&end->queue->posted) - link->taken_count;
}

bool link_has_send(const Link *link) {
    return !link->has_stopped && count_waiting(link, &link->sender) != 0;
}

bool link_is_ready(const Link *link) {
    return link_has_send(link) && count_waiting(link, &link->receiver) != 0;
}

static bool stop(Link *link, QueueState reason) {
    link->has_stopped = true;
    atomic_store(&link->sender.queue->state, reason);
    atomic_store(&link->receiver.queue->state, reason);
    return false;
}

static bool copy_post(const Link *link, LinkEnd *end) {
    bool is_within_queue = count_waiting(link, end) <= RELAY_QUEUE_DEPTH;
    end->post = end->queue->posts[link->taken_count % RELAY_QUEUE_DEPTH];
    return is_within_queue;
}

/* Returns the region if the message lies within it. This is asked again for each piece, since a
 * rank can deregister a region in the middle of a message. */
static const Region *find_region(const LinkEnd *end, uint64_t size) {
    if (end->post.region >= RELAY_REGIONS_MAX)
        return NULL;
    const Region *region = &end->regions[end->post.region];
    return size <= region->size && end->post.offset <= region->size - size ? region : NULL;
}

bool link_take_piece(Link *link, Piece *ret) {
    if (!link_is_ready(link))
        return false;
    if (link->taken_bytes == 0 &&
        !(copy_post(link, &link->sender) && copy_post(link, &link->receiver)))
        return stop(link, QUEUE_BAD_POST);
    uint64_t size = link->sender.post.size;
    if (size > link->receiver.post.size)
        return stop(link, QUEUE_MESSAGE_TOO_LONG);

    Piece piece = {.link = link, .message_size = size};
    if (size > 0) {
        const Region *from = find_region(&link->sender, size);
        const Region *to = find_region(&link->receiver, size);
        if (!from || !to)
            return stop(link, QUEUE_BAD_POST);
        piece.from = from->address + link->sender.post.offset + link->taken_bytes;
        piece.to = to->address + link->receiver.post.offset + link->taken_bytes;
        piece.is_from_host = from->is_host;
        piece.is_to_host = to->is_host;
        piece.is_staged = !link->is_direct || from->is_host || to->is_host;
        piece.size = u64_min(size - link->taken_bytes,
                             piece.is_staged ? STAGED_PIECE_BYTES : DIRECT_PIECE_BYTES);
    }
    link->taken_bytes += piece.size;
    piece.is_last = link->taken_bytes == size;
    if (piece.is_last) {
        link->taken_count++;
        link->taken_bytes = 0;
    }
    *ret = piece;
    return true;
}

void piece_complete(const Piece *piece) {
    if (!piece->is_last)
        return;
    Link *link = piece->link;
    size_t slot = link->completed_count++ % RELAY_QUEUE_DEPTH;
    RelayQueue *queues[] = {link->receiver.queue, link->sender.queue};
    FOR_EACH_ELEMENT (queue, queues) {
        (*queue)->sizes[slot] = piece->message_size;
        atomic_store_explicit(&(*queue)->completed, link->completed_count, memory_order_release);
    }
}
