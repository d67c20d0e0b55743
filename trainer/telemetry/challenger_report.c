#include "trainer/telemetry/challenger_report.h"

#include "trainer/telemetry/challenger_metrics.h"
#include "trainer/telemetry/html.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static void write_difference(Bytes *page, Difference difference)
{
    bytes_print(page, "<td>");
    html_number(page, difference.mean);
    bytes_print(page, "<td>");
    html_number(page, difference.low);
    if (!isnan(difference.low)) {
        bytes_print(page, " to ");
        html_number(page, difference.high);
    }
    bytes_print(page, "<td>%s", VERDICT_NAMES[difference.verdict]);
}

/* `label` is NULL for a model with one output. */
static void write_row(Bytes *page, const Challenger *challenger, size_t output, const char *label)
{
    Difference whole = comparison_measure(&challenger->comparisons[output].whole);
    bytes_print(page, "\n<tr><th>%s%s", challenger->name, label ? ": " : "");
    html_text(page, label ? label : "");
    const double cells[] = {whole.examples, whole.champion + whole.mean, whole.champion};
    for (size_t i = 0; i < sizeof cells / sizeof *cells; i++) {
        bytes_print(page, "<td>");
        html_number(page, cells[i]);
    }
    write_difference(page, whole);
    write_difference(page, comparison_measure(&challenger->comparisons[output].recent));
}

static void write_rows(Bytes *page, const Challenger *challenger)
{
    if (challenger->is_stopped) {
        bytes_print(page, "\n<tr><th>%s<td colspan=9>diverged by step %" PRIu64 ", and is stopped",
                    challenger->name, challenger->diverged_at);
        return;
    }
    const Model *model = challenger->learner.model;
    if (model->outputs == 1) {
        write_row(page, challenger, 0, NULL);
        return;
    }
    const Schema *schema = &model->schema;
    for (const Field *field = schema->fields; field < schema->fields + schema->count; field++)
        if (field->roles & ROLE_LABEL)
            write_row(page, challenger, field->label, field->name);
}

static void write_chart(Bytes *page, const Challenger *challenger)
{
    const LossBlocks *blocks = &challenger->comparisons->whole;
    Curve difference = {0}, zero = {0};
    for (const LossBlock *at = blocks->items; at < blocks->items + (size_t)blocks->count; at++) {
        curve_add(&difference, (Point){at->last_step, at->difference / at->weight, at->weight});
        curve_add(&zero, (Point){at->last_step, 0, 1});
    }
    char *title = string_format("Difference in loss: %s", challenger->name);
    html_chart(page, (Chart){title, "step", false, {{NULL, &difference}, {"champion", &zero}}});
    free(title);
}

/* A challenger's name has only letters, digits, _ and -, so it needs no escapes. */
void challenger_report_write(Bytes *page, const Challengers *challengers)
{
    if (!challengers)
        return;
    bytes_print(page,
                "<section><h2>Challengers</h2><p>The champion is <b>%s</b>. A difference is a "
                "challenger's progressive loss minus the champion's on the same examples, so below "
                "zero is better.<table><thead><tr><th><th>examples<th>loss<th>champion's loss"
                "<th>difference<th>95%% interval<th>verdict<th>recent difference<th>95%% interval"
                "<th>verdict<tbody>",
                challengers->champion_name);
    for (size_t i = 0; i < challengers->count; i++)
        write_rows(page, challengers->items[i]);
    bytes_print(page, "</table></section>\n<div class=charts>");
    for (size_t i = 0; i < challengers->count; i++)
        if (challengers_running(challengers, i))
            write_chart(page, challengers->items[i]);
    bytes_print(page, "</div>\n");
}
