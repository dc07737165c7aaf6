"""What the `tagger` commands do."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hepgamma._types import Array, FilePath, Progress, no_progress
from hepgamma.analysis.tagger_result import TaggerResult
from hepgamma.errors import InputError
from hepgamma.io.files import FRIEND_OF, open_ntuple
from hepgamma.io.ntuple import Ntuple
from hepgamma.io.writing import prepare_file, prepare_folder, write_tree
from hepgamma.tagging.events import Events
from hepgamma.tagging.performance import measure_performance
from hepgamma.tagging.reading import Counts, Data, count_flavors, files_of, ntuples_of, require_both_labels
from hepgamma.tagging.tagger import Tagger
from hepgamma.tagging.training import train_tagger as train_tagger

MAX_COMPARED = 3
FRIEND_SUFFIX = ".qr.root"


def evaluate_tagger(
    model: FilePath | Tagger,
    data: Data,
    out: FilePath | None = None,
    *,
    compare: Sequence[FilePath | Tagger] = (),
    tree: str | None = None,
    cut: str | None = None,
    flavor: str | None = None,
    columns: Mapping[str, str] | None = None,
    remarks: Sequence[str] = (),
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> TaggerResult:
    """Count a tagger's right and wrong tags on simulated events, beside those of the taggers to `compare`."""
    if len(compare) > MAX_COMPARED:
        raise InputError(f"At most {MAX_COMPARED} taggers can be compared with one.")
    if out is not None:
        prepare_folder(out, TaggerResult.outputs(), overwrite)
    taggers, sources = [_loaded(one) for one in (model, *compare)], list(_sources(data, tree))
    source, entries = sources[0][0] + f" and {len(sources) - 1} more" * (len(sources) > 1), sum(s[1] for s in sources)
    flavor = flavor or taggers[0].record["recipe"]["flavor"]
    outputs: dict[str, list[Array]] = {}
    read = []
    for number, tagger in enumerate(taggers):
        # GFlaT's baseline shares its categories, which take most of the time.
        judges = {_unused(one.model, outputs): one for one in (tagger, tagger.baseline) if one}
        outputs |= {name: [] for name in judges}
        inputs = (*tagger.inputs.tracks, *tagger.inputs.event)
        own_columns = {name: branch for name, branch in (columns or {}).items() if not number or name in inputs}
        counts, flavors, contents = Counts(), [np.zeros(0)], []
        for ntuple in ntuples_of(data, tree):
            for events in tagger.read(ntuple, counts, own_columns, flavor=flavor, cut=cut, labelled=True):
                for name, judge in judges.items():
                    outputs[name].append(judge.qr(events))
                flavors.append(events.columns["flavor"])
                contents.append(_contents(events))
                progress("Tagging", (number + counts.events.read / entries) / len(taggers))
        read.append((counts, np.concatenate(flavors), contents))
        require_both_labels(count_flavors(read[-1][1]), source, counts.events)
    counts, truth, contents = read[0]
    others = {name: measure_performance(np.concatenate(parts), truth) for name, parts in outputs.items()}
    seen = [label for label, _, identity in sources if any(identity in one.record["sources"] for one in taggers)]
    result = TaggerResult(
        taggers[0],
        others.pop(taggers[0].model),
        others,
        np.concatenate(contents) if "kaonID" in taggers[0].inputs.tracks else None,
        source,
        counts,
        {"tree": tree, "cut": cut, "flavor": flavor, "columns": dict(columns or {})},
        [
            *remarks,
            *(
                f"{label} was used in the training. Events that a tagger has seen overstate its power."
                for label in seen
            ),
        ],
    )
    if out is not None:
        result.write(out, overwrite, progress)
    return result


