import json
import os
import signal
import socket
import subprocess
import sys
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest

from hepgamma import FitError, InputError, ResultWarning, analysis, decaytime
from hepgamma.analysis.studies.time_chain import TimeChain
from hepgamma.decaytime.interference import tag_side_shift
from hepgamma.report.tables import latex, markdown
from hepgamma.stats.replicas import numbered, run_replicas

BIN = Path(sys.executable).parent
REPLICAS = 24


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Samples without background, whose chain needs no TensorFlow."""
    folder = tmp_path_factory.mktemp("b0")
    analysis.simulate_decay_time(folder, d_pi=6000, jpsi_ks=2000, jpsi_kstar=0, background=False, b_motion=False)
    return folder


@pytest.fixture
def sample_config(b_sample):
    arrays = {"s_plus": b_sample.s_plus, "s_minus": b_sample.s_minus, "q": b_sample.sign}
    table = {"files": arrays, "sign": "q", "columns": {"s_plus": "s_plus", "s_minus": "s_minus"}}
    return {"b": table, "gamma": {"method": "amplitude"}}


def study(kind, folder, out=None, config="sin2phi1.toml", **options):
    call = getattr(analysis, f"study_{kind}")
    return call(folder / config, out, calibration=folder / "calibrate.toml", **{"workers": 0} | options)


@pytest.fixture(scope="module")
def expected(folder):
    return study("bootstrap", folder, replicas=REPLICAS).to_dict()


def start(folder, out, *options):
    arguments = [folder / "sin2phi1.toml", "--calibration", folder / "calibrate.toml", "--replicas", str(REPLICAS)]
    return subprocess.Popen([BIN / "hepgamma", "study", "bootstrap", *arguments, "--out", out, *options])


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def saved(out):
    return list(out.glob("replicas/replica-*.npz"))


def assert_gave(out, expected):
    found = json.loads((out / "result.json").read_text(encoding="utf-8"))
    assert found["replicas"] == {"run": REPLICAS + 1, "failed": {}}
    np.testing.assert_allclose(
        found["covariance"]["bootstrap"]["matrix"], expected["covariance"]["bootstrap"]["matrix"], rtol=1e-6, atol=1e-12
    )


def test_the_bootstrap_agrees_with_the_analytic_errors(expected):
    assert np.mean([one["ratio"] for one in expected["errors"].values()]) == pytest.approx(1, abs=0.1)


def test_a_killed_study_resumes_to_the_same_result(folder, expected, tmp_path):
    process = start(folder, tmp_path, "--workers", "2")
    wait_for(lambda: len(saved(tmp_path)) >= 3)
    workers = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    process.wait()
    wait_for(lambda: not any(one.is_running() and one.status() != psutil.STATUS_ZOMBIE for one in workers))
    times = {path: path.stat().st_mtime_ns for path in saved(tmp_path)}
    assert len(times) < REPLICAS

    for change in ({"seed": 1}, {"replicas": 30}):
        with pytest.raises(InputError, match="other options or files"):
            study("bootstrap", folder, tmp_path, **{"replicas": REPLICAS} | change)
    with ThreadPoolExecutor(2) as executor:
        study("bootstrap", folder, tmp_path, replicas=REPLICAS, workers=executor)
    assert_gave(tmp_path, expected)
    assert times == {path: path.stat().st_mtime_ns for path in times}
    assert "tagging\\_power" in (tmp_path / "tables.tex").read_text()
    with pytest.raises(InputError, match="other options or files"):
        study("toys", folder, tmp_path)


def test_a_dask_cluster_gives_the_same_result_with_a_worker_killed(folder, expected, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    address, local = (
        f"tcp://127.0.0.1:{port}",
        ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    )
    commands = [["scheduler", "--port", str(port)], *[["worker", address, "--nthreads", "1", "--no-nanny"]] * 2]
    cluster = [subprocess.Popen([BIN / "dask", *command, *local], cwd=tmp_path) for command in commands]
    try:
        cluster.append(process := start(folder, tmp_path / "out", "--scheduler", address))
        wait_for(lambda: len(saved(tmp_path / "out")) >= 4)
        os.kill(cluster[1].pid, signal.SIGKILL)
        assert len(saved(tmp_path / "out")) < REPLICAS
        assert process.wait(120) == 0
    finally:
        for one in cluster:
            one.kill()
            one.wait()
    assert_gave(tmp_path / "out", expected)


def test_failed_replicas_are_counted_and_shown(folder, monkeypatch):
    whole = TimeChain.bootstrap

    def sometimes(chain, rng):
        if rng.random() < 0.4:
            raise FitError("No luck.")
        return whole(chain, rng)

    monkeypatch.setattr(TimeChain, "bootstrap", sometimes)
    with pytest.warns(ResultWarning):
        result = study("bootstrap", folder, replicas=10)
    assert not result.valid
    assert 0 < len(result.failures) == len(result.to_dict()["replicas"]["failed"])
    assert f"DO NOT QUOTE: {len(result.failures)} of the 11 replicas failed" in repr(result)


def test_each_replica_has_its_own_seed():
    draws = [run_replicas(None, numbered("toy", lambda job, rng: {"x": rng.random()}, 200), seed, 0) for seed in (0, 1)]
    assert len({state["x"] for run in draws for state in run.of("toy")}) == 400


def test_a_changed_file_is_another_study_but_a_mended_mistake_is_not_refused(tmp_path):
    options = {"d_pi": 3000, "jpsi_ks": 0, "jpsi_kstar": 0, "background": False, "overwrite": True}
    (config,) = analysis.simulate_decay_time(tmp_path, **options)
    wrong = tmp_path / "wrong.toml"
    wrong.write_text(config.read_text().replace("DeltaTErr", "DeltaTError"))
    with pytest.raises(InputError, match="Did you mean 'DeltaTErr'"):
        analysis.study_bootstrap(wrong, tmp_path / "out", replicas=3, workers=0)
    analysis.study_bootstrap(config, tmp_path / "out", replicas=3, workers=0)
    analysis.simulate_decay_time(tmp_path, seed=1, **options)
    with pytest.raises(InputError, match="other options or files"):
        analysis.study_bootstrap(config, tmp_path / "out", replicas=3, workers=0)


@pytest.mark.filterwarnings("ignore:.*total is incomplete:hepgamma.ResultWarning")
def test_systematics_take_the_users_variations(folder, tmp_path):
    """A variation's simulation was compared with the data, and the difference of their true S was called an error."""
    simulation = tmp_path / "simulation"
    analysis.simulate_decay_time(
        simulation, d_pi=0, jpsi_ks=2000, jpsi_kstar=0, background=False, b_motion=False, s=0, seed=1
    )
    file, moved = str(simulation / "jpsi_ks.root"), {"dt": "DeltaT - 0.1"}
    variations = [
        {"source": "alignment", "data": {"columns": moved}},
        {"source": "beam energy", "data": {"columns": moved}, "reference": {"data": {"files": file}}},
        {"source": "unrelated", "data": {"files": file}},
    ]
    config = tomllib.loads((folder / "sin2phi1.toml").read_text()) | {"variation": variations}
    config["data"]["files"] = str(folder / "jpsi_ks.root")
    with pytest.warns(ResultWarning):
        result = analysis.study_systematics(config, calibration=folder / "calibrate.toml", toys=3, workers=0)
    rows = result.to_dict()["systematics"]

    calibration = analysis.calibrate_tagger(folder / "calibrate.toml").calibration
    for row, path in (("Detector alignment", folder), ("Beam energy", simulation)):
        nominal = analysis.measure_sin2phi1(path / "sin2phi1.toml", calibration)
        varied = decaytime.fit_cp(replace(nominal.sample, dt=nominal.sample.dt - 0.1), calibration)
        assert rows[row]["C"] == pytest.approx(abs(varied.value("C") - nominal.fit.value("C")), abs=1e-4)
    assert (rows["Interaction region"], rows["unrelated"], result.valid) == ("not given", "failed", False)
    assert "reference.data.files" in repr(result)
    parts = [row["S"] for row in list(rows.values())[:-2] if isinstance(row, dict)]
    assert rows["Total systematic"]["S"] == pytest.approx(np.linalg.norm(parts))
    assert 0 < rows["τ and Δm_d"]["S"] < 0.003


