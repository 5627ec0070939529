/* Runs a plan: a model as a list of vector steps over one work array, which starts with x.
   C99 that also builds as C++. It allocates nothing, takes no lock and makes no system call. */
#ifndef EVOKM_PLAN_H
#define EVOKM_PLAN_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "evokm-chain.h"

enum { EVOKM_FORMAT = 1, EVOKM_LANES = 8 };

/* New kinds of step go at the end, where the evokm_open of an earlier release refuses them. */
enum {
    EVOKM_GATHER,   /* out[i] = work[data[i]] * data[n + i] + data[2 n + i] */
    EVOKM_MATRIX,   /* out = offsets + a M, for a of length `rows`; M is upper triangular if b */
    EVOKM_WEIGH,    /* out[0] = a . data + data[rows], for a of length `rows` */
    EVOKM_DOT,      /* out[0] = a . b, for both of length `rows` */
    EVOKM_CHAIN,    /* the regressor of `rows` joints at the state a; b is the sensor */
    EVOKM_ADD,      /* the next nine work on each of n elements of a, or of a and b */
    EVOKM_MULTIPLY,
    EVOKM_DIVIDE,
    EVOKM_ATAN2,
    EVOKM_EXP,
    EVOKM_TANH,
    EVOKM_SIN,
    EVOKM_POSITIVE,
    EVOKM_ABSOLUTE,
    EVOKM_ONSETS,   /* out (4, rows) = tanh(64 a), tanh(16 a), tanh(4 a) and tanh(a) */
    EVOKM_TORQUES,  /* out (n / rows, rows): of `rows` joints at the state a, for sets of numbers */
    /* The last step, which has no out and is only read, by evokm-observer.h. a has each output's
       variance, each one's sticking friction, and the positions of the first chain's `rows` joints.
       The data is each joint's velocity input, its acceleration input, and the factor from the rate
       of the one to the other; each output's N m; the linkage (outputs, rows); and that chain. */
    EVOKM_OBSERVER,
    EVOKM_SQRT,     /* of each of n elements of a */
    EVOKM_FRAMES    /* out (rows, 4, 3): the axes and a point of each joint, at the angles a */
};

/* out, a and b are places in the work array, and data is one in the plan's numbers. */
typedef struct { int32_t op, out, n, a, b, rows, data; } evokm_step;

typedef struct {
    double period, start;    /* of an angle, whose scores are its sine and its cosine; a period
                                of -1 marks a part of an orientation */
    double threshold;        /* between two classes */
    double low, high;        /* it is clamped to these */
    double fallback;         /* and if it `fades`, it goes to this where x is novel */
    int32_t score;           /* the first of its scores */
    int32_t classes, values; /* how many it has, and where in the data their values are */
    int32_t fades;
} evokm_output;

typedef struct {
    int32_t format, inputs, outputs;
    int32_t work, numbers;             /* the lengths of the work array and of the data */
    int32_t quick, steps;              /* the steps that give the scores, and all of them */
    int32_t columns, scores, variances; /* the count of scores, their place, and their variances' */
    int32_t checks, degrees;           /* likewise the degrees of novelty: above 1 is novel */
    /* The rest is 0 unless the model is a body. A kinematic chain has only `ranges`. */
    int32_t ranges;                    /* so many degrees follow the scores: the inputs' own */
    int32_t joints, terms, extra;      /* the place of its terms, which the last steps are for */
} evokm_layout;

typedef struct {
    evokm_layout layout;
    const double *data;
    const evokm_output *output;
    const evokm_step *step;
} evokm_plan;

/* Loops over the lanes have a fixed length, so that compilers vectorise them even at -O2. */
#if defined(__clang__) || (defined(__GNUC__) && __GNUC__ >= 8)
#define EVOKM_EACH_LANE _Pragma("GCC unroll 8") for (int l = 0; l < EVOKM_LANES; l++)
#define EVOKM_KEEP_ORDER __asm__("") /* or GCC vectorises across the rows too, with shuffles */
#else
#define EVOKM_EACH_LANE for (int l = 0; l < EVOKM_LANES; l++)
#define EVOKM_KEEP_ORDER
#endif

