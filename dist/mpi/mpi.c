/* The MPI transport, with MPI's collectives. It uses only non-blocking calls, because a blocking
 * one would spin and could not time out on a silent rank.
 *
 * MPI moves data only while it is polled. After something has happened, a wait polls without pause
 * for about as long as the shortest sleep takes. It then sleeps between polls, for longer
 * as the silence goes on. */
#include "dist/transport.h"

#include "dist/bf16.h"
#include "pipeline/base/machine.h"
#include "pipeline/base/memory.h"

#include <limits.h>
#include <math.h>
#include <mpi.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static const double SPIN_SECONDS = 50e-6;
static const double SHORTEST_SLEEP = 10e-6, LONGEST_SLEEP = 500e-6, SLEEP_SHARE = 1.0 / 16;

/* A rank with a core of its own yields for this long during a collective call, and only then
 * sleeps. Ranks that sleep in every step are often woken on the same core. */
static const double YIELD_SECONDS = 20e-3;

/* A poll that takes more CPU time than this has moved part of a large message. */
static const double BUSY_POLL_SECONDS = 50e-6;

/* After a failure, pending sends get this long to complete. */
static const double FLUSH_SECONDS = 0.3;

/* With up to this many ranks, recursive doubling sends at most a third more than any all-reduce. */
enum { MOST_RANKS_FOR_DOUBLING = 4 };

typedef struct Transfer {
    Bytes frame;
    int source;  /* of a frame that is being received; or -1 */
    Call *call;  /* or NULL, for a frame */
    int *layout; /* of an all-to-all; MPI reads it until the call is done */
} Transfer;

typedef struct Mpi {
    Transport transport;
    MPI_Comm world;
    MPI_Op add_bf16;

    /* In the order begun. A transfer is complete once its request is MPI_REQUEST_NULL. */
    Transfer *transfers;
    MPI_Request *requests;
    int *completed; /* scratch for MPI_Testsome */
    size_t count, capacity;

    bool *has_earlier_frame; /* by source: an earlier frame of its own is still coming */
    double active_at;
    bool has_own_core; /* all ranks are on this machine, and it has a core for each */
} Mpi;

static bool check(int status, Error *error)
{
    char why[MPI_MAX_ERROR_STRING] = "";
    if (status == MPI_SUCCESS)
        return true;
    MPI_Error_string(status, why, &(int){0});
    return error_set(error, "MPI failed: %s", why);
}

// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): requests are completed by MPI_Testsome
static MPI_Request *add_transfer(Mpi *mpi, Transfer transfer)
{
    if (mpi->count == mpi->capacity) {
        mpi->capacity = 2 * mpi->capacity + 16;
        mpi->transfers = memory_resize(mpi->transfers, mpi->capacity, sizeof(Transfer));
        mpi->requests = memory_resize((void *)mpi->requests, mpi->capacity, sizeof(MPI_Request));
        mpi->completed = memory_resize(mpi->completed, mpi->capacity, sizeof(int));
    }
    mpi->active_at = clock_seconds();
    mpi->transfers[mpi->count] = transfer;
    mpi->requests[mpi->count] = MPI_REQUEST_NULL;
    return &mpi->requests[mpi->count++];
}

static bool send_frame(Transport *transport, uint32_t to, Bytes *frame)
{
    Mpi *mpi = (Mpi *)transport;
    Bytes sent = *frame;
    *frame = (Bytes){0};
    return MPI_Isend(sent.data, (int)sent.size, MPI_BYTE, (int)to, 0, mpi->world,
                     add_transfer(mpi, (Transfer){.frame = sent, .source = -1})) == MPI_SUCCESS;
}

/* Writes each rank's count of 4-byte words, and then each one's offset. */
static void count_words(const size_t *starts, size_t ranks, int *layout)
{
    for (size_t rank = 0; rank < ranks; rank++) {
        layout[rank] = (int)((starts[rank + 1] - starts[rank]) / sizeof(uint32_t));
        layout[ranks + rank] = (int)(starts[rank] / sizeof(uint32_t));
    }
}

static bool start_all_to_all(Mpi *mpi, Call *call, Error *error)
{
    size_t ranks = mpi->transport.size;
    if (MAXIMUM(call->from_starts[ranks], call->to_starts[ranks]) / sizeof(uint32_t) > INT_MAX) {
        error_set(error, "a step exchanges more than 8 GB of rows");
        return error_hint(error, "Lower train.batch_size.");
    }
    int *sent = memory_allocate(4 * ranks, sizeof(int)), *received = sent + 2 * ranks;
    count_words(call->from_starts, ranks, sent);
    count_words(call->to_starts, ranks, received);
    MPI_Request *request =
        add_transfer(mpi, (Transfer){.source = -1, .call = call, .layout = sent});
    return check(MPI_Ialltoallv(call->from, sent, sent + ranks, MPI_UINT32_T, call->to, received,
                                received + ranks, MPI_UINT32_T, mpi->world, request),
                 error);
}

