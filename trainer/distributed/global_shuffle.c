#include "trainer/distributed/global_shuffle.h"

#include "pipeline/base/memory.h"
#include "readers/formats/converted.h"
#include "trainer/distributed/protocol.h"

#include <stdlib.h>

enum { MOST_UNTAKEN = 16 };
static const double PATIENCE = 0.002, LONGEST_LULL = 0.1;

typedef struct Partner {
    Examples hand;
    uint64_t untaken, dealt, received;
} Partner;

struct Mixer {
    Job *job;
    Team *team;
    Partner *partners; /* by trainer */
    uint64_t draws;
    Block pool; /* what has come */
    double heard_at;
    uint32_t marks;
    Features features[2];
    size_t turn;
};

Mixer *mixer_create(Job *job)
{
    Mixer *mixer = memory_allocate(1, sizeof *mixer);
    *mixer = (Mixer){.job = job,
                     .team = job->team,
                     .partners = memory_allocate(job->team->launch.trainers, sizeof(Partner))};
    for (uint32_t i = 0; i < job->team->launch.trainers; i++)
        examples_init(&mixer->partners[i].hand, &job->model->schema);
    block_init(&mixer->pool, &job->model->schema);
    return mixer;
}

void mixer_destroy(Mixer *mixer)
{
    if (!mixer)
        return;
    for (uint32_t i = 0; i < mixer->team->launch.trainers; i++)
        examples_free(&mixer->partners[i].hand);
    for (size_t i = 0; i < COUNT_OF(mixer->features); i++)
        features_free(&mixer->job->model->featurer, &mixer->features[i]);
    block_free(&mixer->pool);
    free(mixer->partners);
    free(mixer);
}

static Partner *sender_of(const Mixer *mixer, Message *message)
{
    message->is_malformed |= message->from < mixer->team->leader;
    return &mixer->partners[message->is_malformed ? 0 : message->from - mixer->team->leader];
}

bool mixer_has_room(Mixer *mixer)
{
    Mesh *mesh = mixer->team->mesh;
    for (Message credit; mesh_take(mesh, ANYONE, KIND_BIT(KIND_CREDIT), 0, &credit);
         mesh_finish(mesh, &credit))
        sender_of(mixer, &credit)->untaken--;
    for (uint32_t i = 0; i < mixer->team->launch.trainers; i++)
        if (mixer->partners[i].untaken >= MOST_UNTAKEN)
            return false;
    return true;
}

void mixer_deal(Mixer *mixer, const Examples *examples)
{
    Team *team = mixer->team;
    uint64_t stream =
        random_at(random_at(mixer->job->config->job.seed, team->launch.rank), mixer->job->step);
    for (size_t i = 0; i < examples->count; i++)
        examples_append(
            &mixer->partners[random_below(random_at(stream, mixer->draws++), team->launch.trainers)]
                 .hand,
            examples, i, 1);
    Bytes record = {0};
    for (uint32_t i = 0; i < team->launch.trainers; i++, record.size = 0) {
        Partner *partner = &mixer->partners[i];
        if (!partner->hand.count)
            continue;
        Bytes draft = wire_draft();
        converted_encode(&record, &mixer->job->model->schema, &partner->hand);
        wire_put_count(&draft, record.size);
        wire_put(&draft, record.data, record.size, 1);
        mesh_send(team->mesh, team->leader + i, KIND_EXAMPLES, &draft);
        partner->dealt += partner->hand.count;
        partner->untaken++;
        partner->hand.count = 0;
    }
    bytes_free(&record);
}

static void receive_examples(Mixer *mixer, Message *message)
{
    size_t size = wire_get_count(message), before = mixer->pool.examples.count;
    const char *record = wire_take(message, size, 1);
    LodTensor signature;
    Slice tensors = {record && size > sizeof(uint32_t) ? record + sizeof(uint32_t) : NULL,
                     size - sizeof(uint32_t)};
    message->is_malformed |= !tensors.text || lod_tensor_take(&tensors, &signature) ||
                             converted_decode(tensors, &mixer->job->model->schema, &mixer->pool);
    sender_of(mixer, message)->received += mixer->pool.examples.count - before;
    team_tell(mixer->team, message->from, KIND_CREDIT, NULL, 0);
    mixer->heard_at = clock_seconds();
}

Features *mixer_take(Mixer *mixer, bool may_wait, bool is_last)
{
    Team *team = mixer->team;
    Examples *pool = &mixer->pool.examples;
    size_t wanted = mixer->job->config->train.batch_size / team->launch.trainers;
    double deadline = may_wait ? clock_seconds() + PATIENCE : 0;
    for (Message message;
         pool->count < wanted &&
         mesh_take(team->mesh, ANYONE, KIND_BIT(KIND_EXAMPLES) | KIND_BIT(KIND_MARK), deadline,
                   &message);
         mesh_finish(team->mesh, &message)) {
        deadline = 0;
        if (message.kind == KIND_EXAMPLES)
            receive_examples(mixer, &message);
        else
            mixer->marks++, message.is_malformed |=
                            wire_get_count(&message) != sender_of(mixer, &message)->received;
    }
    if (!pool->count ||
        (pool->count < wanted && !is_last && clock_seconds() - mixer->heard_at < LONGEST_LULL))
        return NULL;
    Features *features = &mixer->features[mixer->turn++ % COUNT_OF(mixer->features)];
    features_prepare(&mixer->job->model->featurer, pool, features);
    pool->count = 0;
    return features;
}

void mixer_mark(Mixer *mixer)
{
    for (uint32_t i = 0; i < mixer->team->launch.trainers; i++)
        team_tell(mixer->team, mixer->team->leader + i, KIND_MARK, &mixer->partners[i].dealt,
                  sizeof(uint64_t));
}

bool mixer_is_drained(Mixer *mixer)
{
    if (mixer->pool.examples.count || mixer->marks < mixer->team->launch.trainers)
        return false;
    mixer->marks -= mixer->team->launch.trainers;
    return true;
}
