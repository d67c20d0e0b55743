/* Fuzzes what a parameter server is sent. The first byte picks frames for the mesh, or the body of
 * a pull or a push in one of the modes. */
#include "tests/fuzz/fuzz.h"

#include "pipeline/base/memory.h"
#include "tests/unit/scripted.h"
#include "trainer/distributed/pserver.h"

#include <math.h>
#include <stdlib.h>

static const char CONFIG[] = "[fields]\ny = label\nc = category\n[model]\nembedding_dim = 1\n"
                             "hidden = 1\n[table]\nmax_memory = 4M\n";

typedef struct Server {
    Config config;
    ProcessGroup team;
    Job job;
    Pserver *server;
} Server;

static void open_server(Server *self, Mode mode)
{
    Job *job = &self->job;
    Training training = {.policy.max_memory = 4 << 20};
    Error error;
    self->team = (ProcessGroup){.launch = {.servers = 1, .trainers = 1},
                                .messenger = scripted_messenger("", 0),
                                .mode = mode,
                                .leader = 1,
                                .holders = {0, 1}};
    *job = (Job){.config = &self->config, .team = &self->team};
    if (!config_read_text(&self->config, "fuzz", CONFIG, sizeof CONFIG - 1, &error) ||
        !config_resolve(&self->config, &error) || !devices_open_single(&job->devices, &error) ||
        !optimizer_init(&job->optimizer, job->config, job->devices.chosen, &error))
        abort();
    messenger_fail(self->team.messenger, &(Error){ERROR_FAILED, "nobody is listening", ""});
    process_group_adjust(job, &training);
    tape_init(&job->pass.tape, job->devices.chosen);
    if (!(job->pass.model = job->model =
              model_create(job->config, NULL, &training, &job->devices, &error)) ||
        !process_group_choose_strategy(job, &error))
        abort();
    self->server = pserver_create(job, &error);
}

static void feed_frames(const uint8_t *data, size_t size)
{
    Messenger *messenger = scripted_messenger(data, size);
    for (Message message; messenger_take(messenger, ANYONE, UINT32_MAX, INFINITY, &message);) {
        json_decref(wire_get_json(&message));
        wire_close(&message);
    }
    messenger_close(messenger);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const Mode MODES[] = {MODE_ASYNC, MODE_GEO, MODE_DOWNPOUR};
    static Server servers[COUNT_OF(MODES)];
    if (!size || !*data)
        return size ? feed_frames(data + 1, size - 1), 0 : 0;
    Server *self = &servers[*data / 2 % COUNT_OF(MODES)];
    if (!self->server)
        open_server(self, MODES[self - servers]);
    Bytes frame = wire_draft();
    *(Envelope *)frame.data = (Envelope){.kind = *data % 2 ? KIND_PUSH : KIND_PULL, .from = 1};
    bytes_append(&frame, data + 1, size - 1);
    Message message = wire_open(frame);
    Error ignored;
    pserver_answer(self->server, &message, &ignored);
    return 0;
}
