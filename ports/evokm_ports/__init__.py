"""YARP-style named ports on ZeroMQ and msgpack. Loads neither NumPy nor SciPy."""

from evokm_ports.client import Connection
from evokm_ports.keys import Keys
from evokm_ports.names import NameServer
from evokm_ports.network import Network
from evokm_ports.ports import InputPort, OutputPort, Request
from evokm_ports.wire import PortError

__all__ = [
    "Connection",
    "InputPort",
    "Keys",
    "NameServer",
    "Network",
    "OutputPort",
    "PortError",
    "Request",
]
