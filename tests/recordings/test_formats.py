"""One motion, saved in the ways that robot people save theirs."""

import datetime
import decimal
import gzip
import json
import os
import resource
import subprocess
import zlib

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from evokm_node import EvokmError, Model
from evokm_node.files.text import CsvWriter, read_text
from evokm_node.recordings import blocks, tables
from evokm_node.recordings.dialect import Dialect
from evokm_node.recordings.reader import read
from evokm_node.recordings.recording import Options
from evokm_node.recordings.samples import samples
from evokm_node.tuning.fitness.folds import make_folds
from evokm_node.tuning.settings import Tuning
from live import EVOKM, evokm
from seeds import long

T = np.arange(40) / 20
Q = np.round(np.column_stack([np.sin(4 * T) + 2, np.cos(3 * T)]), 4)
F = np.round(Q @ [[2, 1], [1, -1]], 4)
ROWS = [
    (1_700_000_000 + n // 20, n % 20 * 50_000_000, *map(float, (t, *q, *f)))
    for n, (t, q, f) in enumerate(zip(T, Q, F, strict=True))
]
PLAIN = "{t},{a},{b},{f},{g}"
ROSTOPIC = (
    "%time,field.name0,field.name1,field.position0,field.position1,field.effort0,field.effort1\n"
)


def lines(*forms):
    """Each row in turn through the next form. They take s, ns, t, ms, day, a, b, f and g."""
    keys = ("s", "ns", "t", "a", "b", "f", "g")
    return "".join(
        forms[n % len(forms)].format(
            n=n, ms=50 * n, day=46095.4 + n / 20 / 86400, **dict(zip(keys, row, strict=True))
        )
        + "\n"
        for n, row in enumerate(ROWS)
    )


ECHO = "header:\n  stamp:\n    secs: {s}\n    nsecs: {ns}\n  frame_id: ''\nname:\n- {0}\n- {1}\n"
LOST = "A message was lost!!!\n\ttotal count change:1\n\ttotal count: 1---\n"
TEXTS = {
    "milliseconds": ("time (ms),a,b,f,g\n" + lines("{ms},{a},{b},{f},{g}"), "a,b", "f,g"),
    "microseconds": ("t_us,a,b,f,g\n" + lines("{ms}000,{a},{b},{f},{g}"), "a,b", "f,g"),
    "serial days": ("time,a,b,f,g\n" + lines("{day},{a},{b},{f},{g}"), "a,b", "f,g"),
    "two columns": ("sec,nanosec,a,b,f,g\n" + lines("{s},{ns},{a},{b},{f},{g}"), "a,b", "f,g"),
    "clock": ("time,a,b,f,g\n" + lines("23:59:0{t:.2f},{a},{b},{f},{g}"), "a,b", "f,g"),
    "lists": ("t,q,f\n" + lines('{t},"[{a}, {b}]","({f}, {g})"'), "q", "f"),
    "numpy's lists": ("t,q,f\n" + lines("{t},[{a}  {b}],[ {f} {g}]"), "q", "f"),
    "printed rows": (lines("[{s}.{ns:09}, {a}, {b}, {f}, {g}]"), "2-3", "4-5"),
    "commas above spaces": ("# time, a, b, f, g\n" + lines("{t} {a} {b} {f} {g}"), "a,b", "f,g"),
    "a dumper's log": (lines("{n}\t{s}.{ns:09}\t{a} {b} {f} {g}"), "3-4", "5-6"),
    "reordered": (
        ROSTOPIC + lines(*["{s}{ns:09},x,y,{a},{b},{f},{g}"] * 2, "{s}{ns:09},y,x,{b},{a},{g},{f}"),
        "position.x,position.y",
        "6-7",
    ),
    "a gripper": (
        ROSTOPIC + lines("{s}{ns:09},l,r,0.04,0.04,0,0\n{s}{ns:09},x,y,{a},{b},{f},{g}"),
        "position",
        "effort",
    ),
    "ros2 csv": (lines("{s},{ns},,x,y,{a},{b},0,0,{f},{g}"), "position", "effort"),
    "ros2 csv without velocities": (
        lines("{s},{ns},,x,y,{a},{b},,{f},{g}", "{s},{ns},,y,x,{b},{a},,{g},{f}"),
        "position.x,position.y",
        "effort",
    ),
    "ros2 csv without efforts": (lines("{s},{ns},,x,y,{a},{b},{f},{g},"), "position", "velocity"),
    "ros2 csv without positions": (lines("{s},{ns},,x,y,,{a},{b},{f},{g}"), "velocity", "effort"),
    "ros2 csv with losses": (
        lines(LOST + "{s},{ns},,x,y,{a},{b},0,0,{f},{g}"),
        "position",
        "effort",
    ),
    "echo with losses": (
        lines(
            LOST
            + ECHO.replace("{0}", "x").replace("{1}", "y")
            + "position: [{a}, {b}]\neffort: [{f}, {g}]\n---"
        ),
        "position",
        "effort",
    ),
    "simulated time": (
        ROSTOPIC + lines("2{ms:04}000000,x,y,{a},{b},{f},{g}"),
        "position",
        "effort",
    ),
    "rostopic's names over seconds": (ROSTOPIC + lines("{t},x,y,{a},{b},{f},{g}"), "4-5", "6-7"),
    "rostopic from a spreadsheet": (
        '"'
        + ROSTOPIC.strip().replace(",", '","')
        + '","remark"\n'
        + lines("2{ms:04}000000,x,y,{a},{b},{f},{g},ok", "2{ms:04}000000,y,x,{b},{a},{g},{f},ok"),
        "position",
        "effort",
    ),
    "ros2 csv of a wrench": (lines("{s},{ns},tool,{a},{b},{f},{g}"), "4-5", "6-7"),
    "echo": (
        lines(
            ECHO.replace("{0}", "x").replace("{1}", "y")
            + "position: [{a}, {b:e}]\neffort: [{f}, {g}]\n---",
            ECHO.replace("{0}", "y").replace("{1}", "x")
            + "position: [{b}, {a}]\neffort: [{g}, {f}]\n---",
        ),
        "position",
        "effort",
    ),
}


def check(rows, copies=1, timed=True):
    np.testing.assert_allclose(np.hstack([rows.x, rows.y]), np.tile(np.hstack([Q, F]), (copies, 1)))
    assert copies == (1 if rows.trial is None else len(set(rows.trial)))
    if timed:
        np.testing.assert_allclose(rows.t - rows.t[0], np.tile(T, copies), atol=1e-5)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("way", TEXTS)
def test_text(tmp_path, way, packed):
    text, *columns = TEXTS[way]
    path = tmp_path / ("a.csv.gz" if packed else "a.csv")
    path.write_bytes(gzip.compress(text.encode()) if packed else text.encode())
    check(samples(read(path), *columns))


def test_tables_that_need_a_flag_say_which(tmp_path):
    np.savetxt(path := tmp_path / "a.dat", np.hstack([Q, F]).T)
    assert "--transpose" in read(path).notes[0]
    check(samples(read(path, Options(transpose=True)), "1-2", "3-4"), timed=False)
    path.write_text(
        "Rate: 20\nStatus, a, b, f, g, Time\n"
        + lines("0x0,{a},{b},{f},{g},Thu Mar 04 10:15:00 CET 2021")
    )
    assert "--rate" in read(path).notes[-1]
    check(samples(read(path, Options(rate=20)), "a,b", "f,g"))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 12\n", "LFS"),
        ("a.mat", b"# Created by Octave 6\n# name: q\n# type: matrix\n1 2\n", "-v7"),
        ("a.mat", b"MATLAB 5.0 MAT-file, Platform: x", "cut short"),
        ("a.mat", bytes(32), "cannot read"),
        ("a.h5", b"nothing", "cannot read"),
        ("a.csv.gz", gzip.compress(b"1,2\n" * 99)[:-9], "cannot unpack"),
        ("a.txt", b"a: " + b"[" * 9999 + b"\n---\n", "nested over"),
        ("a.txt", b"a: &x [1]\nb: *x\n---\n", "alias"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_named(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(EvokmError, match=cause):
        read(tmp_path / name)


def test_matlab(tmp_path):
    def saved(**variables):
        scipy.io.savemat(tmp_path / "a.mat", variables, do_compression=True)
        return read(tmp_path / "a.mat")

    fine = np.arange(-1, 90) / 40
    ramps = np.array([np.interp(fine, T, q) for q in Q.T])[:, None]  # as robometry shapes them
    log = {"q": {"data": ramps, "timestamps": fine}, "f": {"data": F, "timestamps": T}}
    check(samples(saved(log=log), "log.q", "f"))
    trial = {"t": T, "q": Q, "f": F}
    check(samples(saved(runs=np.array([trial, trial])), "runs.q", "runs.f"), copies=2)
    structs = np.array([*zip(T, Q, F, strict=True)], [(key, object) for key in "tqf"])
    check(samples(saved(log=structs), "q", "f"))
    recording = saved(q=scipy.sparse.csc_array(Q), f=F.T, z=1j * T)
    check(samples(recording, "q", "f"), timed=False)
    assert any("left out z" in note for note in recording.notes)


def test_hdf5_and_matlab_7_3(tmp_path):
    import h5py

    with h5py.File(path := tmp_path / "a.hdf5", "w") as file:  # as robomimic has it
        for demo in ("demo_0", "demo_1", "demo_10"):
            file[f"data/{demo}/obs/q"], file[f"data/{demo}/f"] = Q, F
            file[f"data/{demo}/obs/camera"] = np.zeros((40, 4, 4, 3), np.uint8)
        file["elsewhere"] = h5py.ExternalLink("other.h5", "/")
    check(samples(recording := read(path), "q", "data.f"), copies=3, timed=False)
    assert "left out data.obs.camera: an array of images" in recording.notes
    with h5py.File(path := tmp_path / "a.mat", "w", userblock_size=512) as file:
        for key, values in (("time", T[None]), ("q", Q.T), ("f", F.T)):
            file[f"#refs#/{key}"] = values
            file[f"runs/{key}"] = np.array([[file[f"#refs#/{key}"].ref]] * 2, h5py.ref_dtype)
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    check(samples(read(path), "q", "f"), copies=2)


def test_parquet_as_lerobot_has_it(tmp_path):
    import pyarrow
    from pyarrow import parquet

    columns = {"observation.state": [*Q] * 2, "action": [*F] * 2, "timestamp": [*T] * 2}
    columns |= {"episode_index": np.repeat([4, 5], 40), "task": ["wipe"] * 80}
    parquet.write_table(pyarrow.table(columns), tmp_path / "a.parquet")
    check(samples(read(tmp_path / "a.parquet"), "observation.state", "action"), copies=2)


def test_arrays_without_stamps_pair_by_row_and_may_hold_trials(tmp_path):
    for name, values in (("q", Q), ("f", F), ("short", F[1:])):
        np.save(tmp_path / name, values)
    q, f, short = (read(tmp_path / f"{name}.npy") for name in ("q", "f", "short"))
    check(samples(q, "1-2", "1-2", f), timed=False)
    with pytest.raises(EvokmError, match=r"40 rows .* 39"):
        samples(q, "1", "1", short)
    for copies, options in ((2, Options()), (50, Options(trials=True))):
        np.savez(path := tmp_path / "a.npz", q=[Q] * copies, f=[F] * copies)
        check(samples(read(path, options), "q", "f"), copies, timed=False)
    assert "--trials" in read(path).notes[0]


def test_dumper_logs_with_invalid_lists_matrices_and_empty_bottles(tmp_path):
    def logged(*forms):
        (tmp_path / "info.log").write_text("Type: Bottle;\n")
        (tmp_path / "data.log").write_text(lines(*("{n} {t} " + form for form in forms)))
        return samples(read(tmp_path), "1-2", "3-4")

    check(logged("2 2 ({a} {b} {f} {g})"))
    assert logged("({a} {b}) [ok] ({f} {g}) [ok]", "(0 0) [fail] (1 1) [ok]").left_out.total() == 20
    rows = logged("", "", *("({a} {b} {f} {g}) " * n for n in (1, 2, 3)))
    assert (len(rows.x), dict(rows.left_out)) == (24, {"it is an empty Bottle": 16})


def test_no_fold_or_derivative_runs_across_a_seam(tmp_path):
    trial = np.repeat([0, 1, 2], [50, 20, 30])
    for k in (2, 5):
        folds = make_folds(
            Tuning(k=k), np.zeros((100, 1)), trial[:, None], np.zeros(1, bool), trial
        )
        whole = [np.isin(trial, trial[fold]).sum() == len(fold) for fold in folds]
        assert all(np.ptp(trial[f]) == 0 or w for f, w in zip(folds, whole, strict=True))
    for name, start in (("a", 0), ("b", 50)):  # x jumps between the files, whose stamps go on
        rows = np.column_stack([T + start / 25, start + T**2, 2 * T])
        np.savetxt(tmp_path / f"{name}.csv", rows, delimiter=",", header="t,x,rate")
    words = ["--inputs", "x", "--derive", "x", "--outputs", "rate", "--kernel", "linear", "--json"]
    report = json.loads(evokm("tune", tmp_path / "a.csv", tmp_path / "b.csv", *words).stdout)
    assert report["rows_read"] == 80 and report["cv_error"] < 1e-3


@pytest.mark.parametrize(
    "command",
    [
        "dvrk_cables/q_des.npy --inputs 1-6 --targets dvrk_cables/q_act.npy --outputs 1-6",
        "baxter/Random_ang_vel_torq.csv --inputs ang*,vel* --outputs torq* "
        "--rate 100 --derive vel*",
        long("dvrk_psm/one_results.csv --inputs 1-14 --outputs 15-21 --rate 200 --derive 8-14"),
    ],
)
@pytest.mark.slow
def test_real_files_tune_as_they_are(data, command):
    report = json.loads(evokm("tune", *command.split(), "--json", cwd=data).stdout)
    assert report["cv_error"] < 0.5 and report["rows_used"] > 0.95 * report["rows_read"]


def test_text_that_a_spreadsheet_would_run_stays_text(tmp_path):
    labels = np.where(Q[:, 1] > 0, "=2+2", "'@x")
    with open(path := tmp_path / "a.csv", "w") as file:
        CsvWriter(file).write([["-é", "+f"], *zip(Q[:, 1].tolist(), labels.tolist(), strict=True)])
    evokm("tune", path, "--inputs", "1", "--outputs", "2", "--save", tmp_path / "m")
    assert Model.load(tmp_path / "m").inputs.names == ["-é"]
    printed = evokm("predict", tmp_path / "m", path).stdout
    assert not any(cell[0] in "=+@" for line in printed.split() for cell in line.split(","))
    (tmp_path / "b.csv").write_text(printed)
    assert samples(read(tmp_path / "b.csv"), "novel", "+f").labelled()[:, 0].tolist() == [*labels]
    (tmp_path / "c.yaml").write_text("mappings: {a: {inputs: [épaule], outputs: 1}}")
    plain = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert "épaule" in evokm("serve", "--check", tmp_path / "c.yaml", env=plain).stdout


@given(st.text("aé°µü−５ ,;.01\n", min_size=1), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_unicode_is_never_taken_for_another_encoding(tmp_path_factory, text, encoding):
    (path := tmp_path_factory.getbasetemp() / "text").write_bytes(text.encode(encoding))
    assert read_text(path, 1 << 20) == text


@pytest.mark.parametrize("text", ["Winkel °,f\n1,2\n", "µm;€\n1;2\n", "inputs: [épaule]\n"])
def test_windows_1252_keeps_its_letters(tmp_path, text):
    (path := tmp_path / "text").write_bytes(text.encode("cp1252"))
    assert read_text(path, 1 << 20) == text


@given(st.integers(0, 10**6), st.sampled_from([",", ";", "\t"]), st.booleans())
def test_a_table_reads_the_same_in_chunks_as_cell_by_cell(seed, mark, worded):
    rng = np.random.default_rng(seed)
    rows = [[*map(str, row), *["on. off"] * worded] for row in rng.normal(size=(200, 3)).round(3)]
    for row in rng.integers(30, 200, 4):
        rows[row][rng.integers(3)] = rng.choice(["", "NA", "bad", "1" + mark + "2", "nan", "true"])
    text = "".join(mark.join(row) + "\n" + "# remark\n" * (rng.random() < 0.01) for row in rows)
    text = text.replace(".", ",") if mark == ";" else text
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tables, "HEAD", 400)
        patch.setattr(tables, "SHORTEST", 100)
        chunked = tables.read_table("t", text, Options()).parts[0]
        patch.setattr(blocks, "parse", lambda *_: None)
        plain = tables.read_table("t", text, Options()).parts[0]
    np.testing.assert_equal(vars(chunked), vars(plain))


PAIR = Dialect(";", 2, ["", ""], 1, None, [], ".")
NUMBERS = st.from_regex(r"[-+]?[0-9]{0,20}\.?[0-9]{0,20}([eE][-+]?[0-9]{1,3})?", fullmatch=True)


@given(NUMBERS | st.floats(allow_nan=False).map("{:.6f}".format) | st.text("01.e-+x ", max_size=6))
def test_a_block_gives_python_s_float_or_is_declined(cell):
    block = blocks.parse(f"{cell};7\n".encode(), PAIR)
    try:
        wanted = [[float(cell or "nan"), 7.0]]
    except ValueError:
        assert block is None
    else:
        np.testing.assert_array_equal(block.to_numpy(), wanted)


@pytest.mark.parametrize("cell", ["true", "false", "null", "[1]", "{}", "1];[2", "1,2", '"a"'])
def test_json_that_is_no_number_is_declined(cell):
    assert blocks.parse(f"1;7\n{cell};7\n".encode(), PAIR) is None


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.csv.gz", "a.h5", "loop.h5", "a.mat", "a.npy"])
def test_a_small_file_that_unpacks_hugely_is_refused_in_little_memory(tmp_path, name):
    import h5py

    path = tmp_path / name
    if name == "a.csv.gz":
        path.write_bytes(gzip.compress(b"0" * (1 << 24), 1) * 130)
    elif name == "a.mat":
        packed = zlib.compress(np.array([14, 2**32 - 8], "<u4").tobytes())
        tag = np.array([15, len(packed)], "<u4").tobytes()
        path.write_bytes(b"MATLAB 5.0".ljust(124) + b"\0\1IM" + tag + packed)
    elif name == "a.npy":
        np.lib.format.open_memmap(path, "w+", shape=(10**9,))
    else:
        with h5py.File(path, "w") as file:
            file["again"] = (
                file
                if name == "loop.h5"
                else file.create_dataset("q", (10**10,), float, chunks=True)
            )

    def capped():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))

    done = subprocess.run(
        [*EVOKM, "inspect", path], preexec_fn=capped, capture_output=True, timeout=60
    )
    assert done.returncode == 1 and (b"limit of" in done.stderr or b"nested over" in done.stderr)


def test_a_large_regular_table_reads_as_a_small_one(tmp_path, monkeypatch):
    for ending in ("", "2.0,1", "Total,1,2,3,4\n"):
        (path := tmp_path / "a.csv").write_text('The 3" arm\n\nt,a,b,f,g\n' + lines(PLAIN) + ending)
        small = read(path)
        with monkeypatch.context() as patch:
            patch.setattr(tables, "LONGEST", 100)
            if not ending:
                patch.delattr(tables, "read_table")
            large = read(path)
        np.testing.assert_equal(vars(large.parts[0]), vars(small.parts[0]))
        assert large.notes == small.notes


@pytest.mark.parametrize(
    "stamps",
    [
        ["20240305085955", "20240305090000", "20240305090005"],
        ["20240305085955.25", "20240305090000.25", "20240305090005.25"],
        ["20240305085955000", "20240305090000000", "20240305090005000"],
        ["20240305_235955", "20240306_000000", "20240306_000005"],
        ["2024-03-31T01:59:55+01:00", "2024-03-31T03:00:00+02:00", "2024-03-31T03:00:05+02:00"],
        ["2024-03-31 00:59:55.5Z", "2024-03-31 03:00:00.5 +0200", "2024-03-31 01:00:05.5 UTC"],
    ],
)
def test_dates_are_read_as_dates(tmp_path, stamps):
    (path := tmp_path / "a.csv").write_text("Timestamp,q\n" + "".join(f"{s},1\n" for s in stamps))
    np.testing.assert_allclose(np.diff(read(path).parts[0].time), 5, atol=1e-5)


def test_a_clock_that_counts_rows_is_suspected_and_a_given_rate_holds(tmp_path):
    (path := tmp_path / "a.csv").write_text("Time,a,b,f,g\n" + lines("{n},{a},{b},{f},{g}"))
    assert "only count the rows" in read(path).notes[0]
    check(samples(read(path, Options(rate=20)), "a,b", "f,g"))
    path.write_text("Time,a,b,f,g\n" + lines(PLAIN))
    check(samples(read(path, Options(rate=21)), "a,b", "f,g"))  # true stamps say more than a rate


def test_a_column_of_denormal_numbers_is_refused(tmp_path):
    (path := tmp_path / "a.csv").write_text("a,effort\n" + lines("{a},{f}e-310"))
    with pytest.raises(EvokmError, match=r"column 2 \(effort\) holds only values below"):
        samples(read(path), "a", "effort")


def test_a_workbook_gives_its_sheet_of_numbers_or_asks_which(tmp_path):
    from openpyxl import Workbook

    book, start = Workbook(), datetime.datetime(2024, 3, 5, 9)
    book.active.append(["Recorded in 2024"])
    sheet = book.create_sheet("log")
    for row in (["Arm log"], [], ["time", "a", "b", "f", "g"]):
        sheet.append(row)
    for _, _, t, a, b, f, g in ROWS:
        sheet.append([start + datetime.timedelta(seconds=t), a, str(b), f, g])
    book.save(path := tmp_path / "a.xlsx")
    check(samples(read(path), "a,b", "f,g"))
    book.copy_worksheet(sheet).title = "again"
    book.save(path)
    with pytest.raises(EvokmError, match="log, again: name one with --sheet"):
        read(path)
    check(samples(read(path, Options(sheet="again")), "a,b", "f,g"))


def test_matlab_structs_within_structs(tmp_path):
    def structs(**fields):
        return np.array([*zip(*fields.values(), strict=True)], [(key, object) for key in fields])

    by_sample = structs(t=T, joint=[structs(q=q, f=f) for q, f in zip(Q, F, strict=True)])
    for log in (by_sample, {"t": T, "joint": structs(q=Q.T, f=F.T)}):
        scipy.io.savemat(tmp_path / "a.mat", {"log": log})
        check(samples(read(tmp_path / "a.mat"), "log.joint.q", "log.joint.f"))


def test_parquet_decimals(tmp_path):
    import pyarrow
    from pyarrow import parquet

    columns = dict(zip("tabfg", np.column_stack([T, Q, F]).T, strict=True))
    table = {key: [decimal.Decimal(f"{v:.4f}") for v in own] for key, own in columns.items()}
    parquet.write_table(pyarrow.table(table), tmp_path / "a.parquet")
    check(samples(read(tmp_path / "a.parquet"), "a,b", "f,g"))
