/* The queues that two ranks share with the relay.
 *
 * The input is a list of steps, in which the ranks post, scribble on their queues and change their
 * regions between any two of the relay's own steps. Whatever they do, a piece must lie within a
 * region of the right rank, and carry on where the last piece of its message ended. */
#include "daemon/relay/link.h"
#include "tests/fuzz/fuzz.h"

#define REGIONS_IN_PLAY 4
#define PIECES_MAX 16

typedef enum {
    STEP_POST,
    STEP_SCRIBBLE,
    STEP_REGISTER,
    STEP_TAKE,
    STEP_COMPLETE,
    STEP_KINDS,
} StepKind;

/* test_fuzz.py packs its seeds in this form. */
typedef struct {
    uint8_t kind;
    uint8_t rank;
    uint16_t place; /* a region, or a byte of the queue */
    uint32_t is_host;
    RelayPost post;
} Step;

typedef struct {
    RelayQueue queue;
    Region *regions; /* on the heap, so that an overrun is caught */
} Rank;

typedef struct {
    Rank *ranks[2]; /* the sender and the receiver */
    Link link;
    Piece pieces[PIECES_MAX];
    size_t taken;
    size_t completed;
    RelayPost posts[2]; /* as they were when the current message began */
    uint64_t message_bytes;
} World;

static void post(Rank *rank, const Step *step) {
    rank->queue.posts[rank->queue.posted % RELAY_QUEUE_DEPTH] = step->post;
    rank->queue.posted++;
}

static void scribble(Rank *rank, const Step *step) {
    size_t offset = step->place % (sizeof rank->queue - sizeof step->post.size + 1);
    memcpy((char *)&rank->queue + offset, &step->post.size, sizeof step->post.size);
}

/* Regions lie far apart, as no two mappings overlap. A size of 0 deregisters. */
static void set_region(Rank *rank, const Step *step) {
    uint64_t number = step->place % REGIONS_IN_PLAY;
    uint64_t address = (1 + number * 2 + step->rank % 2) << 48;
    rank->regions[number] = (Region){address, step->post.size % (GIB << 10), step->is_host % 2};
}

static void check_range(const World *world, size_t end, uint64_t address, uint64_t size,
                        bool is_host) {
    const RelayPost *posted = &world->posts[end];
    require(posted->region < REGIONS_IN_PLAY);
    const Region *region = &world->ranks[end]->regions[posted->region];
    require(address >= region->address && size <= region->size &&
            address - region->address <= region->size - size);
    require(address == region->address + posted->offset + world->message_bytes);
    require(world->message_bytes + size <= posted->size && is_host == region->is_host);
}

static void take(World *world) {
    if (world->taken - world->completed == PIECES_MAX)
        return;
    for (size_t end = 0; end < 2 && world->message_bytes == 0; end++)
        world->posts[end] =
            world->ranks[end]->queue.posts[world->link.taken_count % RELAY_QUEUE_DEPTH];
    bool had_stopped = world->link.has_stopped;
    Piece *piece = &world->pieces[world->taken % PIECES_MAX];
    if (!link_take_piece(&world->link, piece)) {
        if (world->link.has_stopped && !had_stopped)
            FOR_EACH_ELEMENT (rank, world->ranks)
                require((*rank)->queue.state > QUEUE_LINKED);
        return;
    }
    world->taken++;
    require(!had_stopped && piece->message_size == world->posts[0].size);
    require(piece->size <= (piece->is_staged ? STAGED_PIECE_BYTES : DIRECT_PIECE_BYTES));
    if (piece->message_size > 0) {
        check_range(world, 0, piece->from, piece->size, piece->is_from_host);
        check_range(world, 1, piece->to, piece->size, piece->is_to_host);
        require(piece->size > 0);
        require(piece->is_staged || !(piece->is_from_host || piece->is_to_host));
    }
    world->message_bytes += piece->size;
    require(piece->is_last == (world->message_bytes == piece->message_size));
    if (piece->is_last)
        world->message_bytes = 0;
}

static void complete(World *world) {
    if (world->completed == world->taken)
        return;
    const Piece *piece = &world->pieces[world->completed++ % PIECES_MAX];
    uint64_t before = world->link.completed_count;
    piece_complete(piece);
    if (piece->is_last)
        FOR_EACH_ELEMENT (rank, world->ranks)
            require((*rank)->queue.completed == before + 1 &&
                    (*rank)->queue.sizes[before % RELAY_QUEUE_DEPTH] == piece->message_size);
}

static void run_step(World *world, const Step *step) {
    Rank *rank = world->ranks[step->rank % 2];
    switch (step->kind % STEP_KINDS) {
    case STEP_POST:
        post(rank, step);
        break;
    case STEP_SCRIBBLE:
        scribble(rank, step);
        break;
    case STEP_REGISTER:
        set_region(rank, step);
        break;
    case STEP_TAKE:
        take(world);
        break;
    default:
        complete(world);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO_FREE Region *sent_from = calloc(RELAY_REGIONS_MAX, sizeof(Region));
    AUTO_FREE Region *received_in = calloc(RELAY_REGIONS_MAX, sizeof(Region));
    require(sent_from && received_in);
    Rank sender = {.regions = sent_from};
    Rank receiver = {.regions = received_in};
    World world = {.ranks = {&sender, &receiver},
                   .link = {.sender = {.queue = &sender.queue, .regions = sender.regions},
                            .receiver = {.queue = &receiver.queue, .regions = receiver.regions},
                            .is_direct = size % 2}};
    for (Step step; size >= sizeof step; data += sizeof step, size -= sizeof step) {
        memcpy(&step, data, sizeof step);
        run_step(&world, &step);
    }
    return 0;
}
