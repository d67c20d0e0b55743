/* The processes of a job, and the messages among them. The parameter servers, if there are any,
 * have the first ranks, and the trainers follow. The first trainer is the leader: it runs the
 * training loop, owns the output folder, and sends the other processes commands, called orders. */
#pragma once

#include "dist/host_collectives.h"
#include "dist/launch.h"
#include "pipeline/base/partition.h"
#include "trainer/distributed/lookahead.h"
#include "trainer/distributed/protocol.h"

typedef struct Ranks {
    uint32_t first, end;
} Ranks;

typedef struct ProcessGroup {
    Launch launch;
    Messenger *messenger;
    HostCollectives host;
    DistMode mode;
    bool has_splits;      /* each trainer has inputs of its own, and not a slice of every batch */
    bool has_live_inputs; /* a stream or stdin, which may have nothing to read for a long time */
    uint32_t leader;
    Ranks all, trainers;
    Ranks holders;    /* of the embedding rows: the servers, or else the trainers */
    Partition layers; /* the dense layers whose optimiser state this process has, and saves */

    /* NULL unless the trainers use collectives, whose health is then checked during every wait. */
    struct Collectives *collectives;
    Lookahead lookahead;
} ProcessGroup;

/* Connects to the other processes. Sets `processes` to NULL if this is the job's only process. */
bool process_group_open(ProcessGroup **processes, const Config *config, Error *error);

/* The shards of a checkpoint that this process verifies. With as many holders as shards, that is
 * the one that it loads. */
Partition process_group_shards(const ProcessGroup *processes);

/* Settles has_splits. `is_unrepeatable` says that an input cannot be read by every trainer. */
bool process_group_choose_shard(ProcessGroup *processes, const Config *config, bool is_unrepeatable,
                                Error *error);

/* The functions from here to process_group_inputs accept NULL, for a job of one process. */

/* `fail` tells the others of a failure, unless that is NULL. `stop` is the leader's last order.
 * `close` waits for the others. */
void process_group_fail(ProcessGroup *processes, const Error *failure);
void process_group_stop(ProcessGroup *processes);
void process_group_close(ProcessGroup *processes);

bool process_group_is_leader(const ProcessGroup *processes);
bool process_group_is_server(const ProcessGroup *processes);
bool process_group_holds_rows(const ProcessGroup *processes);
uint32_t process_group_gpu(const ProcessGroup *processes);
Partition process_group_trainer(const ProcessGroup *processes); /* this one, among the trainers */
Partition process_group_inputs(const ProcessGroup *processes);  /* those that this trainer reads */

/* `tell` sends a few bytes to one rank. `order` sends them to all of `ranks` except the sender,
 * and returns how many that is. */
void process_group_tell(ProcessGroup *processes, uint32_t to, MessageKind kind, const void *bytes,
                        size_t size);
uint32_t process_group_order(ProcessGroup *processes, Ranks ranks, MessageKind kind,
                             const void *bytes, size_t size);

bool process_group_is_healthy(ProcessGroup *processes, Error *error);

/* Waits for a message, for as long as the job is healthy. */
bool process_group_take(ProcessGroup *processes, uint32_t from, MessageKind kind, Message *message,
                        Error *error);

/* Frees a message that has been read. One that was malformed fails the job. */
bool process_group_finish(ProcessGroup *processes, Message *message, Error *error);

/* Takes each rank's reply to an order, in order of rank. `read` may be NULL. */
typedef void ReplyReader(void *context, Message *reply);
bool process_group_collect(ProcessGroup *processes, Ranks ranks, ReplyReader *read, void *context,
                           Error *error);
