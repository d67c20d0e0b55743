/* Collectives over a Messenger. In an all-reduce each rank sums one slice, in rank order, and sends
 * the sum to all. That takes two hops, and each rank sends twice the data's size for any number of
 * ranks. */
#include "dist/collectives.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/plugin.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { KIND_TERMS = USER_KINDS, KIND_SUMS, KIND_PARTS };

typedef struct Reduction {
    float *data;
    size_t count;
} Reduction;

typedef struct MessageCollectives {
    Collectives collectives;
    Messenger *messenger;
    Device *device;
    uint32_t rank, size;

    Reduction *reductions; /* since the last finish; this rank has summed the first `summed` */
    size_t count, capacity, summed;
    float *sum; /* of this rank's slice of the next reduction, over the first `terms` ranks */
    size_t sum_capacity;
    uint32_t terms;
} MessageCollectives;

static Reduction slice_of(const MessageCollectives *self, Reduction whole, uint32_t rank)
{
    assert(self->size > 0);
    size_t first = whole.count * rank / self->size;
    return (Reduction){whole.data + first, whole.count * (rank + 1) / self->size - first};
}

static void send_floats(const MessageCollectives *self, uint32_t to, uint32_t kind,
                        const float *from, size_t count)
{
    Bytes draft = wire_begin();
    self->device->download(self->device, wire_add(&draft, count, sizeof *from), from,
                           count * sizeof *from);
    messenger_send(self->messenger, to, kind, &draft);
}

static void receive_floats(const MessageCollectives *self, uint32_t from, uint32_t kind, float *to,
                           size_t count)
{
    Message message;
    if (!messenger_take(self->messenger, from, KIND_BIT(kind), INFINITY, &message))
        return;
    const float *floats = wire_take(&message, count, sizeof *to);
    if (floats)
        self->device->upload(self->device, to, floats, count * sizeof *to);
    messenger_finish(self->messenger, &message);
}

static void add_term(MessageCollectives *self, Message *message, size_t count)
{
    ARRAY_RESERVE(self->sum, self->sum_capacity, count + 1);
    const float *restrict term = wire_take(message, count, sizeof(float));
    float *restrict sum = self->sum;
    if (!self->terms++)
        memset(sum, 0, count * sizeof *sum);
    for (size_t i = 0; term && i < count; i++)
        sum[i] += term[i];
    messenger_finish(self->messenger, message);
}

static void sum_slices(MessageCollectives *self, double deadline)
{
    for (Message message;
         self->summed < self->count &&
         messenger_take(self->messenger, self->terms, KIND_BIT(KIND_TERMS), deadline, &message);) {
        size_t count = slice_of(self, self->reductions[self->summed], self->rank).count;
        add_term(self, &message, count);
        if (self->terms < self->size)
            continue;
        for (uint32_t rank = 0; rank < self->size; rank++) {
            Bytes draft = wire_begin();
            wire_put(&draft, self->sum, count, sizeof(float));
            messenger_send(self->messenger, rank, KIND_SUMS, &draft);
        }
        self->terms = 0;
        self->summed++;
    }
}

static void all_reduce(Collectives *collectives, float *data, size_t count)
{
    MessageCollectives *self = (MessageCollectives *)collectives;
    ARRAY_RESERVE(self->reductions, self->capacity, self->count + 1);
    self->reductions[self->count++] = (Reduction){data, count};
    for (uint32_t rank = 0; rank < self->size; rank++) {
        Reduction slice = slice_of(self, (Reduction){data, count}, rank);
        send_floats(self, rank, KIND_TERMS, slice.data, slice.count);
    }
    sum_slices(self, 0);
}

static void finish(Collectives *collectives)
{
    MessageCollectives *self = (MessageCollectives *)collectives;
    sum_slices(self, INFINITY);
    for (size_t i = 0; i < self->count; i++)
        for (uint32_t rank = 0; rank < self->size; rank++) {
            Reduction slice = slice_of(self, self->reductions[i], rank);
            receive_floats(self, rank, KIND_SUMS, slice.data, slice.count);
        }
    self->count = self->summed = 0;
}