def test_tag_side_interference_against_an_independent_calculation():
    """Fits to the exact two-meson evolution, with r′ = 0.02, φ1 = 22.6° and no mistags."""
    perfect = decaytime.Tagging([0.0], [0.0], [0.0], (0.0, 1.0))
    model = decaytime.TimeModel(perfect, mixing=decaytime.Mixing(b_motion=False), S=np.sin(np.radians(45.2)))
    sample = decaytime.TimeSample(np.zeros(1), np.full(1, 0.005), np.ones(1))
    assert tag_side_shift(sample, model, 0) == pytest.approx([0.002, 0], abs=6e-4)
    assert tag_side_shift(sample, model, np.pi / 2) == pytest.approx([0, -0.036], abs=1e-3)
    assert tag_side_shift(sample, replace(model, S=-model.S), np.pi / 2, cp_eigenvalue=+1)[1] == pytest.approx(
        0.036, abs=1e-3
    )


def test_errors_fall_with_the_root_of_the_size(folder):
    errors = study("projection", folder, scales=[1, 4], toys=3).to_dict()["projection"]["S"]["errors"]
    assert errors[0] / errors[1] == pytest.approx(2, rel=0.08)


def test_toys_of_gamma_cover_with_efficiency_and_background(tmp_path):
    config = analysis.simulate_dalitz(tmp_path, flavor=0, cp=0, double_tag=0, b=4000, background=0.2, efficiency=True)
    config.write_text(config.read_text() + '[gamma]\nmethod = "amplitude"\n')
    truth = {"gamma": np.radians(50), "r_B": 0.15}
    pulls = analysis.study_toys(config, toys=10, truth=truth, workers=0).to_dict()["pulls"]
    assert pulls["gamma"]["mean"] == pytest.approx(50, abs=pulls["gamma"]["mean_error"])
    assert np.mean([one["pull_width"] for one in pulls.values()]) == pytest.approx(1, abs=0.3)


