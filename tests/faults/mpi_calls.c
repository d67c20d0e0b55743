/* Preloaded into a rank, this counts its calls of MPI through the profiling interface. At the end
 * it writes them to the file mpi-calls-RANK.json. */
#include <mpi.h>
#include <stdio.h>

#define EXPORTED __attribute__((visibility("default")))

static long sends, all_reduces, all_to_alls, broadcasts;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
EXPORTED int MPI_Isend(const void *from, int count, MPI_Datatype type, int to, int tag,
                       MPI_Comm ranks, MPI_Request *request)
{
    sends++;
    return PMPI_Isend(from, count, type, to, tag, ranks, request);
}

EXPORTED int MPI_Iallreduce(const void *from, void *to, int count, MPI_Datatype type, MPI_Op sum,
                            MPI_Comm ranks, MPI_Request *request)
{
    all_reduces++;
    return PMPI_Iallreduce(from, to, count, type, sum, ranks, request);
}

EXPORTED int MPI_Ialltoallv(const void *from, const int sent[], const int from_starts[],
                            MPI_Datatype from_type, void *to, const int received[],
                            const int to_starts[], MPI_Datatype to_type, MPI_Comm ranks,
                            MPI_Request *request)
{
    all_to_alls++;
    return PMPI_Ialltoallv(from, sent, from_starts, from_type, to, received, to_starts, to_type,
                           ranks, request);
}

EXPORTED int MPI_Ibcast(void *data, int count, MPI_Datatype type, int root, MPI_Comm ranks,
                        MPI_Request *request)
{
    broadcasts++;
    return PMPI_Ibcast(data, count, type, root, ranks, request);
}

EXPORTED int MPI_Finalize(void)
{
    int rank;
    char name[64];
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    snprintf(name, sizeof name, "mpi-calls-%d.json", rank);
    FILE *file = fopen(name, "w");
    if (file) {
        fprintf(file,
                "{\"sends\": %ld, \"all_reduces\": %ld, \"all_to_alls\": %ld, \"broadcasts\": %ld}",
                sends, all_reduces, all_to_alls, broadcasts);
        fclose(file);
    }
    return PMPI_Finalize();
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
