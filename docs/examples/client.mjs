// Asks /robot/reaching for a prediction and trains it on one row.
//   npm install && node client.mjs [NAME_SERVER]
import { decode, encode } from "@msgpack/msgpack";
import { Request } from "zeromq";

function connect(endpoint) {
  const socket = new Request({ receiveTimeout: 5000, linger: 0 });
  socket.connect(endpoint);
  return async (message) => {
    await socket.send(encode(message));
    const reply = decode((await socket.receive())[0]);
    if (!reply.ok) throw new Error(reply.error.message);
    return reply;
  };
}

const names = connect(process.argv[2] ?? "tcp://127.0.0.1:7600");
const open = async (name) => connect((await names({ op: "lookup", name })).endpoint);
const train = await open("/robot/reaching/train:i");
const predict = await open("/robot/reaching/predict:io");

const arm = [60, 10, 0, 45], head = [-22.5, -27.2, 8.2];
const answer = await predict({ x: arm });
if (answer.novel) console.error("this pose is novel: do not act on the answer");
console.log(...answer.y);
console.log("accepted", (await train({ x: arm, y: head })).accepted);
