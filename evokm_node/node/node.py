"""The node: every mapping of one configuration."""

from __future__ import annotations

import contextlib
import gc
import logging
import os
import resource
import signal
import sys

import numpy as np
from threadpoolctl import threadpool_limits

from evokm_node.errors import EvokmError
from evokm_node.native.library import absence
from evokm_node.node import systemd
from evokm_node.node.commands import Commands
from evokm_node.node.config import Config, MappingConfig
from evokm_node.node.jobs.supervisor import Workers
from evokm_node.node.mapping import Mapping
from evokm_node.node.replica import Replica
from evokm_node.node.storage.folder import StateFolder
from evokm_node.node.trainer import Trainer
from evokm_ports import Connection, Keys, Network, PortError
from evokm_ports.sockets import address_towards, listening_address, listens, split_endpoint

log = logging.getLogger("evokm")


def serve(config: Config) -> None:
    """Run until SIGINT or SIGTERM."""
    np.seterr(all="ignore")  # results are checked where they matter
    sys.setswitchinterval(0.0005)  # the longest that learning keeps the GIL from a prediction
    allow_descriptors(config)
    with threadpool_limits(1), contextlib.ExitStack() as stack:
        keys = Keys.load(config.keys) if config.keys else None
        check_name(config, keys)
        state = StateFolder(config.state_dir)
        stack.callback(state.close)
        network = Network(config.name_server, host=config.host, keys=keys, insecure=config.insecure)
        stack.callback(network.close)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: network.stop())
        network.serve_names(state.path / "names.json")
        workers = Workers(network.loop)
        stack.callback(workers.close)
        if learners := sum(not mapping.follow for mapping in config.mappings.values()):
            workers.warm_up()

        mappings: dict[str, Mapping] = {}
        with network.together():
            for name, own in config.mappings.items():
                if network.loop.stopped:
                    return
                common = (network, name, f"{config.name}/{name}", own, state.store(name))
                mappings[name] = (
                    Replica(*common)
                    if own.follow
                    else Trainer(*common, workers, learners, config.sync)
                )
                stack.callback(mappings[name].close)
                mappings[name].watch_ports()
                network.loop.every(1.0, mappings[name].tick)
            commands = Commands(config.name, mappings, workers)
            network.input(f"{config.name}/cmd:i", commands, read_only=True)
        for name, mapping in mappings.items():
            for link in connections(mapping.prefix, mapping.config):
                network.connect(*link)
            if alias := mapping.config.yarp_prefix:  # learningMachine's names
                network.alias(f"{config.name}/cmd:i", f"{alias}/cmd:i", {"mapping": name})
                for port in ("train:i", "predict:io", "model:o"):
                    network.alias(f"{mapping.prefix}/{port}", f"{alias}/{port}")
        for transport in config.transports(network):
            network.attach(transport)

        log.info("%s serves %s; names at %s", config.name, ", ".join(mappings), config.name_server)
        if cause := absence():
            log.info("NumPy answers the queries, which is slower than C: %s", cause)
        gc.freeze()  # a full collection of what start-up made would stall a prediction
        systemd.ready(network.loop)
        network.run()
        systemd.notify("STOPPING=1")


def check_name(config: Config, keys: Keys | None) -> None:
    """The name server would refuse the name too, but only once the state had been opened."""
    if not listens(split_endpoint(config.name_server)):
        return
    lookup = {"op": "lookup", "name": f"{config.name}/cmd:i"}
    with (
        contextlib.suppress(PortError),
        Connection(None, config.name_server, timeout=2.0, keys=keys) as names,
    ):
        if listens(split_endpoint(held := names.request(lookup)["endpoint"])):
            raise EvokmError(
                f"a node called {config.name} is already running, at {held}: "
                "stop it, or give this one another `name`"
            )


def check_machine(config: Config) -> None:
    """Raises if `serve` would for want of descriptors or of an address to listen on."""
    allow_descriptors(config)
    guarded = bool(config.keys or config.insecure or os.environ.get("EVOKM_KEYS"))
    listening_address(config.host or address_towards(config.name_server), guarded)


def allow_descriptors(config: Config) -> None:
    """ZeroMQ aborts the process, or goes deaf, when it runs out of them."""
    mappings = len(config.mappings)
    needed = 64 + mappings * (27 + 11 * config.yarp)  # each port has two, and one more on YARP
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if most < needed:
        raise EvokmError(
            f"{mappings} mappings need {needed} file descriptors, and the hard limit is {most}: "
            "raise it with `ulimit -n`, or LimitNOFILE in a systemd unit"
        )
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def connections(prefix: str, config: MappingConfig) -> list[tuple[str, str]]:
    """The connections that the configuration asks for."""
    if config.follow:
        return [(config.follow, f"{prefix}/model:i")]
    sides = {"input": config.input_from, "target": config.target_from}
    sides["enabled"] = config.enabled_from
    return [(s.port, f"{prefix}/{side}:i") for side in sides for s in sides[side] if s.port]