/* A matrix is stored as panels of eight columns: their offsets, then the rows that are not zero. */
static inline int32_t evokm_panel_rows(const evokm_step *s, int32_t column) {
    return s->b && column + EVOKM_LANES < s->rows ? column + EVOKM_LANES : s->rows;
}

static inline void evokm_matrix(const evokm_step *s, const double *m, double offsets,
                                double *work) {
    const double *a = work + s->a;
    for (int32_t column = 0; column < s->n; column += EVOKM_LANES) {
        const int32_t rows = evokm_panel_rows(s, column);
        double even[EVOKM_LANES], odd[EVOKM_LANES] = {0}, *out = work + s->out + column;
        int32_t r = 0;
        EVOKM_EACH_LANE even[l] = offsets * m[l];
        for (m += EVOKM_LANES; r + 1 < rows; r += 2, m += 2 * EVOKM_LANES) {
            EVOKM_EACH_LANE even[l] += a[r] * m[l];
            EVOKM_EACH_LANE odd[l] += a[r + 1] * m[EVOKM_LANES + l];
            EVOKM_KEEP_ORDER;
        }
        if (r < rows) {
            EVOKM_EACH_LANE even[l] += a[r] * m[l];
            m += EVOKM_LANES;
        }
        EVOKM_EACH_LANE out[l] = even[l] + odd[l];
    }
}

static inline double evokm_dot(const double *a, const double *b, int32_t n) {
    double lanes[EVOKM_LANES] = {0}, sum = 0;
    for (; n >= EVOKM_LANES; n -= EVOKM_LANES, a += EVOKM_LANES, b += EVOKM_LANES) {
        EVOKM_EACH_LANE lanes[l] += a[l] * b[l];
    }
    for (int32_t i = 0; i < n; i++) sum += a[i] * b[i];
    EVOKM_EACH_LANE sum += lanes[l];
    return sum;
}

/* Exact to 1e-16 of 1, and several times as fast as libm's. */
static inline double evokm_tanh(double x) {
    return x > 20 ? 1 : x < -20 ? -1 : 1 - 2 / (exp(2 * x) + 1);
}

/* tanh(4 x) from t = tanh(x), by the double-angle formula twice over. */
static inline double evokm_fourfold(double t) {
    const double square = t * t;
    return 4 * t * (1 + square) / (1 + square * (6 + square));
}

static inline void evokm_onsets(const double *a, int32_t rows, double *out) {
    for (int32_t i = 0; i < rows; i++) out[3 * rows + i] = evokm_tanh(a[i]);
    for (int32_t i = 3 * rows - 1; i >= 0; i--) out[i] = evokm_fourfold(out[rows + i]);
}

/* The three kinds of step that follow a chain. Their data is the body, and then any numbers. */
static inline void evokm_along_chain(const evokm_step *s, const double *body, const double *state,
                                     double *out) {
    const double *numbers = body + 3 * (s->op != EVOKM_FRAMES) + EVOKM_JOINT_SIZE * s->rows;
    if (s->op == EVOKM_FRAMES) evokm_frames(body, s->rows, state, out);
    else if (s->op == EVOKM_CHAIN) evokm_chain(body, s->rows, s->b, state, out);
    else evokm_torques(body, s->rows, s->n / s->rows, numbers, state, out);
}

#define EVOKM_EACH(target, value) for (int32_t i = 0; i < n; i++) target[i] = (value); break

