/* Opens a plan's bytes, and checks that running it can touch no memory but its own. */
#ifndef EVOKM_OPEN_H
#define EVOKM_OPEN_H

#include <string.h>

#include "evokm-plan.h"

enum { EVOKM_CHANNELS = 1024, EVOKM_LONGEST = 1 << 28 };

static inline int evokm_within(int64_t first, int64_t count, int64_t length) {
    return first >= 0 && count >= 0 && first + count <= length;
}

/* Whether these numbers in the data are places in an array of that length. */
static inline int evokm_places(const evokm_plan *plan, int64_t first, int64_t count,
                               int64_t length) {
    if (!evokm_within(first, count, plan->layout.numbers)) return 0;
    for (const double *place = plan->data + first; place < plan->data + first + count; place++)
        if (!evokm_finite(place, 1) || *place < 0 || *place >= (double)length) return 0;
    return 1;
}

static inline int evokm_sound_step(const evokm_plan *plan, const evokm_step *s) {
    const int64_t work = plan->layout.work, numbers = plan->layout.numbers, n = s->n;
    const int64_t outputs = plan->layout.outputs, joints = plan->layout.joints;
    int64_t written = n, read = n, data = 0;
    if (!evokm_within(s->out, n, work) || !evokm_within(s->data, 0, numbers)) return 0;
    if (s->op != EVOKM_CHAIN && !evokm_within(s->b, 0, work)) return 0;
    switch (s->op) {
    case EVOKM_GATHER:
        if (!evokm_places(plan, s->data, n, work)) return 0;
        read = 0;
        data = 3 * n;
        break;
    case EVOKM_MATRIX:
        read = s->rows;
        for (written = 0; written < n; written += EVOKM_LANES)
            data += EVOKM_LANES * (1 + (int64_t)evokm_panel_rows(s, (int32_t)written));
        break;
    case EVOKM_WEIGH:
        written = 1;
        read = s->rows;
        data = read + 1;
        break;
    case EVOKM_DOT:
        written = 1;
        read = s->rows;
        if (!evokm_within(s->b, read, work)) return 0;
        break;
    case EVOKM_CHAIN:
        if (s->rows < 1 || s->rows > EVOKM_JOINTS || s->b < -1 || s->b >= s->rows) return 0;
        if (n != evokm_chain_size(s->rows, s->b)) return 0;
        read = 3 * s->rows;
        data = 3 + EVOKM_JOINT_SIZE * s->rows;
        break;
    case EVOKM_TORQUES:
        if (s->rows < 1 || s->rows > EVOKM_JOINTS || n % s->rows || n / s->rows > EVOKM_JOINTS)
            return 0;
        read = 3 * s->rows;
        data = 3 + EVOKM_JOINT_SIZE * s->rows + 10 * n;
        break;
    case EVOKM_FRAMES:
        if (s->rows < 1 || s->rows > EVOKM_JOINTS || n != 12 * s->rows) return 0;
        read = s->rows;
        data = EVOKM_JOINT_SIZE * s->rows;
        break;
    case EVOKM_SQRT: break;
    case EVOKM_ONSETS:
        read = s->rows;
        if (n != 4 * read) return 0;
        break;
    case EVOKM_OBSERVER:
        if (n || s->rows < 1 || s->rows > EVOKM_JOINTS || outputs > EVOKM_JOINTS) return 0;
        if (!evokm_places(plan, s->data, 2 * joints, plan->layout.inputs)) return 0;
        read = 2 * outputs + s->rows;
        data = 3 * joints + outputs + 3 + (outputs + EVOKM_JOINT_SIZE) * s->rows;
        break;
    default:
        if (s->op < 0 || s->op > EVOKM_ABSOLUTE || !evokm_within(s->b, n, work)) return 0;
    }
    return evokm_within(s->out, written, work) && evokm_within(s->a, read, work) &&
           evokm_within(s->data, data, numbers);
}

/* The bytes are a layout, the data, the outputs and the steps. They must be aligned for doubles,
   and outlive the plan. Returns 0, or -1 if they are no plan of this format. */
static inline int evokm_open(evokm_plan *plan, const void *bytes, size_t size) {
    const evokm_layout *at = &plan->layout;
    if (size < sizeof *at) return -1;
    memcpy(&plan->layout, bytes, sizeof *at);
    if (at->format != EVOKM_FORMAT || at->inputs < 1 || at->outputs < 1 ||
        at->inputs > EVOKM_CHANNELS || at->outputs > EVOKM_CHANNELS ||
        !evokm_within(0, at->numbers, EVOKM_LONGEST) || !evokm_within(0, at->work, EVOKM_LONGEST) ||
        !evokm_within(0, at->quick, at->steps) || !evokm_within(0, at->inputs, at->work) ||
        !evokm_within(at->scores, at->columns, at->work) ||
        !evokm_within(at->variances, at->columns, at->work) ||
        !evokm_within(at->degrees, at->checks, at->work) ||
        !evokm_within((int64_t)at->scores + at->columns, at->ranges, at->work) ||
        !evokm_within(at->quick, at->extra, at->steps) ||
        !evokm_within(0, at->joints, EVOKM_JOINTS) ||
        !evokm_within(at->terms, evokm_terms_size(plan), at->work) ||
        size != sizeof *at + (uint64_t)at->numbers * sizeof(double) +
                    (uint64_t)at->outputs * sizeof(evokm_output) +
                    (uint64_t)at->steps * sizeof(evokm_step))
        return -1;
    plan->data = (const double *)bytes + sizeof *at / sizeof(double);
    plan->output = (const evokm_output *)(const void *)(plan->data + at->numbers);
    plan->step = (const evokm_step *)(const void *)(plan->output + at->outputs);
    for (const evokm_output *o = plan->output; o < plan->output + at->outputs; o++) {
        const int32_t width = o->period > 0 ? 2 : o->classes > 2 ? o->classes : 1;
        const double own[] = {o->period, o->start, o->threshold, o->low, o->high, o->fallback};
        if (!evokm_finite(own, 6) || !evokm_within(o->score, width, at->columns) ||
            !evokm_within(o->values, o->classes, at->numbers))
            return -1;
    }
    for (int32_t i = 0; i < at->steps; i++)
        if (!evokm_sound_step(plan, plan->step + i)) return -1;
    return 0;
}

#endif
