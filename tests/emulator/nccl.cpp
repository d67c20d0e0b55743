/* NCCL between processes, through files. Each operation is work on a stream, in which every rank
 * writes a message to every other rank, even an empty one. So ranks that disagree on an operation
 * or a size report it, where real NCCL would hang. Every call stays in progress until its state has
 * been polled a few times. */
#include "tests/emulator/emulator.h"

#include <nccl.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <functional>
#include <string>
#include <unistd.h>
#include <vector>

struct ncclComm {
    std::string folder;
    int rank, size;
    uint64_t operations;
    cudaStream_t stream;
    std::atomic<bool> is_aborted;
    int polls_left;
    std::function<void()> rest; /* of the call in progress */
};

struct Buffer {
    float *data;
    size_t count;
};

/* How many polls a call stays in progress. Initialisation lasts longer than several health checks.
 */
enum { CALL_POLLS = 2, START_POLLS = 50 };

enum Operation : char { ALL_REDUCE = 'r', GROUP = 'g' };

static struct {
    bool is_open;
    ncclComm_t comm;
    std::vector<Buffer> sent, received; /* by peer */
} group;

static std::string message_path(ncclComm_t comm, uint64_t number, int from, int to)
{
    return comm->folder + "/" + std::to_string(number) + "-" + std::to_string(from) + "-" +
           std::to_string(to);
}

static void write_message(const std::string &path, Operation operation, Buffer buffer)
{
    std::ofstream(path + ".draft", std::ios::binary)
        .put(operation)
        .write((const char *)buffer.data, (std::streamsize)(buffer.count * sizeof(float)));
    rename((path + ".draft").c_str(), path.c_str());
}

static bool has_every_message(ncclComm_t comm, uint64_t number)
{
    for (int peer = 0; peer < comm->size; peer++)
        if (access(message_path(comm, number, peer, comm->rank).c_str(), F_OK) != 0)
            return false;
    return true;
}

static std::vector<float> read_message(const std::string &path, Operation operation, size_t count)
{
    std::ifstream file(path, std::ios::binary | std::ios::ate);
    std::vector<float> floats(count);
    size_t size = (size_t)file.tellg();
    if (file.seekg(0).get() != operation || size != 1 + count * sizeof(float))
        emulator_fault("the ranks disagree on NCCL's operation %s", path.c_str());
    file.read((char *)floats.data(), (std::streamsize)size - 1);
    unlink(path.c_str());
    return floats;
}

/* Real NCCL frees a communicator when it is aborted. */
static void require_alive(ncclComm_t comm)
{
    if (comm->is_aborted)
        emulator_fault("NCCL's communicator is used after its abort");
}

static ncclResult_t put_off(ncclComm_t comm, int polls, std::function<void()> rest)
{
    if (comm->polls_left)
        emulator_fault("NCCL is called while its last call is in progress");
    comm->polls_left = polls;
    comm->rest = std::move(rest);
    return ncclInProgress;
}

static ncclResult_t submit(ncclComm_t comm, Operation operation, const std::vector<Buffer> &sent,
                           const std::vector<Buffer> &received)
{
    require_alive(comm);
    for (const auto *buffers : {&sent, &received})
        for (Buffer buffer : *buffers)
            if (buffer.count && !memory_holds(buffer.data, buffer.count * sizeof(float)))
                return ncclInvalidArgument;
    uint64_t number = comm->operations++;
    auto send = [=] {
        for (int peer = 0; peer < comm->size; peer++)
            write_message(message_path(comm, number, comm->rank, peer), operation, sent[peer]);
    };
    auto receive = [=] {
        for (int peer = 0; peer < comm->size && !comm->is_aborted; peer++) {
            Buffer to = received[peer];
            std::vector<float> floats =
                read_message(message_path(comm, number, peer, comm->rank), operation, to.count);
            for (size_t i = 0; i < floats.size(); i++)
                to.data[i] = operation == ALL_REDUCE && peer ? to.data[i] + floats[i] : floats[i];
        }
    };
    return put_off(comm, CALL_POLLS, [=] {
        stream_submit(comm->stream, send);
        stream_await(comm->stream,
                     [=] { return comm->is_aborted || has_every_message(comm, number); });
        stream_submit(comm->stream, receive);
    });
}

const char *ncclGetErrorString(ncclResult_t result)
{
    return result == ncclSystemError ? "unhandled system error" : "invalid argument";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id)
{
    snprintf(id->internal, sizeof id->internal, "/tmp/nccl-emulator-XXXXXX");
    return mkdtemp(id->internal) ? ncclSuccess : ncclSystemError;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t *config)
{
    if (config->blocking || rank < 0 || rank >= size || access(id.internal, W_OK) != 0)
        return ncclInvalidArgument;
    group.comm = *comm = new ncclComm{id.internal, rank, size, 0, nullptr, {false}, 0, nullptr};
    return put_off(*comm, START_POLLS, [] {});
}

/* A real GPU makes progress by itself. The emulator makes progress here, while the host polls. Like
 * the real call, this never waits for another rank. */
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *result)
{
    require_alive(comm);
    if (comm->polls_left == 1)
        comm->rest();
    if (comm->polls_left)
        comm->polls_left--;
    else if (comm->stream)
        stream_advance(comm->stream);
    *result = comm->polls_left ? ncclInProgress : ncclSuccess;
    return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    require_alive(comm);
    if (comm->stream)
        cudaStreamSynchronize(comm->stream);
    rmdir(comm->folder.c_str());
    delete comm;
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    require_alive(comm);
    comm->is_aborted = true;
    return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream)
{
    if (type != ncclFloat32 || operation != ncclSum || group.is_open)
        return ncclInvalidArgument;
    comm->stream = stream;
    return submit(comm, ALL_REDUCE, std::vector<Buffer>(comm->size, {(float *)from, count}),
                  std::vector<Buffer>(comm->size, {(float *)to, count}));
}

static ncclResult_t add_to_group(std::vector<Buffer> &buffers, Buffer buffer, ncclDataType_t type,
                                 int peer, ncclComm_t comm, cudaStream_t stream)
{
    if (!group.is_open || type != ncclFloat32 || peer < 0 || peer >= comm->size)
        return ncclInvalidArgument;
    comm->stream = stream;
    buffers.resize(comm->size);
    buffers[peer] = buffer;
    return ncclSuccess;
}

ncclResult_t ncclSend(const void *from, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    return add_to_group(group.sent, {(float *)from, count}, type, peer, comm, stream);
}

ncclResult_t ncclRecv(void *to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream)
{
    return add_to_group(group.received, {(float *)to, count}, type, peer, comm, stream);
}

ncclResult_t ncclGroupStart()
{
    group.is_open = true;
    group.sent.clear();
    group.received.clear();
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd()
{
    group.is_open = false;
    if (!group.comm->stream)
        group.comm->stream = stream_newest();
    group.sent.resize(group.comm->size);
    group.received.resize(group.comm->size);
    return submit(group.comm, GROUP, group.sent, group.received);
}
