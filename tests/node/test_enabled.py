"""A robot may say when its drives are on."""

import numpy as np
import pytest

from evokm_ports import Network, PortError


def test_rows_that_are_not_enabled_are_counted_but_not_learned(trained, robot):
    client, (x, y) = trained.client(), robot.move(100)
    before = client.predict(x).y
    assert client.train(x, np.nan * y, enabled=False)["accepted"] == 100
    client.train(x[0], 0 * y[0], enabled=False, wait=False)
    status = client.settle()
    assert (status["condition"], status["dropped"]["drives_off"]) == ("drives off", 101)
    assert not status["faults"] and np.allclose(client.predict(x).y, before)

    trained.kill()
    client = trained.start().client()
    assert client.settle()["state"] == "drives off"
    client.train(x, y, enabled=[0] * 10 + [1] * 90)
    status, events = client.settle(), client.command("history")["events"]
    assert status["dropped"]["drives_off"] == 111 and status["state"] != "drives off"
    told = [(e["event"], e["reason"]) for e in events if e["event"].startswith("withholding")]
    assert told == [("withholding", "disabled"), ("withholding_ended", "disabled")]


@pytest.mark.parametrize("enabled", ["no", [True], float("nan")])
def test_a_bad_flag_is_refused(trained, robot, enabled):
    with pytest.raises(PortError, match="enabled must"):
        trained.client().train(*robot.move(5), enabled=enabled)
    assert trained.client().status()["accepted"] == 500


def test_a_sensor_channel_enables_it(nodes, robot):
    source = {"port": "/arm/mode:o", "channels": ["power"]}
    node = nodes(mappings={"reaching": {"inputs": 4, "outputs": 3, "enabled_from": source}}).start()
    client = node.client()

    def heard():
        return client.status()["ports"]["enabled:i"]["received"]

    with Network(node.name_server) as network:
        port = network.output("/arm/mode:o")
        assert network.run(lambda: port.has_readers, 30)
        for count, power in enumerate((0, 1), 1):
            port.write(data=[7, power], names=["mode", "power"])
            assert network.run(lambda n=count: heard() == n, 30)
            client.train(*robot.move(45))
            assert client.settle()["dropped"]["drives_off"] == 45
    assert client.status()["rows"] == 45