static inline void evokm_run(const evokm_plan *plan, const double *x, int32_t steps, double *work) {
    for (int32_t i = 0; i < plan->layout.inputs; i++) work[i] = x[i];
    for (const evokm_step *s = plan->step; s < plan->step + steps; s++) {
        const double *data = plan->data + s->data, *a = work + s->a;
        const int32_t n = s->n, b = s->b;
        double *out = work + s->out;
        switch (s->op) {
        case EVOKM_GATHER: EVOKM_EACH(out, work[(int32_t)data[i]] * data[n + i] + data[2 * n + i]);
        case EVOKM_MATRIX: evokm_matrix(s, data, 1, work); break;
        case EVOKM_WEIGH: *out = evokm_dot(a, data, s->rows) + data[s->rows]; break;
        case EVOKM_DOT: *out = evokm_dot(a, work + b, s->rows); break;
        case EVOKM_SQRT: EVOKM_EACH(out, sqrt(a[i]));
        case EVOKM_FRAMES:
        case EVOKM_CHAIN:
        case EVOKM_TORQUES: evokm_along_chain(s, data, a, out); break;
        case EVOKM_ONSETS: evokm_onsets(a, s->rows, out); break;
        case EVOKM_ABSOLUTE: EVOKM_EACH(out, fabs(a[i]));
        case EVOKM_ADD: EVOKM_EACH(out, a[i] + work[b + i]);
        case EVOKM_MULTIPLY: EVOKM_EACH(out, a[i] * work[b + i]);
        case EVOKM_DIVIDE: EVOKM_EACH(out, a[i] / work[b + i]);
        case EVOKM_ATAN2: EVOKM_EACH(out, atan2(a[i], work[b + i]));
        case EVOKM_EXP: EVOKM_EACH(out, exp(a[i]));
        case EVOKM_TANH: EVOKM_EACH(out, evokm_tanh(a[i]));
        case EVOKM_SIN: EVOKM_EACH(out, sin(a[i]));
        default: EVOKM_EACH(out, a[i] < 0 ? 0 : a[i]);
        }
    }
}

/* An output's value, and its slopes by the one or two scores that decide it. */
typedef struct { double value, slope[2]; int32_t score[2]; } evokm_reading;

static inline double evokm_wrap(double angle, double start, double period) {
    return angle - period * floor((angle - start) / period);
}

static inline evokm_reading evokm_read(const evokm_plan *plan, const evokm_output *o,
                                       const double *work) {
    const double *score = work + plan->layout.scores + o->score;
    evokm_reading r = {score[0], {1, 0}, {o->score, o->score}};
    if (o->period > 0) {
        const double turn = o->period / 6.283185307179586;
        const double radius = fmax(score[0] * score[0] + score[1] * score[1], 1e-12);
        r.value = evokm_wrap(atan2(score[0], score[1]) * turn, o->start, o->period);
        r.slope[0] = turn * score[1] / radius;
        r.slope[1] = -turn * score[0] / radius;
        r.score[1]++;
    } else if (o->classes > 2) {
        int32_t winner = 0;
        for (int32_t c = 1; c < o->classes; c++) winner = score[c] > score[winner] ? c : winner;
        r.value = plan->data[o->values + winner];
        r.score[0] += winner;
    } else if (o->classes) {
        r.value = plan->data[o->values + (score[0] > o->threshold ? o->classes - 1 : 0)];
    }
    return r;
}

/* A share of the way from a to b: the short way for an angle. A class changes at half, and so does
   an orientation, whose notation may jump between the two. */
static inline double evokm_between(const evokm_output *o, double a, double b, double share) {
    if (o->classes || o->period < 0) return share < 0.5 ? a : b;
    if (!(o->period > 0)) return a + share * (b - a);
    const double turn = evokm_wrap(b - a, -o->period / 2, o->period);
    return evokm_wrap(a + share * turn, o->start, o->period);
}

static inline double evokm_clamp(double value, double low, double high) {
    return value < low ? low : value > high ? high : value;
}

/* By their bits, since -ffast-math removes isfinite and every comparison that would find a NaN.
   The mask is volatile, so that no compiler can recognise the test. */
static inline int evokm_finite(const double *values, int32_t n) {
    const volatile uint64_t hidden = UINT64_C(0x7ff) << 52;
    const uint64_t exponent = hidden;
    for (int32_t i = 0; i < n; i++) {
        uint64_t bits;
        memcpy(&bits, values + i, sizeof bits);
        if ((bits & exponent) == exponent) return 0;
    }
    return 1;
}

static inline double evokm_largest(const double *degrees, int32_t n) {
    double most = 0;
    for (int32_t i = 0; i < n; i++) most = fabs(degrees[i]) > most ? fabs(degrees[i]) : most;
    return most;
}

/* A body's terms are mass (outputs, joints), and then coriolis, gravity, friction and rest. */
static inline int32_t evokm_terms_size(const evokm_plan *plan) {
    return plan->layout.joints ? plan->layout.outputs * (plan->layout.joints + 4) : 0;
}

