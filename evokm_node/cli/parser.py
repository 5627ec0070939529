"""Every command and flag."""

from __future__ import annotations

import dataclasses
import re
from argparse import ArgumentParser, BooleanOptionalAction
from pathlib import Path
from typing import Any

from evokm_node import __version__
from evokm_node.cli.flags import (
    MAPPING,
    add_features,
    add_json,
    add_network,
    add_rate,
    add_reading,
    add_robot,
    add_torque_scale,
    command,
    count,
    natural,
    numbers,
    positive,
    ranges,
)
from evokm_node.tuning.settings import Tuning


def build() -> ArgumentParser:
    parser = ArgumentParser(
        "evokm",
        description="A robot learning node: self-tuning LS-SVMs on named ports.",
        epilog="Start with `evokm demo`. Every command has --help, with examples.",
    )
    parser.add_argument("--version", action="version", version=f"evokm {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for add in (_running, _offline, _operating, _ports):
        add(commands)
    return parser


def _running(commands: Any) -> None:
    p = command(
        commands, "demo", "demos.demo:run", "watch a simulated robot learn, recover and remember",
        "demo", "demo --monitor", "demo --damage tool --json", "demo --arm",
    )  # fmt: skip
    add_robot(p, "slip", "tell of an unknown arm that explores, weighs parts, is pushed and wears")
    p.add_argument("--verbose", "-v", action="store_true", help="show every job and its verdict")
    p.add_argument("--monitor", action="store_true", help="go slowly, and show it in the browser")
    add_json(p)

    p = command(
        commands, "simulate", "demos.simulate:run",
        "print a recording of the simulated robot, as CSV",
        "simulate > arm.csv", "simulate --start 60 --damage tool > tool.csv",
    )  # fmt: skip
    add_robot(p, None)
    p.add_argument("--seconds", type=count, default=60, help="at 50 rows each (default: 60)")
    p.add_argument("--start", type=natural, default=0, metavar="S", help="of the robot's time")

    p = command(commands, "serve", "live.node:serve", "run a node", "serve configs/reaching.yaml")
    p.add_argument("config", type=Path)
    p.add_argument("--check", action="store_true", help="only check the configuration")

    p = command(
        commands, "ros", "live.ros:run", "bridge a node to ROS 2, in a Python that has rclpy",
        "ros configs/ros-arm.yaml", "ros arm.yaml --ros-args -r __ns:=/left -p use_sim_time:=true",
    )  # fmt: skip
    p.add_argument("config", type=Path)
    p.add_argument("--keys", type=Path, metavar="FILE", help="default: $EVOKM_KEYS, or the node's")

    p = command(
        commands, "replay", "live.replay:run",
        "send recordings to a live node, and report its error",
        "replay arm.csv --inputs 2-5 --outputs 6-8",
        "replay arm/ --inputs 1-4 --targets head/ --outputs 1-3 --realtime",
    )  # fmt: skip
    p.add_argument("data", type=Path, nargs="+")
    p.add_argument("--mapping", help=MAPPING)
    p.add_argument("--realtime", action="store_true", help="follow the recording's stamps")
    p.add_argument("--rate", type=positive, metavar="HZ", help="send this many rows a second")
    p.add_argument(
        "--batch", type=count, default=50, help="rows predicted, then sent (default: 50)"
    )
    add_json(p)
    add_reading(p, "xy")
    add_network(p, 30.0)

    p = command(
        commands, "monitor", "live.node:monitor", "serve a page that shows a node", "monitor"
    )
    p.add_argument("node", nargs="?", help="such as /robot; needless if there is only one")
    p.add_argument("--port", type=int, default=7680, help="on 127.0.0.1 (default: 7680; 0: any)")
    add_network(p)


def _offline(commands: Any) -> None:
    p = command(
        commands, "tune", "offline.tune:run", "find a model for a recording",
        "tune arm.csv --inputs 2-5 --outputs 6-8 --save arm.evokm",
        "tune ur.csv --time 1 --inputs 2-13 --derive 8-13 --outputs 14-19 --test other.csv",
        "tune arm.csv --inputs 'q*' --outputs fx,fy --test later.csv --plot pictures",
        "tune housing.data --inputs 1-13 --outputs 14 --optimizer gp --folds shuffled",
    )  # fmt: skip
    p.add_argument("data", type=Path, nargs="+", help="one recording, or several trials")
    p.add_argument("--test", type=Path, metavar="FILE", help="report the error on this recording")
    p.add_argument("--test-targets", type=Path, metavar="FILE", help="its outputs, like --targets")
    p.add_argument("--save", type=Path, metavar="MODEL", help="write the model here")
    p.add_argument(
        "--validation", type=Path, metavar="FILE", help="stop early on it, or hold it out"
    )
    p.add_argument("--log", type=Path, metavar="FILE", help="log every individual; resumes from it")
    p.add_argument("--plot", type=Path, metavar="FOLDER", help="draw pictures (the plot extra)")
    p.add_argument("--period", action="append", default=[], metavar="NAME=P", help="an angle")
    add_json(p)
    add_reading(p, "xy")
    add_features(p)
    add = p.add_argument_group("tuning").add_argument
    for option in dataclasses.fields(Tuning):
        kind, flag = str(option.type).split(" |")[0], "--" + option.name.replace("_", "-")
        shown = "" if option.default is None else f" (default: {option.default})"
        text = option.metadata["help"]
        if kind == "bool":
            add(flag, action=BooleanOptionalAction, default=option.default, help=text)
        else:
            parse, choices = {"int": int, "float": float}.get(kind, str), option.metadata["choices"]
            add(
                flag, type=parse, choices=choices or None, default=option.default, help=text + shown
            )

    p = command(
        commands, "predict", "offline.predict:run",
        "print a model's predictions for a recording, as CSV",
        "predict arm.evokm later.csv --inputs 2-5 > predicted.csv",
    )  # fmt: skip
    p.add_argument("model", type=Path)
    p.add_argument("data", type=Path)
    add_reading(p, "x", required=False)
    add_rate(p)

    p = command(
        commands, "compile", "offline.compile:run", "write a model as C, for a real-time loop",
        "compile arm.evokm --name arm -o generated",
        "compile arm.evokm -o generated --clamp=-80:80,-40:40,-9:9 --fallback 0",
        "compile --follower -o generated",
    )  # fmt: skip
    add = p.add_argument
    add("model", type=Path, nargs="?")
    add("--name", default="model", help="of the files and functions (default: model)")
    add("--output", "-o", type=Path, required=True, metavar="FOLDER")
    add("--clamp", type=ranges, metavar="LOW:HIGH,...", help="for all outputs, or for each")
    add("--fallback", type=numbers, metavar="Y,...", help="where x is novel; for all, or for each")
    add("--follower", action="store_true", help="write the C++ headers that follow a live node")

    p = command(
        commands, "body", "offline.body:run", "describe the arm in a model, or write it",
        "body arm.evokm", "body arm.evokm -o arm.urdf",
        "body ur.evokm --urdf factory.urdf --torque-scale 14,13,11,11,11,11 -o identified.urdf",
    )  # fmt: skip
    add = p.add_argument
    add("model", type=Path)
    add("--output", "-o", type=Path, metavar="FILE", help="write a URDF, or MJCF for .xml")
    add("--urdf", metavar="ORIGINAL", help="keep all of this file but what was learned")
    add("--sensor-link", metavar="NAME", help="its link that is to lie at a chain's sensor")
    add("--tool-link", metavar="NAME", help="its link that is to lie at a chain's tool")
    add("--metres", type=positive, help="in one unit of a chain's outputs (default: 1 or 0.001)")
    add("--urdf-joints", metavar="NAMES", help="its joints that the positions belong to")
    add_torque_scale(p, "the model's")
    add_json(p)

    p = command(
        commands, "inspect", "offline.inspect:run", "show how a recording is understood",
        "inspect arm.csv", "inspect my_bag --topic /joint_states",
    )  # fmt: skip
    p.add_argument("data", type=Path)
    add_json(p)
    add_reading(p)
    add_rate(p)

    p = command(
        commands, "init", "live.init:run",
        "print a configuration for a recording or for live ports",
        "init arm.csv --inputs 2-5 --outputs 6-8 > robot.yaml",
        "init --input-port /arm/state:o --target-port /head/state:o > robot.yaml",
        "init --topic /joint_states --inputs position,velocity --outputs effort > robot.yaml",
    )  # fmt: skip
    p.add_argument("data", type=Path, nargs="?")
    p.add_argument("--input-port", metavar="PORT", help="a live output port with the inputs")
    p.add_argument(
        "--target-port", metavar="PORT", help="and one with the outputs (default: the same)"
    )
    p.add_argument("--name", default="/robot", help="of the node (default: /robot)")
    p.add_argument("--mapping", default="main", help="its name (default: main)")
    p.add_argument("--model", type=Path, help="a tuned model to start from")
    add_torque_scale(p, "that of --model")
    add_reading(p, "xy", required=False)
    add_features(p)
    add_network(p)

    p = command(
        commands, "record", "live.record:run", "save what ports publish, as CSV that replay reads",
        "record /arm/state:o /head/state:o --output run.csv --seconds 60",
    )  # fmt: skip
    p.add_argument("ports", nargs="+", metavar="PORT")
    p.add_argument("--output", "-o", type=Path, required=True, metavar="FILE")
    p.add_argument("--seconds", type=positive, help="stop after this long (default: at Ctrl-C)")
    p.add_argument("--count", type=count, help="stop after this many messages")
    add_network(p)


def _operating(commands: Any) -> None:
    p = command(
        commands, "status", "live.node:status", "show every mapping's state", "status --json"
    )
    p.add_argument("node", nargs="?", help="such as /robot (default: all)")
    add_json(p)
    add_network(p)

    p = command(
        commands, "retrain", "live.node:retrain", "start a search", "retrain reaching --wait"
    )
    p.add_argument("mapping", nargs="?", help=MAPPING)
    p.add_argument("--wait", action="store_true", help="show its progress and its outcome")
    add_json(p)
    add_network(p)

    p = command(
        commands, "explore", "live.explore:run", "propose a motion or poses to learn from, as CSV",
        "explore --model hand.evokm --poses 10 --limits=-2:2,-1:1,-1:1 --in-view",
        "explore reaching --x 60,10,0,45 --speed 60 --acceleration 200 > motion.csv",
        "explore --model arm.evokm --x 0,0 --limits=-2:2,-1:1 --speed 1,2 --acceleration 4",
        "explore --no-model --x 0,0 --limits=-2:2,-1:1 --speed 1 --acceleration 4",
    )  # fmt: skip
    p._negative_number_matcher = re.compile(r"-\.?\d")  # or -1,2 would be taken for a flag
    add, source = p.add_argument, p.add_mutually_exclusive_group().add_argument
    source("mapping", nargs="?", help=MAPPING)
    source("--model", type=Path, metavar="FILE", help="use this instead of a live node")
    source("--no-model", action="store_true", help="use neither, for an arm that is unknown")
    add("--x", type=numbers, metavar="Q,...", help="the joints' positions now")
    add("--limits", type=ranges, metavar="LOW:HIGH,...", help="default: the channels' own")
    for flag in ("--speed", "--acceleration"):
        add(flag, type=numbers, metavar="MOST,...", help="for all joints, or each")
    add("--poses", type=int, metavar="N", help="so many static poses, in place of a motion")
    add("--in-view", action="store_true", help="keep the hand where the sensor has seen it")
    add("--seconds", type=positive, help="default: 30")
    add("--rate", type=positive, metavar="HZ", help="rows a second (default: 100)")
    add_json(p)
    add_network(p)

    p = command(
        commands, "control", "live.node:control",
        "pause, pin, roll back or reset; name contexts; show the history",
        "control pause", "control rollback reaching --to 3", "control history",
        "control contexts", "control context --name full", "control forget --context 2",
        "control calibrate --mass 0.2",
    )  # fmt: skip
    ops = ["history", "versions", "pause", "resume", "pin", "unpin", "cancel", "rollback", "reset"]
    ops += ["contexts", "context", "rename", "forget", "save", "load", "calibrate"]
    p.add_argument("op", choices=ops)
    p.add_argument("mapping", nargs="?", help=MAPPING)
    p.add_argument("--name", help="for context, rename, save and load")
    p.add_argument("--context", help="a number or a name, for rename and forget")
    p.add_argument("--mass", type=float, metavar="KG", help="for calibrate and context")
    p.add_argument("--to", type=count, metavar="VERSION", help="for rollback")
    add_json(p)
    add_network(p)

    p = command(
        commands, "export", "live.transfer:export", "save a mapping's rows or its model",
        "export reaching --rows rows.csv --model reaching.evokm",
        "export --state state/reaching --rows rows.csv",
    )  # fmt: skip
    p.add_argument("mapping", nargs="?", help=MAPPING)
    p.add_argument("--state", type=Path, metavar="FOLDER", help="read this instead of a live node")
    p.add_argument("--rows", type=Path, metavar="CSV")
    p.add_argument("--model", type=Path, metavar="FILE")
    add_network(p)

    p = command(
        commands, "import", "live.transfer:import_",
        "give a live mapping exported rows, or a model",
        "import reaching --model arm.evokm", "import reaching --rows rows.csv",
    )  # fmt: skip
    p.add_argument("mapping", nargs="?", help=MAPPING)
    p.add_argument("--rows", type=Path, metavar="CSV")
    p.add_argument("--model", type=Path, metavar="FILE")
    add_network(p, 30.0)

    p = command(
        commands, "keys", "live.port:keys", "make CURVE keys; the node's is made with the first",
        "keys keys operator", "keys keys controller --read-only",
    )  # fmt: skip
    p.add_argument("folder", type=Path)
    p.add_argument("names", nargs="*", metavar="NAME")
    p.add_argument("--read-only", action="store_true", help="these may only predict and read")

    p = command(commands, "names", "live.port:names", "run the name server alone", "names")
    p.add_argument("--file", type=Path, help="keep the connections here over a restart")
    add_network(p)


def _ports(commands: Any) -> None:
    port = command(commands, "port", "", "list, read, write and connect ports", "port list")
    verbs = port.add_subparsers(title="verbs", metavar="VERB", required=True)

    def verb(name: str, summary: str, example: str, *names: str, timeout: float = 5.0) -> Any:
        p = command(verbs, name, f"live.port:{name}_", summary, f"port {name} {example}".strip())
        for argument in names:
            p.add_argument(argument)
        add_network(p, timeout)
        return p

    add_json(verb("list", "list the ports and their connections", ""))
    p = verb("read", "print what an output port publishes, as JSON", "/robot/reaching/events:o")
    p.add_argument("port", help="an output port; or a new name, for an input port to connect to")
    p.add_argument("source", nargs="?", help="an output port to connect to the new name")
    p.add_argument("--latest", action="store_true", help="skip to the newest message")
    p.add_argument("--count", type=count, help="stop after this many")
    p = verb(
        "write", "publish lines of numbers or JSON from standard input", "/arm:o /reader:i", "port"
    )
    p.add_argument("target", nargs="?", help="an input port to connect to first")
    p.add_argument("--rate", type=positive, metavar="HZ", help="at most this many lines a second")
    p = verb(
        "rpc", "send a request and print the reply", "/robot/reaching/predict:io 10 20 0 45", "port"
    )
    p.add_argument("message", nargs="*", help="JSON, numbers or words (default: standard input)")
    p._negative_number_matcher = re.compile(r"-\.?\d")  # or -1e-3 would be taken for a flag
    verb(
        "connect",
        "connect an output port to an input port",
        "/arm:o /robot/reaching/input:i",
        "source",
        "target",
    )
    verb("disconnect", "remove a connection", "/arm:o /robot/reaching/input:i", "source", "target")
    verb("wait", "wait until a port exists", "/robot/cmd:i", "port", timeout=60.0)
