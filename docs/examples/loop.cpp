// A 1 kHz loop that predicts with the newest model of /robot/reaching, and prints its answers.
//   evokm compile --follower -o generated
//   g++ -std=c++17 -O2 -DMSGPACK_NO_BOOST -I generated loop.cpp -pthread -lzmq -lz -o loop
//   ./loop [NAME_SERVER] [SECONDS] [TICKS_PER_LINE]
#include <cstdio>
#include <cstdlib>

#include "evokm-follower.hpp"

int main(int argc, char** argv) {
    const char* name_server = argc > 1 ? argv[1] : "tcp://127.0.0.1:7600";
    evokm::Follower model("/robot/reaching/model:o", 4, 3, name_server);
    const long ticks = 1000 * (argc > 2 ? atol(argv[2]) : 10);
    const long every = argc > 3 ? atol(argv[3]) : 100;
    double arm[4] = {60, 10, 0, 45}, head[3] = {0, 0, 0};

    auto now = evokm::Clock::now();
    for (long tick = 0; tick < ticks; tick++) {
        std::this_thread::sleep_until(now += std::chrono::milliseconds(1));
        // Read your sensors into `arm` here, and use `head` only if it is `usable`.
        const evokm::Answer answer = model.predict(arm, head, nullptr, now);
        const bool usable = answer.ok && !answer.novel;
        if (usable && tick % every == 0) {  // a real loop leaves printing to another thread
            printf("version %ld age %.3f refused %lu head %.9f %.9f %.9f\n", long(answer.version),
                   answer.age, (unsigned long)model.refused(), head[0], head[1], head[2]);
            fflush(stdout);
        }
    }
}
