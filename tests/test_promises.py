"""What later versions must keep: the manual's examples run, and released formats load."""

import json
import re
import runpy
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import hepgamma
from hepgamma import dalitz, decaytime, flows, gamma, tagging
from hepgamma.cli.main import main
from hepgamma.gamma.bias import expected_shift

ROOT = Path(__file__).parents[1]
POINTS = np.array([[0.2, 0.3], [0.55, 0.25], [0.7, 0.8]])
EXAMPLES = [
    pytest.param(code, id=f"{page}-{index}")
    for page in ("README.md", "docs/api.md")
    for index, code in enumerate(
        re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    )
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_the_manuals_examples_run(code, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("example.py").write_text(code, encoding="utf-8")
    runpy.run_path("example.py")
    assert capsys.readouterr().out or list(tmp_path.glob("*.npz"))


def test_format_1_loads():
    folder = ROOT / "tests" / "data" / "format-1"
    calibration = decaytime.Calibration.load(folder)
    mistags = calibration.model.tagging.at(np.array([0.3, 0.99]))["w"]
    found = {
        "flow": flows.SplineFlow.load(folder / "flow.npz").log_prob(POINTS),
        "calibration": [
            calibration.value("tagging_power"),
            calibration.error("w_6"),
            calibration.model.resolution.core_width,
            *mistags,
        ],
    }
    for method in ("h-network", "three-flow", "bayesian"):
        inputs = gamma.LearnedInputs.load(folder / f"{method}.npz")
        shift = expected_shift(inputs, np.array([-0.09, -0.03, 0.05, 0.08]))
        found[method] = [*np.ravel(inputs.replicas[0].square_terms(POINTS)), *shift]
    samples = np.load(folder / "samples.npz")
    b = dalitz.DalitzSample.from_arrays(*samples["b"])
    for method in ("binned", "weighted"):
        found[method] = gamma.fit_weighted(b, gamma.CharmSums.load(folder / f"{method}.npz")).cartesian.values
    events = {name: samples[name] for name in samples if name != "b"}
    pair_net, gflat = (tagging.Tagger.load(folder / f"{model}.npz") for model in ("pair-net", "gflat"))
    found |= {tagger.model: tagger.predict(events) for tagger in (pair_net, gflat, gflat.baseline)}
    for name, values in json.loads((folder / "expected.json").read_text()).items():
        np.testing.assert_allclose(found[name], values, rtol=1e-4, atol=1e-4)


def test_format_2_loads():
    """It is format 1 with the validity of each result, and with what tells a γ's events from another's."""
    folder = ROOT / "tests" / "data" / "format-2"
    with pytest.warns(hepgamma.ResultWarning, match="leans to positive values"):
        calibration = decaytime.Calibration.load(folder)
    assert (calibration.valid, calibration.warnings[0][:13]) == (False, "DO NOT QUOTE:")
    assert calibration.value("tagging_power") == pytest.approx(0.356966, abs=1e-6)
    measurement = gamma.read_measurement(folder)
    assert gamma.combine([measurement]).value("gamma") == pytest.approx(1.1193, abs=1e-4)
    with pytest.raises(hepgamma.InputError, match="share"):
        gamma.combine([measurement, replace(measurement, values=measurement.values + 0.01)])


def test_the_public_names_change_only_on_purpose():
    packages = [hepgamma, *(getattr(hepgamma, name) for name in hepgamma.__all__ if name.islower())]
    found = {
        f"{one.__name__}.{name}"
        for one in packages
        for name in getattr(one, "__all__", ())
        if getattr(one, name) is not None
    }
    assert found == set((ROOT / "tests" / "data" / "public-names.txt").read_text().split())


@pytest.mark.parametrize(
    ("module", "extra", "arguments"),
    [
        ("distributed", "dask", "study closure --quick --scheduler tcp://127.0.0.1:1 --out out"),
        ("pythia8mc", "pythia", "simulate tag-side --events 10 --out out.root"),
    ],
)
def test_a_missing_extra_is_named(module, extra, arguments, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, module, None)
    assert main(arguments.split()) == 2
    assert f'pip install "hepgamma[{extra}]"' in capsys.readouterr().err
