#include "trainer/checkpoint/metric_tensors.h"

#include <stdio.h>

enum { TENSORS_PER_OUTPUT = 2, SUMS = 5 };

size_t metric_tensors_list(const MetricAccumulator *totals, size_t outputs, ManifestEntry *entries)
{
    ManifestEntry *next = entries;
    for (size_t i = 0; i < outputs; i++, next += TENSORS_PER_OUTPUT) {
        MetricAccumulator *accumulator = (MetricAccumulator *)&totals[i];
        next[0] = (ManifestEntry){"", ELEMENT_F64, FLAT, true, accumulator, .rows = SUMS};
        next[1] = (ManifestEntry){"", ELEMENT_I64, METRIC_BINS, true, accumulator->bins, .rows = 2};
        for (size_t j = 0; j < TENSORS_PER_OUTPUT; j++)
            snprintf(next[j].name, sizeof next->name, "tally%.0u.%s", (uint8_t)i,
                     j ? "bins" : "sums");
    }
    return (size_t)(next - entries);
}

bool metric_tensors_read(const TensorFile *file, const ManifestEntry *entries, size_t count,
                         Error *error)
{
    for (const ManifestEntry *entry = entries; entry < entries + count; entry++) {
        Array array;
        if (!tensors_find(file, entry->name, entry->element, entry->rows, entry->columns, &array,
                          error) ||
            !tensors_read(file, array, 0, array.rows, entry->memory, error))
            return false;
    }
    return true;
}
