#include "trainer/telemetry/class_report.h"

#include "trainer/telemetry/html.h"

#include <stdlib.h>

static void write_class(Bytes *page, const json_t *classes, size_t index)
{
    char *name = json_copy_text(json_array_get(classes, index));
    bytes_print(page, "<th>");
    html_text(page, name);
    free(name);
}

/* A cell is shaded by its share of its row, so that the errors of a rare class show too. */
static void write_row(Bytes *page, const json_t *row, size_t actual)
{
    double total = 0;
    for (size_t i = 0; i < json_array_size(row); i++)
        total += json_number_value(json_array_get(row, i));
    for (size_t i = 0; i < json_array_size(row); i++) {
        double count = json_number_value(json_array_get(row, i));
        if (count > 0)
            bytes_print(page, "<td style='background:rgb(%s/%.2f)'>",
                        i == actual ? "42 157 106" : "209 73 91", 0.6 * count / total);
        else
            bytes_print(page, "<td>");
        html_number(page, count);
    }
}

void class_report_write_confusion(Bytes *page, const json_t *results, const char *data)
{
    const json_t *confusion = json_object_get(results, "confusion");
    const json_t *classes = json_object_get(confusion, "classes");
    if (!classes)
        return;
    bytes_print(page,
                "<section><h2>Confusion matrix on %s</h2><p>Each row is an actual class, and each "
                "column a predicted one.<table><thead><tr><th>",
                data);
    for (size_t i = 0; i < json_array_size(classes); i++)
        write_class(page, classes, i);
    bytes_print(page, "<tbody>");
    for (size_t i = 0; i < json_array_size(classes); i++) {
        bytes_print(page, "\n<tr>");
        write_class(page, classes, i);
        write_row(page, json_array_get(json_object_get(confusion, "counts"), i), i);
    }
    bytes_print(page, "</table></section>\n");
}