/* As evokm_predict. terms may be NULL; their rest is yet to have the answer added to it. */
static inline int evokm_answer(const evokm_plan *plan, const double *x, double *y, double *std,
                               double *terms, double *work) {
    const evokm_layout *at = &plan->layout;
    const double *scores = work + at->scores, *variance = work + at->variances;
    const int32_t size = terms ? evokm_terms_size(plan) : 0;
    const int quick = at->ranges && !std && !terms;
    if (!evokm_finite(x, at->inputs)) return -1;
    evokm_run(plan, x, quick ? at->quick : terms ? at->steps : at->steps - at->extra, work);
    if (!evokm_finite(scores, at->columns) || (!quick && !evokm_finite(variance, at->columns)) ||
        !evokm_finite(work + at->terms, size))
        return -1;
    for (int32_t i = 0; i < size; i++) terms[i] = work[at->terms + i];
    const double novelty = quick ? evokm_largest(scores + at->columns, at->ranges)
                                 : evokm_largest(work + at->degrees, at->checks);
    for (int32_t i = 0; i < at->outputs; i++) {
        const evokm_output *o = plan->output + i;
        evokm_reading r = evokm_read(plan, o, work);
        if (o->fades && novelty > 1)
            r.value = evokm_between(o, r.value, o->fallback, evokm_clamp(novelty - 1, 0, 1));
        y[i] = evokm_clamp(r.value, o->low, o->high);
        if (std)
            std[i] = sqrt(variance[r.score[0]] * r.slope[0] * r.slope[0] +
                          variance[r.score[1]] * r.slope[1] * r.slope[1]);
    }
    return novelty > 1;
}

/* Returns 0, or 1 if x is novel. If x is not finite, or so far out that the kernel overflows, it
   returns -1 and leaves y and std alone. work holds layout.work numbers. std may be NULL: a body
   with no fallback then skips its leverage, and x is novel only if it is outside the ranges. */
static inline int evokm_predict(const evokm_plan *plan, const double *x, double *y, double *std,
                                double *work) {
    return evokm_answer(plan, x, y, std, NULL, work);
}

/* The answer a share of the way from one plan's to another's, for the same channels. from, std and
   terms may be NULL. The terms are of this very y, and need `to` to be a body's. work holds the
   longer of the work arrays, two more numbers for each output, and any terms once more. */
static inline int evokm_blend(const evokm_plan *from, const evokm_plan *to, double share,
                              const double *x, double *y, double *std, double *terms,
                              double *work) {
    const int32_t n = to->layout.outputs, size = terms ? evokm_terms_size(to) : 0;
    const int alike = size && from && from->layout.joints == to->layout.joints;
    double *old_y = work, *old_std = std ? work + n : NULL, *old_terms = alike ? work + 2 * n : NULL;
    double *rest = work + 2 * n + size;
    const int before =
        from && share < 1 ? evokm_answer(from, x, old_y, old_std, old_terms, rest) : -1;
    const int after = evokm_answer(to, x, y, std, terms, rest);
    if (after < 0) return after;
    for (int32_t i = 0; before >= 0 && i < n; i++) {
        const evokm_output *o = to->output + i;
        y[i] = evokm_clamp(evokm_between(o, old_y[i], y[i], share), o->low, o->high);
        if (std) std[i] = old_std[i] + share * (std[i] - old_std[i]);
    }
    for (int32_t i = 0; before >= 0 && alike && i < size; i++)
        terms[i] = old_terms[i] + share * (terms[i] - old_terms[i]);
    for (int32_t i = 0; size && i < n; i++) terms[size - n + i] += y[i];
    return before > 0 || after;
}