static void all_to_all(Collectives *collectives, Parts from, Parts to, size_t width)
{
    MessageCollectives *self = (MessageCollectives *)collectives;
    for (uint32_t rank = 0; rank < self->size; rank++)
        send_floats(self, rank, KIND_PARTS, from.data + from.starts[rank] * width,
                    (from.starts[rank + 1] - from.starts[rank]) * width);
    for (uint32_t rank = 0; rank < self->size; rank++)
        receive_floats(self, rank, KIND_PARTS, to.data + to.starts[rank] * width,
                       (to.starts[rank + 1] - to.starts[rank]) * width);
}

static bool is_healthy(Collectives *collectives, Error *error)
{
    return messenger_is_healthy(((MessageCollectives *)collectives)->messenger, error);
}

static void close_collectives(Collectives *collectives)
{
    MessageCollectives *self = (MessageCollectives *)collectives;
    free(self->reductions);
    free(self->sum);
    free(self);
}

/* The emulator has both the device and NCCL in one library. */
static const NcclPlugin *find_nccl(const Config *config, Error *error)
{
    const char *named = config->job.device_plugin;
    const NcclPlugin *plugin = named ? plugin_load(named, NCCL_PLUGIN_ENTRY, error) : NULL;
    plugin = plugin ? plugin
                    : plugin_load(plugin_path("pipeline-nccl.so").text, NCCL_PLUGIN_ENTRY, error);
    if (plugin && plugin->version != DIST_PLUGIN_VERSION)
        return error_set(error, "the NCCL plugin belongs to another release of pipeline"), NULL;
    if (!plugin)
        error_hint(error, "Without NCCL, set dist.backend to mpi or zmq.");
    return plugin;
}

/* Each rank announces whether it can use NCCL, and all take rank 0's NCCL id. */
static bool agree_on_nccl(Messenger *messenger, bool *is_able, char id[NCCL_ID_BYTES], Error *error)
{
    for (uint32_t rank = 0; rank < messenger_size(messenger); rank++) {
        Bytes draft = wire_begin();
        wire_put_count(&draft, *is_able);
        wire_put(&draft, id, NCCL_ID_BYTES, 1);
        messenger_send(messenger, rank, KIND_PARTS, &draft);
    }
    Message message;
    for (uint32_t rank = messenger_size(messenger);
         rank-- > 0 && messenger_take(messenger, rank, KIND_BIT(KIND_PARTS), INFINITY, &message);) {
        *is_able &= wire_get_count(&message) != 0;
        wire_get(&message, id, NCCL_ID_BYTES, 1);
        messenger_finish(messenger, &message);
    }
    return messenger_is_healthy(messenger, error);
}

Collectives *collectives_open(Messenger *messenger, Device *device, const Config *config,
                              Error *error)
{
    BackendChoice backend = config->dist.backend;
    bool by_nccl = backend == BACKEND_NCCL || (backend == BACKEND_AUTO && !device->is_host);
    char id[NCCL_ID_BYTES] = "";
    const NcclPlugin *plugin = NULL;
    if (by_nccl && device->is_host)
        return error_usage(error, "dist.backend = nccl needs a GPU, and the device is the cpu"),
               NULL;
    if ((by_nccl && !(plugin = find_nccl(config, error))) ||
        (by_nccl && !messenger_rank(messenger) && !plugin->make_id(id, error)) ||
        !agree_on_nccl(messenger, &by_nccl, id, error))
        return NULL;
    if (by_nccl)
        return plugin->open(device, id, messenger_rank(messenger), messenger_size(messenger),
                            error);

    MessageCollectives *self = memory_allocate(1, sizeof *self);
    *self = (MessageCollectives){
        {NULL, all_reduce, finish, all_to_all, is_healthy, NULL, close_collectives},
        messenger,
        device,
        messenger_rank(messenger),
        .size = messenger_size(messenger)};
    return &self->collectives;
}