static bool start_call(Transport *transport, Call *call, Error *error)
{
    Mpi *mpi = (Mpi *)transport;
    if (call->kind == CALL_ALL_TO_ALL)
        return start_all_to_all(mpi, call, error);
    MPI_Request *request = add_transfer(mpi, (Transfer){.source = -1, .call = call});
    int count = (int)call->count;
    if (call->kind == CALL_BROADCAST)
        return check(MPI_Ibcast(call->to, count, MPI_BYTE, (int)call->root, mpi->world, request),
                     error);
    bool is_bf16 = call->kind == CALL_SUM_BF16;
    return check(MPI_Iallreduce(call->from, call->to, count, is_bf16 ? MPI_UINT16_T : MPI_FLOAT,
                                is_bf16 ? mpi->add_bf16 : MPI_SUM, mpi->world, request),
                 error);
}

static int begin_receiving(Mpi *mpi)
{
    for (;;) {
        int found, size;
        MPI_Message message;
        MPI_Status about;
        int status = MPI_Improbe(MPI_ANY_SOURCE, 0, mpi->world, &found, &message, &about);
        if (status != MPI_SUCCESS || !found)
            return status;
        MPI_Get_count(&about, MPI_BYTE, &size);
        Transfer transfer = {.source = about.MPI_SOURCE};
        bytes_reserve(&transfer.frame, (size_t)size);
        transfer.frame.size = (size_t)size;
        status =
            MPI_Imrecv(transfer.frame.data, size, MPI_BYTE, &message, add_transfer(mpi, transfer));
        if (status != MPI_SUCCESS)
            return status;
    }
}
// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)

/* Removes the transfers that are complete. Of the received frames it takes only the first. */
static Arrival collect(Mpi *mpi, Bytes *frame)
{
    Arrival arrival = ARRIVAL_NONE;
    size_t kept = 0;
    memset(mpi->has_earlier_frame, 0, mpi->transport.size);
    for (size_t i = 0; i < mpi->count; i++) {
        Transfer *transfer = &mpi->transfers[i];
        bool is_done = mpi->requests[i] == MPI_REQUEST_NULL;
        if (transfer->source >= 0) {
            is_done = is_done && !frame->data && !mpi->has_earlier_frame[transfer->source];
            mpi->has_earlier_frame[transfer->source] = true;
        }
        if (!is_done) {
            mpi->requests[kept] = mpi->requests[i];
            mpi->transfers[kept++] = *transfer;
        } else if (transfer->call) {
            free(transfer->layout);
            transfer->call->is_done = true;
            arrival = ARRIVAL_CALL;
        } else if (transfer->source < 0) {
            bytes_free(&transfer->frame);
        } else {
            *frame = transfer->frame;
        }
    }
    mpi->count = kept;
    return frame->data ? ARRIVAL_FRAME : arrival;
}

static Arrival advance(Mpi *mpi, Bytes *frame, Error *error)
{
    if (!check(begin_receiving(mpi), error))
        return ARRIVAL_FAILURE;
    if (mpi->count && !check(MPI_Testsome((int)mpi->count, mpi->requests, &(int){0}, mpi->completed,
                                          MPI_STATUSES_IGNORE),
                             error))
        return ARRIVAL_FAILURE;
    return collect(mpi, frame);
}

static double cpu_seconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* The other transfers are frames. */
static size_t count_calls(const Mpi *mpi)
{
    size_t calls = 0;
    for (size_t i = 0; i < mpi->count; i++)
        calls += mpi->transfers[i].call != NULL;
    return calls;
}

static void pause_between_polls(const Mpi *mpi, double now)
{
    double silence = now - mpi->active_at;
    if (mpi->has_own_core && silence < YIELD_SECONDS && count_calls(mpi))
        sched_yield();
    else if (silence >= SPIN_SECONDS)
        usleep(
            (useconds_t)(1e6 * fmin(fmax(silence * SLEEP_SHARE, SHORTEST_SLEEP), LONGEST_SLEEP)));
}

