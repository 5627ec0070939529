/* Finds contacts from a body's generalised momentum p = M dq (De Luca and Mattone, 2005):
       r' = K (p' - M' dq + h - y - r),
   where y is the measured torques, and h the model's without M ddq. So r follows the external
   torques with the lag 1 / K. Over one tick, the trapezoid rule turns p' - M' dq into the mean M
   times the change of dq. No momentum is kept, so a model with another M causes no jump.

   It allocates nothing, takes no lock and makes no system call. It is no safety function. */
#ifndef EVOKM_OBSERVER_H
#define EVOKM_OBSERVER_H

#include "evokm-plan.h"

#define EVOKM_GAIN 100.0
#define EVOKM_FALSE_ALARM (7 * 86400.0)
#define EVOKM_SETTLING 0.1 /* seconds before it flags; a longer gap between ticks starts it anew */
#define EVOKM_MEMORY 1.0   /* seconds over which it measures the velocities' noise */
#define EVOKM_WINDOW 10    /* the fewest ticks in a window that checks that noise */

/* Of one joint, in the units of its velocity. */
typedef struct {
    int32_t input;
    double velocity;
    double acceleration, slower; /* its rate after the observer's filter, and after that twice */
    double noise;                /* the variance of the first about the second */
    double peak;                 /* the largest square of that difference in this window */
    int confirmed;               /* a whole window has borne the noise out */
    double mass[EVOKM_JOINTS];   /* its column of M */
} evokm_tracked;

/* It starts as zeros. Only one thread may use it. */
typedef struct {
    double gain;        /* K, per second. 0 stands for EVOKM_GAIN. */
    double false_alarm; /* seconds of free motion for one false flag. 0 stands for a week. */

    int ready, contact; /* there is no contact until it is ready */
    double torque[EVOKM_JOINTS], threshold[EVOKM_JOINTS]; /* for each output, in its unit */
    double force[3];                                      /* on the tool, in the base's frame */

    struct {
        int32_t joints; /* 0 before the first tick */
        double t, age;
        double window;                                    /* how much of this one has passed */
        double excess[EVOKM_JOINTS];                      /* h - y at the last tick */
        double std[EVOKM_JOINTS], sticking[EVOKM_JOINTS]; /* the model's, filtered as r is */
        evokm_tracked joint[EVOKM_JOINTS];
    } past;
} evokm_observer;

/* Solves a symmetric, positive definite system whose last column is its right side, in place. */
static inline void evokm_solve(double a[6][7]) {
    for (int k = 0; k < 6; k++) {
        for (int c = 6; c >= k; c--) a[k][c] /= a[k][k];
        for (int r = 0; r < 6; r++)
            for (int c = 6; r != k && c >= k; c--) a[r][c] -= a[r][k] * a[k][c];
    }
}

/* The force of the wrench on the last link that explains the torques, by damped least squares.
   The geometry errs more than the sensors, so all joints count alike, and a lever of less than
   `doubt` metres says little. Where the joints cannot tell, the force acts near the last joint. */
static inline void evokm_tool_force(evokm_observer *o, int outputs, int links, const double *q,
                                    const double *newtons) {
    const double *linkage = newtons + outputs, *body = linkage + outputs * links;
    const double lever = 0.1, doubt = 0.01;
    evokm_vector base[3] = {{1, 0, 0}, {0, 1, 0}, {0, 0, 1}};
    evokm_motion screw[EVOKM_JOINTS]; /* these and the base's axes end in the last link's frame */
    double normal[6][7] = {{0}};
    for (int k = 0; k < links; k++) {
        const evokm_joint joint = evokm_joint_at(body, k, q[k]);
        const double slides = joint.slides;
        const evokm_motion own = {{0, 0, 1 - slides}, {0, 0, slides}};
        for (int c = 0; c < 3; c++) base[c] = evokm_turned(joint.turn, base[c]);
        for (int j = 0; j < k; j++) screw[j] = evokm_carried(&joint, screw[j]);
        screw[k] = own;
    }
    for (int i = 0; i < outputs; i++) {
        double row[7] = {0, 0, 0, 0, 0, 0, newtons[i] * o->torque[i]};
        for (int k = 0; k < links; k++) {
            const evokm_vector v = screw[k].linear, w = screw[k].angular;
            const double own[6] = {v.x, v.y, v.z, lever * w.x, lever * w.y, lever * w.z};
            for (int c = 0; c < 6; c++) row[c] += linkage[i * links + k] * own[c];
        }
        for (int r = 0; r < 6; r++)
            for (int c = 0; c < 7; c++) normal[r][c] += row[r] * row[c];
    }
    for (int c = 0; c < 6; c++) normal[c][c] += doubt * doubt;
    evokm_solve(normal);
    const evokm_vector force = {normal[0][6], normal[1][6], normal[2][6]};
    for (int c = 0; c < 3; c++) o->force[c] = evokm_inner(base[c], force);
}