def apply_tagger(
    model: FilePath | Tagger,
    data: FilePath | Sequence[FilePath],
    out: FilePath,
    *,
    tree: str | None = None,
    columns: Mapping[str, str] | None = None,
    branch: str = "qr",
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> dict[Path, Counts]:
    """Write qr, row for row, as a friend tree of each file. Returns the friends, and what became of the tracks.

    `out` is a file if it ends in .root, and otherwise a folder that gets NAME.qr.root for each NAME.root.
    """
    files = files_of(data)
    friends = dict(zip(_friend_paths(files, Path(out)), files, strict=True))
    if not branch.isidentifier():
        raise InputError(f"{branch!r} is no name for a branch. Use letters, digits and underscores.")
    for friend in friends:
        prepare_file(friend, [*files, *_paths(model)], overwrite)
    tagger, written = _loaded(model), {friend: Counts() for friend in friends}
    entries = max(sum(source[1] for source in _sources(files, tree)), 1)

    def chunks(ntuple: Ntuple, counts: Counts) -> Iterator[dict[str, Array]]:
        # An empty file needs its empty friend too.
        yield {branch: np.zeros(0, np.float32)}
        for events in tagger.read(ntuple, counts, columns):
            yield {branch: tagger.qr(events).astype(np.float32)}
            progress("Tagging", sum(one.events.read for one in written.values()) / entries)

    for friend, file in friends.items():
        with open_ntuple(file, tree) as ntuple:
            write_tree(friend, "tags", chunks(ntuple, written[friend]), overwrite, {FRIEND_OF: ntuple.identity})
    return written


def export_tagger(
    model: FilePath | Tagger, out: FilePath, *, overwrite: bool = False, progress: Progress = no_progress
) -> str:
    """Write a network as ONNX, and say how to use it."""
    prepare_file(out, _paths(model), overwrite)
    progress("Exporting", 0)
    tagger = _loaded(model)
    from hepgamma.tagging.export import export_onnx, flat_names

    difference = export_onnx(tagger, out, overwrite)
    progress("Exporting", 1)
    text = (
        f"Wrote {out}. It takes (1, {len(flat_names(tagger))}) float32, in the order of its metadata entry "
        f"'variables', and gives the probability of a B0. onnxruntime agrees with TensorFlow to {difference:.0e} in qr."
    )
    if tagger.categories:
        text += (
            "\nIts 13 category inputs must be this tagger's own, as hepgamma.tagging.flat_inputs gives them. "
            "For use in basf2, train on ntuples that hold basf2's categories, or train pair-net."
        )
    return text


def _loaded(model: FilePath | Tagger) -> Tagger:
    return model if isinstance(model, Tagger) else Tagger.load(model)


def _paths(model: FilePath | Tagger) -> list[FilePath]:
    return [] if isinstance(model, Tagger) else [model]


def _sources(data: Data, tree: str | None) -> Iterator[tuple[str, int, str]]:
    return ((ntuple.label, ntuple.entries, ntuple.identity) for ntuple in ntuples_of(data, tree))


def _unused(name: str, taken: Mapping[str, Any]) -> str:
    return _unused(f"other {name}", taken) if name in taken else name


def _contents(events: Events) -> Array:
    """1 for an event with a lepton, plus 2 for one with a kaon."""
    electron, muon, kaon = (
        events.sum(events.tracks.get(name, 0 * events.owner) > 0.8) > 0 for name in ("electronID", "muonID", "kaonID")
    )
    return ((electron | muon) + 2 * kaon).astype(np.int8)


def _friend_paths(files: Sequence[str], out: Path) -> list[Path]:
    if out.suffix == ".root" and len(files) > 1:
        raise InputError(f"Each of the {len(files)} files gets a friend of its own. Give a folder, and not {out}.")
    paths = [out] if out.suffix == ".root" else [out / (Path(file).stem + FRIEND_SUFFIX) for file in files]
    if len(set(paths)) < len(paths):
        # Grid jobs write the same name into many folders.
        common = os.path.commonpath([os.path.abspath(os.path.dirname(file)) for file in files])
        paths = [out / (os.path.relpath(file, common).removesuffix(".root") + FRIEND_SUFFIX) for file in files]
    return paths
