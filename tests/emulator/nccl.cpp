/* NCCL between processes, through files. Each operation is work on a stream, in which every rank
 * writes a message to every other rank, even an empty one. So ranks that disagree on an operation
 * or a size report it, where real NCCL would hang. Every call stays in progress until its state has
 * been polled a few times. */
#include "tests/emulator/emulator.h"
#include "tests/emulator/narrow.h"

#include <nccl.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <functional>
#include <string>
#include <thread>
#include <unistd.h>
#include <vector>

struct ncclComm {
    std::string folder;
    int rank, size;
    uint64_t operations;
    cudaStream_t stream;
    std::atomic<bool> is_aborted, has_lost_network;
    std::thread::id owner; /* the thread that made it */
    int polls_left;
    std::function<void()> rest; /* of the call in progress */
};

struct Buffer {
    char *data;
    size_t size;
};

/* What goes to one peer, or comes from it. */
using Buffers = std::vector<Buffer>;

/* How many polls a call stays in progress. Initialisation lasts longer than several health checks.
 */
enum { CALL_POLLS = 2, START_POLLS = 50 };

enum Operation : char { SUM_FP32 = 'r', SUM_BF16 = 'b', GROUP = 'g' };

static struct {
    bool is_open;
    ncclComm_t comm;
    std::vector<Buffers> sent, received; /* by peer */
} group;

static std::string message_path(ncclComm_t comm, uint64_t number, int from, int to)
{
    return comm->folder + "/" + std::to_string(number) + "-" + std::to_string(from) + "-" +
           std::to_string(to);
}

/* A message is the operation, and then each buffer's size and bytes. */
static void write_message(const std::string &path, Operation operation, const Buffers &buffers)
{
    std::ofstream file(path + ".draft", std::ios::binary);
    file.put(operation);
    for (Buffer buffer : buffers)
        file.write((const char *)&buffer.size, sizeof buffer.size)
            .write(buffer.data, (std::streamsize)buffer.size);
    file.close();
    rename((path + ".draft").c_str(), path.c_str());
}

static bool has_every_message(ncclComm_t comm, uint64_t number)
{
    for (int peer = 0; peer < comm->size; peer++)
        if (access(message_path(comm, number, peer, comm->rank).c_str(), F_OK) != 0)
            return false;
    return true;
}

static void add_terms(Operation operation, Buffer sums, const std::vector<char> &terms)
{
    if (operation == SUM_FP32) {
        for (size_t i = 0; i < sums.size / sizeof(float); i++)
            ((float *)sums.data)[i] += ((const float *)terms.data())[i];
        return;
    }
    uint16_t *sum = (uint16_t *)sums.data;
    const uint16_t *term = (const uint16_t *)terms.data();
    for (size_t i = 0; i < sums.size / sizeof *sum; i++)
        sum[i] = bfloat_from_float(float_from_bfloat(sum[i]) + float_from_bfloat(term[i]));
}

static void read_message(const std::string &path, Operation operation, const Buffers &buffers,
                         bool adds)
{
    std::ifstream file(path, std::ios::binary);
    bool agrees = file.get() == operation;
    for (Buffer buffer : buffers) {
        std::vector<char> bytes(buffer.size);
        size_t size = 0;
        agrees = agrees && file.read((char *)&size, sizeof size) && size == buffer.size &&
                 file.read(bytes.data(), (std::streamsize)size);
        if (adds)
            add_terms(operation, buffer, bytes);
        else
            memcpy(buffer.data, bytes.data(), buffer.size);
    }
    if (!agrees || file.peek() != EOF)
        emulator_fault("the ranks disagree on NCCL's operation %s", path.c_str());
    unlink(path.c_str());
}

/* The outage comes at the worst time: when the host is blocked in a wait for the device. From then
 * on no operation completes. */
static bool is_cut_off(ncclComm_t comm, uint64_t number)
{
    const char *outage = getenv("EMULATOR_OUTAGE");
    if (outage && !comm->rank && number >= strtoull(outage, nullptr, 10) && emulator_is_waiting())
        comm->has_lost_network = true;
    return comm->has_lost_network;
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

static ncclResult_t submit(ncclComm_t comm, Operation operation, const std::vector<Buffers> &sent,
                           const std::vector<Buffers> &received)
{
    require_alive(comm);
    for (const auto *peers : {&sent, &received})
        for (const Buffers &buffers : *peers)
            for (Buffer buffer : buffers)
                if (buffer.size && !memory_holds(buffer.data, buffer.size))
                    return ncclInvalidArgument;
    uint64_t number = comm->operations++;
    auto send = [=] {
        for (int peer = 0; peer < comm->size; peer++)
            write_message(message_path(comm, number, comm->rank, peer), operation, sent[peer]);
    };
    auto receive = [=] {
        for (int peer = 0; peer < comm->size && !comm->is_aborted; peer++)
            read_message(message_path(comm, number, peer, comm->rank), operation, received[peer],
                         operation != GROUP && peer);
    };
    auto is_unblocked = [=] {
        return comm->is_aborted || (!is_cut_off(comm, number) && has_every_message(comm, number));
    };
    return put_off(comm, CALL_POLLS, [=] {
        stream_submit(comm->stream, send);
        stream_await(comm->stream, is_unblocked);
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
    group.comm = *comm = new ncclComm{id.internal, rank,    size,    0,
                                      nullptr,     {false}, {false}, std::this_thread::get_id(),
                                      0,           nullptr};
    return put_off(*comm, START_POLLS, [] {});
}

/* A real GPU makes progress by itself. The emulator makes progress here, while the communicator's
 * own thread polls. Like the real call, this never waits for another rank. */
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *result)
{
    require_alive(comm);
    if (comm->polls_left == 1)
        comm->rest();
    if (comm->polls_left)
        comm->polls_left--;
    else if (comm->stream && comm->owner == std::this_thread::get_id())
        stream_advance(comm->stream);
    *result = comm->polls_left ? ncclInProgress : ncclSuccess;
    if (comm->has_lost_network)
        *result = ncclSystemError;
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
    if ((type != ncclFloat32 && type != ncclBfloat16) || operation != ncclSum || group.is_open)
        return ncclInvalidArgument;
    comm->stream = stream;
    size_t size = count * (type == ncclFloat32 ? sizeof(float) : sizeof(uint16_t));
    return submit(comm, type == ncclFloat32 ? SUM_FP32 : SUM_BF16,
                  std::vector<Buffers>(comm->size, {{(char *)from, size}}),
                  std::vector<Buffers>(comm->size, {{(char *)to, size}}));
}

static ncclResult_t add_to_group(std::vector<Buffers> &buffers, Buffer buffer, ncclDataType_t type,
                                 int peer, ncclComm_t comm, cudaStream_t stream)
{
    if (!group.is_open || type != ncclFloat32 || peer < 0 || peer >= comm->size)
        return ncclInvalidArgument;
    comm->stream = stream;
    buffers.resize(comm->size);
    buffers[peer].push_back(buffer);
    return ncclSuccess;
}

ncclResult_t ncclSend(const void *from, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    return add_to_group(group.sent, {(char *)from, count * sizeof(float)}, type, peer, comm,
                        stream);
}

ncclResult_t ncclRecv(void *to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream)
{
    return add_to_group(group.received, {(char *)to, count * sizeof(float)}, type, peer, comm,
                        stream);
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
