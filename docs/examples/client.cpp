// Asks /robot/reaching for a prediction and trains it on one row, with cppzmq and msgpack-cxx.
//   g++ -std=c++17 -DMSGPACK_NO_BOOST client.cpp -lzmq -o client && ./client [NAME_SERVER]
#include <iostream>
#include <map>
#include <msgpack.hpp>
#include <zmq.hpp>

using Row = std::vector<double>;
using Fields = std::map<std::string, msgpack::object>;

struct Port {
    zmq::socket_t socket;
    msgpack::object_handle reply;  // owns what the last request returned

    Port(zmq::context_t& context, const std::string& endpoint) : socket(context, ZMQ_REQ) {
        socket.set(zmq::sockopt::rcvtimeo, 5000);
        socket.set(zmq::sockopt::linger, 0);
        socket.connect(endpoint);
    }

    template <typename Value>
    Fields request(const std::map<std::string, Value>& message) {
        msgpack::sbuffer out;
        msgpack::pack(out, message);
        socket.send(zmq::buffer(out.data(), out.size()), zmq::send_flags::none);
        zmq::message_t in;
        if (!socket.recv(in)) throw std::runtime_error("no reply");
        reply = msgpack::unpack(in.data<char>(), in.size());
        auto fields = reply->as<Fields>();
        if (!fields["ok"].as<bool>())
            throw std::runtime_error(fields["error"].as<Fields>()["message"].as<std::string>());
        return fields;
    }
};

int main(int argc, char** argv) try {
    zmq::context_t context;
    Port names(context, argc > 1 ? argv[1] : "tcp://127.0.0.1:7600");
    auto open = [&](const std::string& name) {
        auto entry = names.request<std::string>({{"op", "lookup"}, {"name", name}});
        return Port(context, entry["endpoint"].as<std::string>());
    };
    Port train = open("/robot/reaching/train:i"), predict = open("/robot/reaching/predict:io");

    Row arm{60, 10, 0, 45}, head{-22.5, -27.2, 8.2};
    Fields answer = predict.request<Row>({{"x", arm}});
    if (answer["novel"].as<bool>()) std::cerr << "this pose is novel: do not act on the answer\n";
    for (double angle : answer["y"].as<Row>()) std::cout << angle << " ";
    std::cout << "\naccepted " << train.request<Row>({{"x", arm}, {"y", head}})["accepted"] << "\n";
} catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return 1;
}