static Arrival receive_frame(Transport *transport, double seconds, Bytes *frame, uint32_t *peer,
                             Error *error)
{
    (void)peer; /* when a rank dies, the launcher ends the rest */
    Mpi *mpi = (Mpi *)transport;
    for (double deadline = clock_seconds() + seconds;;) {
        double before = seconds > 0 ? cpu_seconds() : 0;
        Arrival arrival = advance(mpi, frame, error);
        double now = clock_seconds();
        if (arrival != ARRIVAL_NONE)
            mpi->active_at = now;
        if (arrival != ARRIVAL_NONE || now >= deadline)
            return arrival;
        if (cpu_seconds() - before > BUSY_POLL_SECONDS)
            mpi->active_at = now;
        else
            pause_between_polls(mpi, now);
    }
}

/* MPI_Finalize needs every transfer to be complete, and waits for the other ranks in any case. A
 * rank that ends without it makes the launcher end the others. */
static void close_mpi(Transport *transport, bool together)
{
    Mpi *mpi = (Mpi *)transport;
    Arrival arrival = ARRIVAL_NONE;
    double deadline = together ? INFINITY : clock_seconds() + FLUSH_SECONDS;
    while (count_calls(mpi) < mpi->count && arrival != ARRIVAL_FAILURE &&
           clock_seconds() < deadline) {
        Bytes unread = {0};
        Error ignored;
        arrival = advance(mpi, &unread, &ignored);
        bytes_free(&unread);
        pause_between_polls(mpi, clock_seconds());
    }
    if (together && arrival != ARRIVAL_FAILURE) {
        MPI_Op_free(&mpi->add_bf16);
        MPI_Finalize();
    }
    free(mpi->transfers);
    free((void *)mpi->requests);
    free(mpi->completed);
    free(mpi->has_earlier_frame);
    free(mpi);
}

// NOLINTNEXTLINE(readability-non-const-parameter): the signature is MPI's
static void add_bf16(void *terms, void *sums, int *count, MPI_Datatype *type)
{
    (void)type;
    const uint16_t *restrict term = terms;
    uint16_t *restrict sum = sums;
    for (int i = 0, end = *count; i < end; i++)
        sum[i] = bf16_from_float(bf16_to_float(sum[i]) + bf16_to_float(term[i]));
}

/* Open MPI's defaults cost hops. Over TCP, a message above 64 KB first waits for a round trip; and
 * its non-blocking all-reduce takes twice the hops of recursive doubling. With more ranks than
 * cores, each poll gives up the core for a whole time slice, whereas a rank that sleeps is woken at
 * once. A value that the user has given to mpirun or in the environment is kept. Other MPIs ignore
 * these. */
static void set_open_mpi_defaults(void)
{
    const char *ranks = getenv("OMPI_COMM_WORLD_SIZE");
    if (!ranks)
        ranks = getenv("SLURM_STEP_NUM_TASKS");
    setenv("OMPI_MCA_btl_tcp_eager_limit", "1048576", false);
    setenv("OMPI_MCA_mpi_yield_when_idle", "0", false);
    if (ranks && strtoul(ranks, NULL, 10) <= MOST_RANKS_FOR_DOUBLING)
        setenv("OMPI_MCA_coll_libnbc_iallreduce_algorithm", "recursive_doubling", false);
}

__attribute__((visibility("default"))) MpiPluginOpen pipeline_mpi_open;

Transport *pipeline_mpi_open(int version, bool evens_first, uint32_t *local_rank,
                             uint32_t *local_size, Error *error)
{
    int granted, rank, size;
    if (version != DIST_PLUGIN_VERSION)
        return error_set(error, "the MPI plugin belongs to another release of pipeline"), NULL;
    set_open_mpi_defaults();
    if (MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &granted) != MPI_SUCCESS ||
        granted < MPI_THREAD_SERIALIZED)
        return error_set(error, "MPI cannot start with MPI_THREAD_SERIALIZED"), NULL;

    MPI_Comm machine;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &rank);
    MPI_Comm_size(machine, &size);
    MPI_Comm_free(&machine);
    *local_rank = (uint32_t)rank;
    *local_size = (uint32_t)size;

    Mpi *mpi = memory_allocate(1, sizeof *mpi);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, 0, evens_first ? rank % 2 : 0, &mpi->world);
    MPI_Comm_set_errhandler(mpi->world, MPI_ERRORS_RETURN);
    MPI_Comm_rank(mpi->world, &rank);
    MPI_Comm_size(mpi->world, &size);
    mpi->transport = (Transport){(uint32_t)rank, (uint32_t)size, (uint32_t)size, send_frame,
                                 receive_frame,  close_mpi,      start_call};
    mpi->has_own_core = *local_size == (uint32_t)size && size <= machine_cores();
    MPI_Op_create(add_bf16, true, &mpi->add_bf16);
    mpi->has_earlier_frame = memory_allocate((size_t)size, sizeof(bool));
    return &mpi->transport;
}