/* The slopes of evokm_along_chain along one direction of its state, by central differences. */
static inline void evokm_chain_slopes(const evokm_step *s, const double *body, const double *state,
                                      const double *direction, double *out) {
    double shifted[3 * EVOKM_JOINTS], below[10 * EVOKM_JOINTS * EVOKM_JOINTS];
    const int32_t size = (s->op == EVOKM_FRAMES ? 1 : 3) * s->rows;
    const double step = 1e-5 / (sqrt(evokm_dot(direction, direction, size)) + 1e-100);
    for (int side = 0; side < 2; side++) {
        for (int32_t i = 0; i < size; i++)
            shifted[i] = state[i] + (side ? step : -step) * direction[i];
        evokm_along_chain(s, body, shifted, side ? out : below);
    }
    for (int32_t i = 0; i < s->n; i++) out[i] = (out[i] - below[i]) / (2 * step);
}

/* Carries the slopes of x through the steps that give the scores: forward differentiation. */
static inline void evokm_run_slopes(const evokm_plan *plan, const double *work, double *slopes) {
    for (const evokm_step *s = plan->step; s < plan->step + plan->layout.quick; s++) {
        const double *data = plan->data + s->data, *a = work + s->a, *da = slopes + s->a;
        const int32_t n = s->n, other = s->op == EVOKM_CHAIN ? 0 : s->b;
        const double *b = work + other, *db = slopes + other, *value = work + s->out;
        double *out = slopes + s->out;
        switch (s->op) {
        case EVOKM_GATHER: EVOKM_EACH(out, slopes[(int32_t)data[i]] * data[n + i]);
        case EVOKM_MATRIX: evokm_matrix(s, data, 0, slopes); break;
        case EVOKM_WEIGH: *out = evokm_dot(da, data, s->rows); break;
        case EVOKM_DOT: *out = evokm_dot(da, b, s->rows) + evokm_dot(a, db, s->rows); break;
        case EVOKM_SQRT: EVOKM_EACH(out, da[i] / (2 * value[i]));
        case EVOKM_FRAMES:
        case EVOKM_CHAIN:
        case EVOKM_TORQUES: evokm_chain_slopes(s, data, a, da, out); break;
        case EVOKM_ONSETS:
            EVOKM_EACH(out, (1 - value[i] * value[i]) * (64 >> 2 * (i / s->rows)) * da[i % s->rows]);
        case EVOKM_ABSOLUTE: EVOKM_EACH(out, a[i] < 0 ? -da[i] : a[i] > 0 ? da[i] : 0);
        case EVOKM_ADD: EVOKM_EACH(out, da[i] + db[i]);
        case EVOKM_MULTIPLY: EVOKM_EACH(out, da[i] * b[i] + a[i] * db[i]);
        case EVOKM_DIVIDE: EVOKM_EACH(out, (da[i] - value[i] * db[i]) / b[i]);
        case EVOKM_ATAN2:
            EVOKM_EACH(out, (b[i] * da[i] - a[i] * db[i]) / (a[i] * a[i] + b[i] * b[i]));
        case EVOKM_EXP: EVOKM_EACH(out, value[i] * da[i]);
        case EVOKM_TANH: EVOKM_EACH(out, (1 - value[i] * value[i]) * da[i]);
        case EVOKM_SIN: EVOKM_EACH(out, cos(a[i]) * da[i]);
        default: EVOKM_EACH(out, a[i] < 0 ? 0 : da[i]);
        }
    }
}

/* The model's Jacobian (outputs, inputs), before any clamp or fallback. Returns 0, or -1 if it or
   x is not finite. work holds twice layout.work numbers. */
static inline int evokm_jacobian(const evokm_plan *plan, const double *x, double *jacobian,
                                 double *work) {
    const evokm_layout *at = &plan->layout;
    double *slopes = work + at->work;
    if (!evokm_finite(x, at->inputs)) return -1;
    evokm_run(plan, x, at->quick, work);
    for (int32_t j = 0; j < at->inputs; j++) {
        for (int32_t i = 0; i < at->inputs; i++) slopes[i] = i == j;
        evokm_run_slopes(plan, work, slopes);
        for (int32_t i = 0; i < at->outputs; i++) {
            const evokm_reading r = evokm_read(plan, plan->output + i, work);
            jacobian[i * at->inputs + j] = r.slope[0] * slopes[at->scores + r.score[0]] +
                                           r.slope[1] * slopes[at->scores + r.score[1]];
        }
    }
    return evokm_finite(jacobian, at->outputs * at->inputs) ? 0 : -1;
}

#endif
