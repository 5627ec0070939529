/* The regressor of a chain's rigid-body dynamics at one state: forces = Y(q, dq, ddq) pi. */
#ifndef EVOKM_CHAIN_H
#define EVOKM_CHAIN_H

#include <math.h>

/* A body is gravity (3), and for each joint a turn (3 x 3), an offset (3) and whether it slides. */
enum { EVOKM_JOINTS = 16, EVOKM_JOINT_SIZE = 13 };

typedef struct { double x, y, z; } evokm_vector;
typedef struct { evokm_vector angular, linear; } evokm_motion;

static inline evokm_vector evokm_cross(evokm_vector a, evokm_vector b) {
    evokm_vector c = {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
    return c;
}

static inline evokm_vector evokm_plus(evokm_vector a, evokm_vector b) {
    evokm_vector c = {a.x + b.x, a.y + b.y, a.z + b.z};
    return c;
}

static inline double evokm_inner(evokm_vector a, evokm_vector b) {
    return a.x * b.x + a.y * b.y + a.z * b.z;
}

static inline evokm_vector evokm_turned(const evokm_vector turn[3], evokm_vector v) {
    evokm_vector c = {evokm_inner(turn[0], v), evokm_inner(turn[1], v), evokm_inner(turn[2], v)};
    return c;
}

/* One link's ten features for the force along a screw: mass, first moment and inertia, scaled
   for a link of 0.3 m. w is its angular velocity, and a its origin's acceleration. */
static inline void evokm_link(evokm_motion screw, evokm_vector w, evokm_motion a, double *y) {
    const double length = 0.3, own = length * length / 2, mixed = own * 0.70710678118654752;
    const evokm_vector s = screw.angular, f = screw.linear, d = a.angular, c = evokm_cross(s, w);
    const evokm_vector moment = evokm_plus(
        evokm_plus(evokm_cross(f, d), evokm_cross(evokm_cross(f, w), w)), evokm_cross(a.linear, s));
    y[0] = evokm_inner(f, a.linear);
    y[1] = length * moment.x;
    y[2] = length * moment.y;
    y[3] = length * moment.z;
    y[4] = own * (s.x * d.x + c.x * w.x);
    y[5] = mixed * (s.x * d.y + s.y * d.x + c.x * w.y + c.y * w.x);
    y[6] = mixed * (s.x * d.z + s.z * d.x + c.x * w.z + c.z * w.x);
    y[7] = own * (s.y * d.y + c.y * w.y);
    y[8] = mixed * (s.y * d.z + s.z * d.y + c.y * w.z + c.z * w.y);
    y[9] = own * (s.z * d.z + c.z * w.z);
}

static inline int evokm_chain_size(int joints, int sensor) {
    return 10 * (sensor < 0 ? joints * joints : 6 * (joints - sensor));
}

/* state is (3, joints). y is (joints, joints, 10): each torque by each link's numbers. With a
   sensor in a link, counted from 0, it is (6, joints - sensor, 10): the wrench there. */
static inline void evokm_chain(const double *body, int joints, int sensor, const double *state,
                               double *y) {
    static const evokm_motion unit[6] = {
        {{1, 0, 0}, {0, 0, 0}}, {{0, 1, 0}, {0, 0, 0}}, {{0, 0, 1}, {0, 0, 0}},
        {{0, 0, 0}, {1, 0, 0}}, {{0, 0, 0}, {0, 1, 0}}, {{0, 0, 0}, {0, 0, 1}}};
    const int first = sensor < 0 ? 0 : sensor, links = joints - first;
    evokm_motion m[2 + EVOKM_JOINTS]; /* velocity, acceleration, and the screws that read forces */
    const evokm_motion still = {{0, 0, 0}, {0, 0, 0}};
    const evokm_motion lifted = {{0, 0, 0}, {-body[0], -body[1], -body[2]}};
    int count = 2;
    m[0] = still;
    m[1] = lifted;
    for (int k = 0; k < joints; k++) {
        const double *j = body + 3 + k * EVOKM_JOINT_SIZE;
        const double q = state[k], dq = state[joints + k], ddq = state[2 * joints + k];
        const int slides = j[12] > 0;
        const double c = slides ? 1 : cos(q), s = slides ? 0 : sin(q), shift = slides ? q : 0;
        const evokm_vector turn[3] = {
            {c * j[0] + s * j[3], c * j[1] + s * j[4], c * j[2] + s * j[5]},
            {c * j[3] - s * j[0], c * j[4] - s * j[1], c * j[5] - s * j[2]},
            {j[6], j[7], j[8]}};
        const evokm_vector offset = {j[9] + shift * j[6], j[10] + shift * j[7],
                                     j[11] + shift * j[8]};
        const evokm_vector rate = {0, 0, dq};
        for (int i = 0; i < count; i++) {
            const evokm_vector there = evokm_plus(m[i].linear, evokm_cross(m[i].angular, offset));
            m[i].linear = evokm_turned(turn, there);
            m[i].angular = evokm_turned(turn, m[i].angular);
        }
        if (slides) {
            m[1].linear = evokm_plus(m[1].linear, evokm_cross(m[0].angular, rate));
            m[0].linear.z += dq;
            m[1].linear.z += ddq;
        } else {
            m[1].angular = evokm_plus(m[1].angular, evokm_cross(m[0].angular, rate));
            m[1].linear = evokm_plus(m[1].linear, evokm_cross(m[0].linear, rate));
            m[0].angular.z += dq;
            m[1].angular.z += ddq;
        }
        if (sensor < 0) m[count++] = unit[slides ? 5 : 2];
        for (int i = 0; k == sensor && i < 6; i++) m[count++] = unit[i];

        evokm_motion origin = m[1];
        origin.linear = evokm_plus(origin.linear, evokm_cross(m[0].angular, m[0].linear));
        for (int i = 2; i < count; i++)
            evokm_link(m[i], m[0].angular, origin, y + 10 * ((i - 2) * links + k - first));
        for (int i = 0; sensor < 0 && i < 10 * k; i++) y[10 * k * links + i] = 0; /* links before */
    }
}

#endif
