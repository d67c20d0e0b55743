#include "pipeline/loader/codec.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"

void items_add(Items *items, Item item)
{
    ARRAY_RESERVE(items->items, items->capacity, items->count + 1);
    items->items[items->count++] = item;
}

/* Saved positions depend on this order. */
void items_shuffle(Items *items, uint64_t seed)
{
    for (uint32_t i = 0; i < items->count; i++) {
        Item *other = &items->items[random_below(random_at(seed, i), i + 1)],
             item = items->items[i];
        items->items[i] = *other;
        *other = item;
    }
}
