/* What the files of this folder share: the state of a process in a team, and what they say. */
#pragma once

#include "dist/launch.h"
#include "trainer/checkpoint/snapshot.h"
#include "trainer/distributed/process_group.h"

typedef enum MessageKind {
    /* From the leader. Those that ask something get a KIND_REPLY. */
    ORDER_START,    /* where to start from; for a text job, one before that says what to build */
    ORDER_GO,       /* in sync mode, take one step; else go on */
    ORDER_REPORT,   /* asks for a Report */
    ORDER_HALT,     /* asks for the count of batches, and to take no more */
    ORDER_SETTLE,   /* asks to come to rest */
    ORDER_POSITION, /* asks for the position */
    ORDER_PART,     /* asks to begin a part of a snapshot */
    ORDER_FORGET,   /* snapshot_clear_dirty_rows */
    ORDER_SCORE,    /* Strategy.assist */
    ORDER_STOP,
    KIND_REPLY,
    KIND_PART_DONE, /* one for each Sort */

    KIND_KEYS = KIND_PART_DONE + SORTS, /* collective.c */
    KIND_PULL,                          /* client.c, geo.c and pserver.c */
    KIND_PUSH,
    KIND_ROWS,
    KIND_EXAMPLES, /* mixer.c */
    KIND_CREDIT,
    KIND_MARK,
    MESSAGE_KINDS
} MessageKind;
_Static_assert((int)MESSAGE_KINDS <= USER_KINDS, "the mesh has too few kinds");

enum { ORDERS = KIND_BIT(KIND_REPLY) - 1 };

/* What a process has done in this run, and how it stands. */
typedef struct Report {
    uint64_t steps, examples, tokens, batches, clock;
    uint64_t has_ended, is_mid_window, signal;
    Counters counters;
} Report;

typedef struct Ranks {
    uint32_t first, end;
} Ranks;

/* Some examples to learn, and the batch whose position then moves. Either may be NULL. */
typedef struct Work {
    Features *features;
    Batch *batch;
} Work;

struct ProcessGroup {
    Launch launch;
    Messenger *messenger;
    DistMode mode;
    bool has_splits; /* each trainer has inputs of its own, and not a slice of every batch */
    uint32_t leader;
    Ranks all, trainers, holders; /* the last have the rows: the servers, or else the trainers */
    Partition layers;             /* whose state this process has, and saves */
    const char *collectives;

    Report own;
    double waited_to_start;
    bool is_halted, is_stopped, is_patient;
    Error trouble; /* with the input: its own or, for the leader, the first of anyone's */
    Bytes rejects; /* that the leader has yet to hear of */
    Features nothing;
    Work waiting; /* whose rows have been asked for */
    struct GlobalShuffle *shuffle;
    AsyncWriter *parts[SORTS];
    Path part_folders[SORTS];
    uint64_t listing; /* the checksum of the leader's inputs */

    /* The leader's. */
    Report *reports; /* the latest, by rank */
    uint64_t rejects_written;
    uint64_t most_batches; /* while replies are being read, like the position */
    json_t *position;
    Bytes *pending;
};

/* Sends a few bytes. An order goes to all of these ranks but the sender, and says how many. */
void process_group_tell(ProcessGroup *processes, uint32_t to, MessageKind kind, const void *bytes,
                        size_t size);
uint32_t process_group_order(ProcessGroup *processes, Ranks ranks, MessageKind kind,
                             const void *bytes, size_t size);

/* Waits for a message for as long as the job is healthy; and ends the reading of one. */
bool process_group_take(Job *job, uint32_t from, MessageKind kind, Message *message, Error *error);
bool process_group_finish(Job *job, Message *message, Error *error);
bool process_group_is_healthy(Job *job, Error *error);

/* Takes the reply of each to an order, in order of rank. `read` may be NULL. */
typedef void ReplyReader(Job *job, Message *reply);
bool process_group_collect(Job *job, Ranks ranks, ReplyReader *read, Error *error);

/* turns.c: how a trainer gets through its batches. */

/* In sync mode all take each step together. With `only_mid_window` the others have no rows in
 * it. */
bool worker_step_sync(Job *job, Batch *batch, bool only_mid_window, Error *error);

/* In the other modes: does a little, or waits a little. */
bool worker_step_async(Job *job, Error *error);

/* With slices, it first trains until it has had this many batches. */
bool worker_settle(Job *job, uint64_t batches, bool whole_windows, Error *error);
bool worker_is_mid_window(const Job *job);

/* The methods. */
Strategy *collective_open(Job *job, Error *error);
Strategy *pserver_client_open(Job *job);
Strategy *geo_open(Job *job);
