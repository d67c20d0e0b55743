/* In an all-reduce over messages each rank sums one slice, in rank order and in fp32, and sends the
 * sum to all. That takes two hops, and each rank sends twice the data's size for any number of
 * ranks. */
#include "dist/host_collectives.h"

#include "dist/bf16.h"
#include "pipeline/base/memory.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { KIND_TERMS = USER_KINDS, KIND_SUMS, KIND_PARTS };

/* A range of bytes. */
typedef struct Slice {
    size_t start, size;
} Slice;

void host_collectives_init(HostCollectives *host, Messenger *messenger)
{
    *host = (HostCollectives){.messenger = messenger,
                              .rank = messenger_rank(messenger),
                              .size = messenger_size(messenger)};
}

void host_collectives_free(HostCollectives *host)
{
    while (host->made) {
        HostCall *call = host->made;
        host->made = call->next_made;
        bytes_free(&call->sent);
        bytes_free(&call->received);
        free(call->call.from_starts);
        free(call->call.to_starts);
        free(call);
    }
    free(host->sum);
}

HostCall *host_call_create(HostCollectives *host)
{
    HostCall *call = memory_allocate(1, sizeof *call);
    call->call.from_starts = memory_allocate(host->size + 1, sizeof(size_t));
    call->call.to_starts = memory_allocate(host->size + 1, sizeof(size_t));
    call->next_made = host->made;
    return host->made = call;
}

void *host_call_reserve(Bytes *buffer, size_t bytes)
{
    buffer->size = 0;
    char *room = bytes_reserve(buffer, bytes + 1);
    buffer->size = bytes;
    return room;
}

static Slice slice_of_sum(const HostCollectives *host, const Call *call, uint32_t rank)
{
    assert(host->size > 0);
    size_t first = call->count * rank / host->size, end = call->count * (rank + 1) / host->size;
    return (Slice){first * call_number_size(call), (end - first) * call_number_size(call)};
}

static Slice slice_at(const size_t *starts, uint32_t rank)
{
    return (Slice){starts[rank], starts[rank + 1] - starts[rank]};
}

static void send_slice(HostCollectives *host, uint32_t to, uint32_t kind, const void *whole,
                       Slice slice)
{
    Bytes draft = wire_begin();
    wire_put(&draft, (const char *)whole + slice.start, slice.size, 1);
    messenger_send(host->messenger, to, kind, &draft);
}

static bool receive_slice(HostCollectives *host, uint32_t from, uint32_t kind, void *whole,
                          Slice slice)
{
    Message message;
    if (!messenger_take(host->messenger, from, KIND_BIT(kind), INFINITY, &message))
        return false;
    wire_get(&message, (char *)whole + slice.start, slice.size, 1);
    return messenger_finish(host->messenger, &message);
}

static void add_term(HostCollectives *host, const Call *call, Message *message, size_t count)
{
    ARRAY_RESERVE(host->sum, host->sum_capacity, count + 1);
    const void *term = wire_take(message, count, call_number_size(call));
    float *restrict sum = host->sum;
    if (!host->terms++)
        memset(sum, 0, count * sizeof *sum);
    if (term)
        gradients_add(sum, term, count, call->kind == CALL_SUM_BF16);
    messenger_finish(host->messenger, message);
}

static void send_sum(HostCollectives *host, const Call *call, Slice own, size_t count)
{
    void *sum = (char *)call->to + own.start;
    if (call->kind == CALL_SUM_BF16)
        bf16_narrow(sum, host->sum, count);
    else
        memcpy(sum, host->sum, own.size);
    for (uint32_t rank = 0; rank < host->size; rank++)
        if (rank != host->rank)
            send_slice(host, rank, KIND_SUMS, call->to, own);
}

static void sum_slices(HostCollectives *host, double deadline)
{
    Message message;
    while (host->unsummed &&
           messenger_take(host->messenger, host->terms, KIND_BIT(KIND_TERMS), deadline, &message)) {
        const Call *call = &host->unsummed->call;
        Slice own = slice_of_sum(host, call, host->rank);
        size_t count = own.size / call_number_size(call);
        add_term(host, call, &message, count);
        if (host->terms < host->size)
            continue;
        send_sum(host, call, own, count);
        host->terms = 0;
        host->unsummed = host->unsummed->next_unsummed;
    }
}

static void start_sum(HostCollectives *host, HostCall *started)
{
    HostCall **last = &host->unsummed;
    while (*last && *last != started)
        last = &(*last)->next_unsummed;
    *last = started;
    started->next_unsummed = NULL;
    for (uint32_t rank = 0; rank < host->size; rank++)
        send_slice(host, rank, KIND_TERMS, started->call.from,
                   slice_of_sum(host, &started->call, rank));
    sum_slices(host, 0);
}

void host_call_start(HostCollectives *host, HostCall *started)
{
    Call *call = &started->call;
    if (call_is_sum(call))
        host->counts.buckets++;
    else
        host->counts.others++;
    if (messenger_has_calls(host->messenger)) {
        messenger_start(host->messenger, call);
        return;
    }
    if (call_is_sum(call)) {
        start_sum(host, started);
        return;
    }
    for (uint32_t rank = 0; rank < host->size; rank++) {
        if (call->kind == CALL_ALL_TO_ALL)
            send_slice(host, rank, KIND_PARTS, call->from, slice_at(call->from_starts, rank));
        else if (host->rank == call->root && rank != call->root)
            send_slice(host, rank, KIND_PARTS, call->to, (Slice){0, call->count});
    }
}

bool host_call_wait(HostCollectives *host, HostCall *started)
{
    Call *call = &started->call;
    if (messenger_has_calls(host->messenger))
        return messenger_wait(host->messenger, call);
    if (call->kind == CALL_BROADCAST)
        return host->rank == call->root ||
               receive_slice(host, call->root, KIND_PARTS, call->to, (Slice){0, call->count});

    bool received = true;
    if (call_is_sum(call))
        sum_slices(host, INFINITY);
    for (uint32_t rank = 0; received && rank < host->size; rank++) {
        if (call->kind == CALL_ALL_TO_ALL)
            received =
                receive_slice(host, rank, KIND_PARTS, call->to, slice_at(call->to_starts, rank));
        else if (rank != host->rank)
            received =
                receive_slice(host, rank, KIND_SUMS, call->to, slice_of_sum(host, call, rank));
    }
    return received;
}

static bool broadcast_buffer(HostCollectives *host, uint32_t root, HostCall *call)
{
    call->call.kind = CALL_BROADCAST;
    call->call.root = root;
    call->call.to = call->received.data;
    call->call.count = call->received.size;
    host_call_start(host, call);
    return host_call_wait(host, call);
}

bool host_broadcast(HostCollectives *host, uint32_t root, Bytes *draft, Message *message)
{
    HostCall *header = host_call_create(host), *body = host_call_create(host);
    if (draft) {
        body->received = *draft;
        *draft = (Bytes){0};
    }
    uint64_t *size = host_call_reserve(&header->received, sizeof *size);
    *size = body->received.size;
    if (!broadcast_buffer(host, root, header) ||
        !messenger_check_size(host->messenger, root, *size))
        return false;
    if (!draft)
        host_call_reserve(&body->received, *size);
    if (!broadcast_buffer(host, root, body))
        return false;
    *message = wire_open(body->received);
    message->from = root;
    body->received = (Bytes){0};
    return true;
}
