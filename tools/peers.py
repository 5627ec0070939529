"""What users would pick instead, as whole commands: python tools/peers.py echo|optuna|gp …"""

from __future__ import annotations

import sys


def echo(endpoint: str) -> None:
    import msgpack
    import zmq

    sock = zmq.Context().socket(zmq.REP)
    sock.bind(endpoint)
    while True:
        sock.send(msgpack.packb(msgpack.unpackb(sock.recv())))


def least_squares(urdf, x, y):
    """Pinocchio's regressor for the true geometry, with friction, fitted joint by joint."""
    import numpy as np
    import pinocchio as pin

    model = pin.buildModelFromUrdf(urdf)
    data = model.createData()

    def features(rows, width):
        """(joints, rows, features)."""
        states = rows.reshape(len(rows), 3, -1)
        rigid = np.array([pin.computeJointTorqueRegressor(model, data, *s).copy() for s in states])
        _, dq, ddq = states.transpose(1, 0, 2)
        own = np.stack([dq, np.tanh(dq / width), ddq, np.ones_like(dq)], axis=2)
        return np.concatenate([rigid, own], axis=2).transpose(1, 0, 2)

    def fit(width):
        own = features(x, width)
        weights = np.array([np.linalg.lstsq(a, b, 1e-8)[0] for a, b in zip(own, y.T, strict=True)])
        return np.log(((own @ weights[..., None])[..., 0].T - y).var(0)).sum(), width, weights

    _, width, weights = min(map(fit, (0.003, 0.01, 0.03, 0.1)))  # the friction that fits best
    return lambda rows: (features(rows, width) @ weights[..., None])[..., 0].T


def learn(peer: str, train_file: str, test_file: str, seed: str) -> None:
    """Prints the nMSE on the test file. The first 12 columns are the inputs."""
    import numpy as np

    train, test = np.loadtxt(train_file), np.loadtxt(test_file)
    train, test = ((rows - train.mean(0)) / train.std(0) for rows in (train, test))
    predict = {"optuna": _optuna, "gp": _gaussian_process}[peer](*np.hsplit(train, [12]), int(seed))
    print((((predict(test[:, :12]) - test[:, 12:]) ** 2).mean(0) / test[:, 12:].var(0)).mean())


def _optuna(x, y, seed):
    """300 trials over Nystroem (200) and Ridge, with a width per input and 5 blocked folds."""
    import numpy as np
    import optuna
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import KFold

    def parts(trial):
        widths = [trial.suggest_float(f"g{i}", 1e-6, 1, log=True) for i in range(x.shape[1])]
        features = Nystroem(gamma=1.0, n_components=200, random_state=seed).fit(x * np.sqrt(widths))
        ridge = Ridge(trial.suggest_float("alpha", 1e-6, 10, log=True))
        return lambda rows: features.transform(rows * np.sqrt(widths)), ridge

    def objective(trial):
        encode, ridge = parts(trial)
        z = encode(x)  # once for all folds, which is the quickest way to write it
        errors = (ridge.fit(z[a], y[a]).predict(z[b]) - y[b] for a, b in KFold(5).split(z))
        return np.mean([(error**2).mean() for error in errors])

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(objective, n_trials=300)
    encode, ridge = parts(optuna.trial.FixedTrial(study.best_params))
    ridge.fit(encode(x), y)
    return lambda rows: ridge.predict(encode(rows))


def _gaussian_process(x, y, seed):
    """A width per input, on every other row."""
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

    kernel = ConstantKernel() * RBF([3.0] * x.shape[1]) + WhiteKernel(0.01)
    return GaussianProcessRegressor(kernel, random_state=seed).fit(x[::2], y[::2]).predict


if __name__ == "__main__":
    echo(sys.argv[2]) if sys.argv[1] == "echo" else learn(*sys.argv[1:])
