/* The MPI transport. It uses only non-blocking calls, because a blocking one would spin and could
 * not time out on a silent rank. */
#include "dist/transport.h"

#include "pipeline/base/machine.h"
#include "pipeline/base/memory.h"

#include <mpi.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A wait spins for about as long as a peer's step may lag, and then sleeps between polls. After a
 * failure, pending sends get FLUSH_SECONDS to complete. */
static const double SPIN_SECONDS = 500e-6, FLUSH_SECONDS = 0.3;
enum { SLEEP_MICROSECONDS = 100 };

typedef struct Transfer {
    MPI_Request request;
    Bytes frame;
    int source; /* or -1, for one that is being sent */
} Transfer;

typedef struct Mpi {
    Transport transport;
    MPI_Comm world;
    Transfer *transfers; /* in the order begun */
    size_t count, capacity;
    bool *has_earlier_frame; /* by source: an earlier frame of its own is still coming */
} Mpi;

// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): requests are completed by MPI_Test
static Transfer *add_transfer(Mpi *mpi, Bytes frame, int source)
{
    ARRAY_RESERVE(mpi->transfers, mpi->capacity, mpi->count + 1);
    mpi->transfers[mpi->count] = (Transfer){MPI_REQUEST_NULL, frame, source};
    return &mpi->transfers[mpi->count++];
}

static bool send_frame(Transport *transport, uint32_t to, Bytes *frame)
{
    Mpi *mpi = (Mpi *)transport;
    Transfer *transfer = add_transfer(mpi, *frame, -1);
    *frame = (Bytes){0};
    return MPI_Isend(transfer->frame.data, (int)transfer->frame.size, MPI_BYTE, (int)to, 0,
                     mpi->world, &transfer->request) == MPI_SUCCESS;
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
        Transfer *transfer = add_transfer(mpi, (Bytes){0}, about.MPI_SOURCE);
        status = MPI_Imrecv(bytes_reserve(&transfer->frame, (size_t)size), size, MPI_BYTE, &message,
                            &transfer->request);
        transfer->frame.size = (size_t)size;
        if (status != MPI_SUCCESS)
            return status;
    }
}
// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)

/* Frees the frames that have been sent, and takes the first one that has been received. */
static int advance(Mpi *mpi, Bytes *frame)
{
    int status = begin_receiving(mpi);
    size_t kept = 0;
    memset(mpi->has_earlier_frame, 0, mpi->transport.size);
    for (Transfer *at = mpi->transfers; at < mpi->transfers + mpi->count; at++) {
        int done = 0;
        if (status == MPI_SUCCESS &&
            (at->source < 0 || (!frame->data && !mpi->has_earlier_frame[at->source])))
            status = MPI_Test(&at->request, &done, MPI_STATUS_IGNORE);
        if (at->source >= 0)
            mpi->has_earlier_frame[at->source] = true;
        if (!done)
            mpi->transfers[kept++] = *at;
        else if (at->source < 0)
            bytes_free(&at->frame);
        else
            *frame = at->frame;
    }
    mpi->count = kept;
    return status;
}

static Arrival receive_frame(Transport *transport, double seconds, Bytes *frame, uint32_t *peer,
                             Error *error)
{
    (void)peer; /* when a rank dies, the launcher ends the rest */
    for (double start = clock_seconds();;) {
        double waited = clock_seconds() - start;
        int status = advance((Mpi *)transport, frame), size;
        char why[MPI_MAX_ERROR_STRING] = "";
        if (status != MPI_SUCCESS) {
            MPI_Error_string(status, why, &size);
            return error_set(error, "MPI failed: %s", why), ARRIVAL_FAILURE;
        }
        if (frame->data || waited >= seconds)
            return frame->data ? ARRIVAL_FRAME : ARRIVAL_NONE;
        if (waited < SPIN_SECONDS)
            sched_yield();
        else
            usleep(SLEEP_MICROSECONDS);
    }
}

/* MPI_Finalize needs every transfer to be complete, and waits for the other ranks in any case. A
 * rank that ends without it makes the launcher end the others. */
static void close_mpi(Transport *transport, bool together)
{
    Mpi *mpi = (Mpi *)transport;
    int status = MPI_SUCCESS;
    for (double deadline = clock_seconds() + FLUSH_SECONDS;
         mpi->count && status == MPI_SUCCESS && (together || clock_seconds() < deadline);
         usleep(SLEEP_MICROSECONDS)) {
        Bytes unread = {0};
        status = advance(mpi, &unread);
        bytes_free(&unread);
    }
    if (together && status == MPI_SUCCESS)
        MPI_Finalize();
    free(mpi->transfers);
    free(mpi->has_earlier_frame);
    free(mpi);
}

__attribute__((visibility("default"))) MpiPluginOpen pipeline_mpi_open;

Transport *pipeline_mpi_open(int version, bool evens_first, uint32_t *local_rank,
                             uint32_t *local_size, Error *error)
{
    int granted, rank, size;
    if (version != DIST_PLUGIN_VERSION)
        return error_set(error, "the MPI plugin belongs to another release of pipeline"), NULL;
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
    mpi->transport = (Transport){(uint32_t)rank, (uint32_t)size, (uint32_t)size,
                                 send_frame,     receive_frame,  close_mpi};
    mpi->has_earlier_frame = memory_allocate((size_t)size, sizeof(bool));
    return &mpi->transport;
}
