// Times Pinocchio and two compiled models, in µs. latency.py builds and feeds it.
#define BOOST_MPL_CFG_NO_PREPROCESSED_HEADERS  // as Pinocchio's own build sets them
#define BOOST_FUSION_INVOKE_MAX_ARITY 12
#define BOOST_MPL_LIMIT_LIST_SIZE 30
#define BOOST_MPL_LIMIT_VECTOR_SIZE 30
#include <chrono>
#include <cstdio>
#include <pinocchio/algorithm/kinematics.hpp>
#include <pinocchio/algorithm/rnea.hpp>

#include "arm.h"
#include "chain.h"

static double joints[6][13], rows[1000][18], y[6], spread[6];

// Keeps the least time of one call.
template <typename Call>
void lap(double& best, Call call) {
    const auto began = std::chrono::steady_clock::now();
    for (const double* row : rows) call(row);
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - began;
    best = std::min(best, 1000 * took.count());
}

int main() {
    if (!fread(joints, sizeof joints, 1, stdin) || !fread(rows, sizeof rows, 1, stdin)) return 1;
    namespace pin = pinocchio;
    const pin::JointModel kinds[] = {pin::JointModelRX(), pin::JointModelRY(), pin::JointModelRZ()};
    pin::Model model;
    for (int k = 0; k < 6; k++) {
        const pin::SE3 place(Eigen::Matrix3d(joints[k]), Eigen::Vector3d(joints[k] + 9));
        model.addJoint(k, kinds[int(joints[k][12])], place, std::to_string(k));
        model.appendBodyToJoint(k + 1, pin::Inertia::Random());
    }
    pin::Data data(model);
    using Part = Eigen::Map<const Eigen::VectorXd>;
    arm_terms_t terms;
    double best[] = {1e9, 1e9, 1e9, 1e9, 1e9, 1e9};
    for (int run = 0; run < 100; run++) {  // they take turns, so that all meet the same machine
        lap(best[0], [&](const double* x) {
            y[0] = pin::rnea(model, data, Part(x, 6), Part(x + 6, 6), Part(x + 12, 6))[0];
        });
        lap(best[1], [](const double* x) { arm_predict(x, y, nullptr); });
        lap(best[2], [](const double* x) { arm_predict(x, y, spread); });
        lap(best[3], [&](const double* x) { arm_terms(x, y, &terms); });
        lap(best[4], [&](const double* x) {
            pin::forwardKinematics(model, data, Part(x, 6));
            y[0] = data.oMi[6].act(Eigen::Vector3d(0.1, 0.0, 0.2))[0];
        });
        lap(best[5], [](const double* x) { chain_predict(x, y, nullptr); });
    }
    for (const double each : best) printf("%f\n", each);
}
