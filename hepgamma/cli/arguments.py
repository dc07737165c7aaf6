"""The commands and their options. Nothing heavy is imported here, so `--help` is immediate."""

from __future__ import annotations

import argparse
import math

from hepgamma import __version__

DEMO_FOLDER = "hepgamma-demo"


def count(text: str) -> int:
    """A whole number, also in the form 2e6."""
    value = float(text)
    if not value.is_integer():
        raise ValueError(text)
    return int(value)


def degrees(text: str) -> float:
    """An angle in degrees, as radians."""
    return math.radians(float(text))


def build_parser() -> argparse.ArgumentParser:
    """The parser. An option that is not given is left out, so that its default has one home, in `analysis`."""
    parser = argparse.ArgumentParser(prog="hepgamma", description="Measure the CKM angles γ and φ1 from ntuples.")
    parser.add_argument("--version", action="version", version=f"hepgamma {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, title="commands")

    def command(
        group: argparse._SubParsersAction[argparse.ArgumentParser], name: str, text: str
    ) -> argparse.ArgumentParser:
        sub = group.add_parser(name, help=text, description=text, argument_default=argparse.SUPPRESS)
        where = f" (default: a new folder, {DEMO_FOLDER})" if name == "demo" else ""
        sub.add_argument("--out", metavar="DIR", required=not where, help=f"the folder to write to{where}")
        if name not in ("calibrate", "sin2phi1"):
            sub.add_argument("--seed", type=int, metavar="N", help="the seed of everything random (default: 0)")
        sub.add_argument("--overwrite", action="store_true", help="replace earlier outputs in DIR")
        return sub

    demo = command(commands, "demo", "simulate ntuples, measure an angle from them, and write a report")
    demo.add_argument("angle", nargs="?", choices=["gamma", "sin2phi1"], default=None, help="default: both")

    gamma = command(commands, "gamma", "measure γ from the ntuples that a configuration names")
    gamma.add_argument("config", metavar="CONFIG", help="a TOML file with one table per sample")
    gamma.add_argument(
        "--method",
        choices=["amplitude", "h-network", "three-flow"],
        help="where K, C and S come from (default: h-network)",
    )
    gamma.add_argument("--preset", choices=["default", "paper"], help="the networks and their training")
    gamma.add_argument("--replicas", type=int, metavar="N", help="bootstrap replicas for the error (default: 10)")
    gamma.add_argument("--inputs", metavar="FILE", help="reuse the charm-inputs.npz of an earlier run")

    calibrate = command(commands, "calibrate", "calibrate a flavour tagger and the Δt resolution on B0 → D(*)− π+")
    calibrate.add_argument("config", metavar="CONFIG", help="a TOML file with a [data] table")

    cp = command(commands, "sin2phi1", "fit S, C and φ1 to B0 → J/ψ KS")
    cp.add_argument("config", metavar="CONFIG", help="a TOML file with a [data] table")
    cp.add_argument("--calibration", metavar="DIR", required=True, help="what `calibrate` wrote, or gflat-2024")

    kinds = commands.add_parser("simulate", help="write simulated ntuples").add_subparsers(dest="kind", required=True)
    dalitz = command(kinds, "dalitz", "write D → KS π π ntuples from the Belle 2018 model, and their configuration")
    dalitz.add_argument("--flavor", type=count, metavar="N", help="flavour tags (default: 200,000)")
    dalitz.add_argument("--cp", type=count, metavar="N", help="CP tags of each sign (default: 50,000)")
    dalitz.add_argument("--double-tag", type=count, metavar="N", help="double tags (default: 10,000)")
    dalitz.add_argument("--b", type=count, metavar="N", help="B decays of each charge (default: 10,000)")
    dalitz.add_argument("--r-b", type=float, metavar="X", help="the true r_B (default: 0.1)")
    dalitz.add_argument("--delta-b", type=degrees, metavar="DEG", help="the true δ_B (default: 130)")
    dalitz.add_argument("--gamma", type=degrees, metavar="DEG", help="the true γ (default: 70)")
    dalitz.add_argument("--momenta", action="store_true", help="write four-momenta, and not Dalitz variables")

    times = command(kinds, "decay-time", "write ntuples of tagged B0 candidates, and their configurations")
    times.add_argument("--d-pi", type=count, metavar="N", help="D(*)− π+ signal events (default: 77,130)")
    times.add_argument("--jpsi-ks", type=count, metavar="N", help="J/ψ KS signal events (default: 6,390)")
    times.add_argument("--jpsi-kstar", type=count, metavar="N", help="J/ψ K*0 signal events (default: 12,660)")
    times.add_argument("--s", type=float, metavar="X", help="the true S (default: 0.724)")
    times.add_argument("--c", type=float, metavar="X", help="the true C (default: −0.035)")
    times.add_argument("--no-background", dest="background", action="store_false", help="write signal only")
    times.add_argument("--no-b-motion", dest="b_motion", action="store_false", help="smear proper times")
    return parser