/* A threshold is the friction that may stick, plus z deviations of the model's error and of the
   velocities' noise. A Gaussian exceeds z with a chance below exp(-z^2 / 2) in each test. */
static inline void evokm_judge(evokm_observer *o, int32_t outputs, double dt) {
    const double seconds = o->false_alarm > 0 ? o->false_alarm : EVOKM_FALSE_ALARM;
    const double z = sqrt(2 * log(1 + outputs * seconds / fmax(dt, 1e-6)));
    o->ready = o->past.age >= EVOKM_SETTLING;
    o->contact = 0;
    for (int32_t i = 0; i < outputs; i++) {
        double variance = o->past.std[i] * o->past.std[i];
        for (const evokm_tracked *j = o->past.joint; j < o->past.joint + o->past.joints; j++)
            variance += j->mass[i] * j->mass[i] * j->noise;
        o->threshold[i] = o->past.sticking[i] + z * sqrt(variance);
        o->contact |= o->ready && fabs(o->torque[i]) > o->threshold[i];
    }
}

/* The seconds since the last tick, or 0 if this one cannot follow on from it. */
static inline double evokm_elapsed(const evokm_observer *o, int32_t joints, const double *roles,
                                   double t) {
    int follows = o->past.joints == joints && t > o->past.t && t - o->past.t <= EVOKM_SETTLING;
    for (int32_t j = 0; j < joints; j++) follows &= o->past.joint[j].input == (int32_t)roles[j];
    return follows ? t - o->past.t : 0;
}

static inline void evokm_forget(evokm_observer *o) {
    const double gain = o->gain, false_alarm = o->false_alarm;
    memset(o, 0, sizeof *o);
    o->gain = gain;
    o->false_alarm = false_alarm;
}

/* No threshold guards the first measurement of the noise, so a garbled reading may be in it, and
   would hide every push for half a minute. True noise reaches a third of its deviation in any
   window. Where it does not, the window's peak replaces it, which is as safe as a new start. The
   checks end with the first that it passes after EVOKM_MEMORY. */
static inline void evokm_confirm_noise(evokm_observer *o, double dt) {
    o->past.window += o->contact ? 0 : fmin(dt / EVOKM_SETTLING, 1.0 / EVOKM_WINDOW);
    if (o->past.window < 1) return;
    o->past.window = 0;
    for (evokm_tracked *j = o->past.joint; j < o->past.joint + o->past.joints; j++) {
        if (j->confirmed || j->peak == 0) continue;
        if (j->noise > 9 * j->peak) j->noise = j->peak;
        else j->confirmed = o->past.age >= EVOKM_MEMORY;
        j->peak = 0;
    }
}

/* One tick at t seconds, with the measured outputs y. The accelerations in x are not read.
   Returns 0, or 1 if x is novel. Returns -1 and skips the tick if the plan has no observer, if a
   number is not finite, or if t is that of the last tick. work holds layout.work numbers. */
