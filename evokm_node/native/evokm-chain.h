/* A chain at one state: its forward kinematics, its forces Y(q, dq, ddq) pi, and their regressor. */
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

static inline evokm_vector evokm_turned_back(const evokm_vector turn[3], evokm_vector v) {
    evokm_vector c = {turn[0].x * v.x + turn[1].x * v.y + turn[2].x * v.z,
                      turn[0].y * v.x + turn[1].y * v.y + turn[2].y * v.z,
                      turn[0].z * v.x + turn[1].z * v.y + turn[2].z * v.z};
    return c;
}

static inline void evokm_store(evokm_vector v, double *out) {
    out[0] = v.x;
    out[1] = v.y;
    out[2] = v.z;
}

/* Forward kinematics. A link is its joint's three axes and its point, in the frame of the link
   before, and whether it slides. out has the same four vectors of each, in the sensor's frame. */
static inline void evokm_frames(const double *link, int joints, const double *angles, double *out) {
    evokm_vector axes[3] = {{1, 0, 0}, {0, 1, 0}, {0, 0, 1}}, point = {0, 0, 0};
    for (int k = 0; k < joints; k++, link += EVOKM_JOINT_SIZE, out += 12) {
        const double travel = link[12] * angles[k], turn = angles[k] - travel;
        const double s = sin(turn), c = cos(turn), *x = link, *y = link + 3, *z = link + 6;
        const evokm_vector own[4] = {
            {c * x[0] + s * y[0], c * x[1] + s * y[1], c * x[2] + s * y[2]},
            {c * y[0] - s * x[0], c * y[1] - s * x[1], c * y[2] - s * x[2]},
            {z[0], z[1], z[2]},
            {link[9] + travel * z[0], link[10] + travel * z[1], link[11] + travel * z[2]}};
        const evokm_vector before[3] = {axes[0], axes[1], axes[2]};
        axes[0] = evokm_turned_back(before, own[0]);
        axes[1] = evokm_turned_back(before, own[1]);
        axes[2] = evokm_turned_back(before, own[2]);
        point = evokm_plus(point, evokm_turned_back(before, own[3]));
        for (int i = 0; i < 3; i++) evokm_store(axes[i], out + 3 * i);
        evokm_store(point, out + 9);
    }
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

/* From one link's frame to the next one's. */
typedef struct { evokm_vector turn[3], offset; int slides; } evokm_joint;

static inline evokm_joint evokm_joint_at(const double *body, int k, double q) {
    const double *j = body + 3 + k * EVOKM_JOINT_SIZE;
    const int slides = j[12] > 0;
    const double c = slides ? 1 : cos(q), s = slides ? 0 : sin(q), shift = slides ? q : 0;
    const evokm_joint joint = {
        {{c * j[0] + s * j[3], c * j[1] + s * j[4], c * j[2] + s * j[5]},
         {c * j[3] - s * j[0], c * j[4] - s * j[1], c * j[5] - s * j[2]},
         {j[6], j[7], j[8]}},
        {j[9] + shift * j[6], j[10] + shift * j[7], j[11] + shift * j[8]},
        slides};
    return joint;
}

static inline evokm_motion evokm_carried(const evokm_joint *joint, evokm_motion m) {
    const evokm_vector there = evokm_plus(m.linear, evokm_cross(m.angular, joint->offset));
    const evokm_motion carried = {evokm_turned(joint->turn, m.angular),
                                  evokm_turned(joint->turn, there)};
    return carried;
}

/* Adds the joint's own motion to its link's velocity v and acceleration a. */
static inline void evokm_drive(int slides, double dq, double ddq, evokm_motion *v, evokm_motion *a) {
    if (slides) {
        a->linear.x += v->angular.y * dq;
        a->linear.y -= v->angular.x * dq;
        v->linear.z += dq;
        a->linear.z += ddq;
    } else {
        a->angular.x += v->angular.y * dq;
        a->angular.y -= v->angular.x * dq;
        a->linear.x += v->linear.y * dq;
        a->linear.y -= v->linear.x * dq;
        v->angular.z += dq;
        a->angular.z += ddq;
    }
}

/* How a link moves, in its own frame: its angular velocity w, and its origin's acceleration a. */
typedef struct { evokm_joint joint; evokm_vector w; evokm_motion a; } evokm_moving;

/* The recursive Newton-Euler algorithm, from the base outwards. state is (3, joints). */
static inline void evokm_outwards(const double *body, int joints, const double *state,
                                  evokm_moving *link) {
    evokm_motion v = {{0, 0, 0}, {0, 0, 0}}, a = {{0, 0, 0}, {-body[0], -body[1], -body[2]}};
    for (int k = 0; k < joints; k++) link[k].joint = evokm_joint_at(body, k, state[k]);
    for (int k = 0; k < joints; k++) {
        v = evokm_carried(&link[k].joint, v);
        a = evokm_carried(&link[k].joint, a);
        evokm_drive(link[k].joint.slides, state[joints + k], state[2 * joints + k], &v, &a);
        link[k].w = v.angular;
        link[k].a.angular = a.angular;
        link[k].a.linear = evokm_plus(a.linear, evokm_cross(v.angular, v.linear));
    }
}

/* And back: the torques Y pi for inertial numbers pi (joints, 10). */
static inline void evokm_inwards(const evokm_moving *link, int joints, const double *numbers,
                                 double *torques) {
    const double length = 0.3, own = length * length / 2, mixed = own * 0.70710678118654752;
    evokm_motion passed = {{0, 0, 0}, {0, 0, 0}}; /* the wrench of the links further out */
    for (int k = joints - 1; k >= 0; k--) {
        const double *p = numbers + 10 * k;
        const evokm_joint *joint = &link[k].joint;
        const evokm_vector w = link[k].w, spin = link[k].a.angular, origin = link[k].a.linear;
        const evokm_vector h = {length * p[1], length * p[2], length * p[3]};
        const evokm_vector inertia[3] = {{own * p[4], mixed * p[5], mixed * p[6]},
                                         {mixed * p[5], own * p[7], mixed * p[8]},
                                         {mixed * p[6], mixed * p[8], own * p[9]}};
        const evokm_vector weight = {p[0] * origin.x, p[0] * origin.y, p[0] * origin.z};
        evokm_vector force = evokm_plus(evokm_plus(weight, evokm_cross(spin, h)),
                                        evokm_cross(w, evokm_cross(w, h)));
        evokm_vector moment =
            evokm_plus(evokm_plus(evokm_cross(h, origin), evokm_turned(inertia, spin)),
                       evokm_cross(w, evokm_turned(inertia, w)));
        force = evokm_plus(force, passed.linear);
        moment = evokm_plus(moment, passed.angular);
        torques[k] = joint->slides ? force.z : moment.z;
        passed.linear = evokm_turned_back(joint->turn, force);
        passed.angular = evokm_plus(evokm_turned_back(joint->turn, moment),
                                    evokm_cross(joint->offset, passed.linear));
    }
}

/* The torques (sets, joints) for sets of inertial numbers (sets, joints, 10) in one motion. */
static inline void evokm_torques(const double *body, int joints, int sets, const double *numbers,
                                 const double *state, double *torques) {
    evokm_moving link[EVOKM_JOINTS];
    evokm_outwards(body, joints, state, link);
    for (int set = 0; set < sets; set++)
        evokm_inwards(link, joints, numbers + 10 * joints * set, torques + joints * set);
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
        const evokm_joint joint = evokm_joint_at(body, k, state[k]);
        for (int i = 0; i < count; i++) m[i] = evokm_carried(&joint, m[i]);
        evokm_drive(joint.slides, state[joints + k], state[2 * joints + k], m, m + 1);
        if (sensor < 0) m[count++] = unit[joint.slides ? 5 : 2];
        for (int i = 0; k == sensor && i < 6; i++) m[count++] = unit[i];

        evokm_motion origin = m[1];
        origin.linear = evokm_plus(origin.linear, evokm_cross(m[0].angular, m[0].linear));
        for (int i = 2; i < count; i++)
            evokm_link(m[i], m[0].angular, origin, y + 10 * ((i - 2) * links + k - first));
        for (int i = 0; sensor < 0 && i < 10 * k; i++) y[10 * k * links + i] = 0; /* links before */
    }
}

#endif