def test_a_variation_joins_the_row_of_its_name_and_an_idle_one_is_named(sample_config):
    idle = {"source": "Dalitz resolution", "b": {"cut": "s_plus > 0"}}
    with pytest.warns(ResultWarning):
        result = analysis.study_systematics(sample_config | {"variation": [idle]}, resolution=0.005, workers=0)
    assert result.details["systematics"]["Dalitz resolution"]["delta_B"] == pytest.approx(1.15, abs=0.2)
    assert "changed nothing, so they test nothing: Dalitz resolution, 1" in repr(result)
    with pytest.raises(InputError, match=r"no \[flavor\]"):
        analysis.study_systematics(sample_config | {"variation": [{"source": "x", "gamma": {"method": "binned"}}]})


def test_labels_stay_text_in_tables():
    tables = {"σ_fit": [["Source", "γ [°]"], ["[a] | 50% & $x_1$ <b> \\input{f}", "1 ± 2"]]}
    assert r"\[a\] \| 50% \& \$x_1\$ \<b\> \\input{f}" in markdown(tables)
    assert r"{[}a] $|$ 50\% \& \$x\_1\$ $<$b$>$ \textbackslash{}input\{f\}" in latex(tables)
    assert latex(tables).isascii()
    greek = latex({"Errors": [["Source"], ["μ ID, η ≥ 2, Λ and K⁰, ü, 中"]]})
    assert greek.isascii()
    assert all(command in greek for command in (r"\mu", r"\eta", r"\geq", r"\Lambda", r"^{\mbox{\scriptsize 0}}"))


def test_a_small_closure_study(tmp_path):
    sizes = {"charm_sets": 3, "b_sets": 2, "bayesian_sets": 0, "flavor": 12_000, "cp": 5000, "double_tag": 3000}
    result = analysis.study_closure(tmp_path, workers=0, b=10_000, **sizes).to_dict()
    for method in ("h-network", "three-flow", "weighted", "binned"):
        found = result["methods"][method]["gamma"]
        assert 0 < found["sigma_flow"] < found["sigma_tot"] < 15
        assert found["mean"] == pytest.approx(70, abs=3 * found["sigma_tot"])
    assert result["parameters"]["gamma"]["value"] == pytest.approx(result["methods"]["h-network"]["gamma"]["mean"])
    assert len(list(tmp_path.glob("study-plots/*.png"))) == 5


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:CHECK:hepgamma.ResultWarning")
def test_every_row_of_the_papers_table_with_background(tmp_path):
    analysis.simulate_decay_time(tmp_path, d_pi=15_000, jpsi_ks=3000, jpsi_kstar=0)
    result = study("systematics", tmp_path, toys=20, workers=None)
    rows = result.to_dict()["systematics"]
    assert not result.failures
    for row in ("ΔE-fit background model", "ΔE-fit signal model", "sWeight background subtraction"):
        assert 0 < rows[row]["S"] < rows["Statistical"]["S"] / 3


@pytest.mark.slow
def test_the_systematics_of_gamma(tmp_path):
    sizes = {"flavor": 40_000, "cp": 8000, "double_tag": 5000, "b": 5000}
    result = analysis.study_systematics(analysis.simulate_dalitz(tmp_path, background=0.2, efficiency=True, **sizes))
    rows = result.to_dict()["systematics"]
    assert not result.failures
    for row in ("Efficiency", "Background", "Dalitz resolution", "Network architecture", "Seed"):
        assert 0 < rows[row]["gamma"] < rows["Statistical"]["gamma"]
    # A narrower mass range dealt the events into other folds, which passed for an error of 3.5°.
    assert rows["Background"]["gamma"] < 1.5