static inline int evokm_observe(const evokm_plan *plan, evokm_observer *o, double t,
                                const double *x, const double *y, double *work) {
    const evokm_step *s = plan->step + plan->layout.steps - (plan->layout.steps > 0);
    const int32_t n = plan->layout.outputs, joints = plan->layout.joints;
    if (!joints || !plan->layout.steps || s->op != EVOKM_OBSERVER) return -1;
    if (!evokm_finite(&t, 1) || !evokm_finite(y, n)) return -1;
    if (o->past.joints && t == o->past.t) return -1;
    const double *velocities = plan->data + s->data, *accelerations = velocities + joints;
    const double *rates = accelerations + joints;
    const double *variance = work + s->a, *sticking = variance + n, *q = sticking + n;
    const double dt = evokm_elapsed(o, joints, velocities, t);
    const double share = dt > 0 ? 1 - exp(-dt * (o->gain > 0 ? o->gain : EVOKM_GAIN)) : 1;

    /* The model is asked at the filtered acceleration, on which its doubt and the friction of a
       loaded gear depend. Its inertial torques are taken off again below. */
    double slope[EVOKM_JOINTS] = {0}, filtered[EVOKM_JOINTS] = {0};
    double guarded[EVOKM_JOINTS], terms[EVOKM_JOINTS * (EVOKM_JOINTS + 4)];
    for (int32_t i = 0; i < plan->layout.inputs; i++) work[i] = x[i];
    for (int32_t j = 0; j < joints; j++) {
        const evokm_tracked *own = o->past.joint + j;
        if (dt > 0) {
            slope[j] = (x[(int32_t)velocities[j]] - own->velocity) / dt;
            filtered[j] = own->acceleration + share * (slope[j] - own->acceleration);
        }
        work[(int32_t)accelerations[j]] = rates[j] * filtered[j];
    }
    const int novel = evokm_answer(plan, work, guarded, NULL, terms, work);
    if (novel < 0) return -1;

    if (!(dt > 0)) evokm_forget(o);
    for (int32_t i = 0; i < n; i++) {
        double excess = evokm_read(plan, plan->output + i, work).value - y[i], inertial = 0;
        for (int32_t j = 0; j < joints; j++) {
            const double mass = terms[i * joints + j] * rates[j];
            excess -= mass * filtered[j];
            inertial += (mass + o->past.joint[j].mass[i]) / 2 * slope[j];
            o->past.joint[j].mass[i] = mass;
        }
        const double external = dt > 0 ? inertial + (excess + o->past.excess[i]) / 2 : 0;
        o->torque[i] += share * (external - o->torque[i]);
        o->past.std[i] += share * (sqrt(variance[i]) - o->past.std[i]);
        o->past.sticking[i] += share * (fabs(sticking[i]) - o->past.sticking[i]);
        o->past.excess[i] = excess;
    }
    o->past.joints = joints;
    o->past.t = t;
    o->past.age += dt;
    evokm_judge(o, n, dt);
    evokm_tool_force(o, n, s->rows, q, rates + joints);

    /* A loop's velocities are rougher than the smoothed rows that the model has learned from. A
       contact says nothing of that noise, and nor does an encoder that stands still. Where x is
       novel, wide thresholds may hide a garbled reading, so it counts for 3 deviations at most. */
    for (int32_t j = 0; j < joints; j++) {
        evokm_tracked *own = o->past.joint + j;
        const double rough = filtered[j] - own->slower;
        double square = rough * rough;
        const int quantised = slope[j] == 0 && own->velocity != 0; /* and shows no noise */
        if (!o->contact && !quantised) own->peak = fmax(own->peak, square);
        if (novel && o->ready) square = fmin(square, 9 * own->noise);
        if (!o->contact && slope[j] != 0)
            own->noise += dt / fmin(o->past.age, EVOKM_MEMORY) * (square - own->noise);
        own->slower += (o->contact ? 1 : share) * rough; /* or a blow would echo into the noise */
        own->acceleration = filtered[j];
        own->input = (int32_t)velocities[j];
        own->velocity = x[own->input];
    }
    evokm_confirm_noise(o, dt);
    if (evokm_finite(o->torque, n) && evokm_finite(o->threshold, n) && evokm_finite(o->force, 3))
        return novel;
    evokm_forget(o); /* or an overflow would stay in its filters for ever */
    return -1;
}

#endif
