"""Finds the files of a checkpoint, and refuses one that is not whole.

Each shard of a model is a valid file by itself, so a download that has stopped halfway looks like a
smaller model. Two things show that more should be there: an index, which names every tensor and its
file, and names such as model-00001-of-00003.safetensors. Where there is an index it decides, since
some published models have gaps in their numbering.

A folder may also hold the same weights twice, in another precision or for another library. The
files that transformers would read are taken, and the rest are reported as left out.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from gdrclient._library import Error, invalid_argument

_SUFFIX = ".safetensors"
_INDEX = re.compile(r".*\.safetensors(\.\w+)?\.index(\.\w+)?\.json")
_PLAIN_INDEX_SUFFIX = ".safetensors.index.json"
_NUMBERED = re.compile(r"(.*[-_.])(\d{1,6})([-_]of[-_](\d{1,6})(?:\.\w+)?\.safetensors)")
# What browsers, curl's wrappers, rclone and model hubs append to a file until it is whole.
_UNFINISHED = re.compile(
    r".*\.safetensors(\.\w+)?\.(incomplete|part|partial|crdownload|download|tmp|aria2)"
)
_OTHER_FORMATS = (".bin", ".pt", ".pth", ".ckpt", ".gguf", ".h5", ".msgpack", ".onnx")
_NAMES_SHOWN = 3

LFS_POINTER = b"version https://git-lfs"
FINISH_DOWNLOAD = "Finish the download, or fetch the model again."
_GIVE_FILES = "Give whole .safetensors files, their .index.json, or their folder."
_FINISH_OR_ALLOW = "Finish the download and give all the shards, or give --partial to load a part."


class Checkpoint(NamedTuple):
    """The files to load, the tensors that indexes promise in them, and remarks for the user."""

    files: list[Path]
    promised: dict[str, Path]
    notes: list[str]


def cannot_load(path: Path, problem: object, remedy: str = _GIVE_FILES) -> Error:
    return invalid_argument(f"cannot load {path}: {problem}", remedy)


def _list_some(names: Iterable[object]) -> str:
    ordered = sorted(name.name if isinstance(name, Path) else str(name) for name in names)
    rest = len(ordered) - _NAMES_SHOWN
    return ", ".join(ordered[:_NAMES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")


def _visible_entries(folder: Path) -> list[Path]:
    """Hidden files are never weights. macOS, for one, adds a ._NAME beside each file it copies."""
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


def _check_present(file: Path) -> None:
    if file.is_symlink() and not file.exists():
        raise cannot_load(
            file,
            f"it is a link to {file.readlink()}, which does not exist",
            "Finish the download. In a container, mount the folder that the link leads to as well.",
        )
    if file.exists() and not file.is_file():
        raise cannot_load(file, "it is not a regular file")
    # aria2 gives a file its whole size at once, and keeps this one beside it until it is filled.
    if file.with_name(f"{file.name}.aria2").exists():
        raise cannot_load(file, "aria2 has not finished downloading it", FINISH_DOWNLOAD)


def _read_index(path: Path) -> dict[str, Path]:
    """Return the file of each tensor."""
    _check_present(path)
    content = path.read_bytes()
    remedy = "Fetch the index again."
    if content.startswith(LFS_POINTER):
        raise cannot_load(path, "it is a Git LFS pointer, not an index", "Run 'git lfs pull'.")
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as problem:
        reason = f"is cut short or is not JSON ({problem})" if content.strip() else "is empty"
        raise cannot_load(path, f"the index {reason}", remedy) from None
    weight_map = document.get("weight_map") if isinstance(document, dict) else None
    if not isinstance(weight_map, dict) or not weight_map:
        raise cannot_load(path, "it has no weight_map, so it is not the index of a checkpoint")
    for tensor, name in weight_map.items():
        if not isinstance(name, str) or not name or not name.isprintable():
            raise cannot_load(path, f"the index gives no file name for {tensor!r}", remedy)
    files = {name: path.parent / name for name in set(weight_map.values())}
    return {tensor: files[name] for tensor, name in weight_map.items()}


def _first_word(path: Path) -> str:
    """Return "model" for model.safetensors, its index, its shards and its variants."""
    numbered = _NUMBERED.fullmatch(path.name)
    return (numbered[1][:-1] if numbered else path.name).partition(".")[0]


def _unsharded_name(path: Path) -> str:
    """Return "model" or "model.fp16", whether or not the file is a shard."""
    name = path.name
    if numbered := _NUMBERED.fullmatch(name):
        name = numbered[1][:-1] + name[numbered.end(4) :]
    return name.replace(_SUFFIX, "")


def _drop_other_forms(files: Sequence[Path]) -> list[Path]:
    """Leave out model.fp16 beside model, and Mistral's consolidated files beside either."""
    names = set(map(_unsharded_name, files))
    has_model = any(_first_word(file) == "model" for file in files)

    def is_other_form(file: Path) -> bool:
        base, _, variant = _unsharded_name(file).rpartition(".")
        is_variant = base in names and not variant.isdigit()
        return is_variant or (has_model and _first_word(file) == "consolidated")

    return [file for file in files if not is_other_form(file)]


def _choose_index(folder: Path, entries: Sequence[Path], files: Sequence[Path]) -> Path | None:
    """Return the index of the model that `files` belong to, if the folder has one."""
    indexes = [path for path in entries if _INDEX.fullmatch(path.name)]
    plain = [path for path in indexes if path.name.endswith(_PLAIN_INDEX_SUFFIX)]
    if plain or any("." not in _unsharded_name(file) for file in files):
        indexes = plain
    if any(_first_word(path) == "model" for path in (*indexes, *files)):
        indexes = [path for path in indexes if _first_word(path) != "consolidated"]
    if len(indexes) > 1:
        problem = f"it holds several models ({_list_some(indexes)})"
        raise cannot_load(folder, problem, "Give the index of the one that you want.")
    return indexes[0] if indexes else None


def _unfinished_downloads(folder: Path) -> list[Path]:
    return [path for path in _visible_entries(folder) if _UNFINISHED.fullmatch(path.name)]


def _mention_downloads(folder: Path) -> str:
    """Hugging Face's partial files have no telling name, so they can only explain a failure."""
    partial_files = [
        *_unfinished_downloads(folder),
        *folder.glob(".cache/huggingface/download/*.incomplete"),
        *folder.resolve().parent.parent.glob("blobs/*.incomplete"),
    ]
    return ", and a download into the folder has not finished" if partial_files else ""


def _holds_no_model(folder: Path, entries: Sequence[Path]) -> Error:
    problem = f"it has no safetensors files{_mention_downloads(folder)}"
    if others := [path for path in entries if path.suffix in _OTHER_FORMATS]:
        remedy = f"Fetch the model's safetensors files, or convert {_list_some(others)}."
    elif inner := {path.parent for path in folder.glob(f"*/*{_SUFFIX}")}:
        remedy = f"Give one of the folders in it that have some: {_list_some(inner)}."
    else:
        remedy = _GIVE_FILES
    return cannot_load(folder, problem, remedy)


def _enter_hub_cache(folder: Path) -> Path:
    """Turn a models--OWNER--NAME folder of Hugging Face's cache into its main revision's."""
    reference, snapshots = folder / "refs/main", folder / "snapshots"
    if not (snapshots.is_dir() and (reference.is_file() or (folder / "blobs").is_dir())):
        return folder
    if not reference.is_file():
        remedy = f"Give one of the folders in {snapshots}: {_list_some(snapshots.iterdir())}."
        raise cannot_load(folder, "this cache does not have the revision main", remedy)
    return snapshots / reference.read_text(errors="replace").strip()


def _check_numbering(files: Collection[Path]) -> None:
    """Refuse files whose names say that there are more of them."""
    series: dict[tuple[str, str], dict[int, Path]] = {}
    for file in files:
        if numbered := _NUMBERED.fullmatch(file.name):
            series.setdefault((numbered[1], numbered[3]), {})[int(numbered[2])] = file
    for (start, end), shards in series.items():
        example = shards[min(shards)]
        count = int(re.findall(r"\d+", end)[0])
        width = len(example.name) - len(start) - len(end)
        # Of the models that count from 0, some end at the count and some just below it. Only an
        # index could tell which, so the last shard is asked for either way.
        if missing := [f"{start}{n:0{width}}{end}" for n in range(1, count + 1) if n not in shards]:
            problem = f"the checkpoint lacks {_list_some(missing)}"
            problem += _mention_downloads(example.parent)
            raise cannot_load(example.parent, problem, _FINISH_OR_ALLOW)


class _Search:
    """Gathers the files that the user's paths stand for."""

    def __init__(self, is_partial: bool) -> None:
        self.is_partial = is_partial
        self.indexed: list[Path] = []
        self.loose: list[Path] = []
        self.promised: dict[str, Path] = {}
        self.notes: list[str] = []

    def add_index(self, path: Path) -> set[Path]:
        weight_map = _read_index(path)
        shards = set(weight_map.values())
        if missing := {shard for shard in shards if not (shard.exists() or shard.is_symlink())}:
            problem = f"{len(missing)} of its {len(shards)} shards cannot be found "
            problem += f"({_list_some(missing)}){_mention_downloads(path.parent)}"
            if not self.is_partial or missing == shards:
                raise cannot_load(path, problem, FINISH_DOWNLOAD)
        self.indexed += sorted(shards - missing)
        self.promised |= {name: file for name, file in weight_map.items() if file not in missing}
        return shards

    def add_folder(self, folder: Path) -> None:
        entries = _visible_entries(folder)
        files = [path for path in entries if path.suffix == _SUFFIX]
        if index := _choose_index(folder, entries, files):
            single = folder / index.name.removesuffix(".index.json")
            if single in files and single not in _read_index(index).values():
                problem = f"it holds both {single.name} and {index.name}, from different saves"
                raise cannot_load(folder, problem, "Give the one that you want.")
            chosen: Collection[Path] = self.add_index(index)
        else:
            chosen = _drop_other_forms(files)
            if not chosen:
                raise _holds_no_model(folder, entries)
            if not self.is_partial and (unfinished := _unfinished_downloads(folder)):
                problem = f"a download into it has not finished ({_list_some(unfinished)})"
                raise cannot_load(folder, problem, "Finish the download, or delete that file.")
            self.loose += chosen
            others = [file for file in chosen if _first_word(file) != "model"]
            if 0 < len(others) < len(chosen):
                self.notes.append(
                    f"also loading {_list_some(others)}; name the files if that is not wanted"
                )
        if left_out := set(files).difference(chosen):
            self.notes.append(f"leaving out {_list_some(left_out)}, as no part of this checkpoint")

    def _indexes_beside(self, folder: Path) -> list[Path]:
        try:
            return [path for path in _visible_entries(folder) if _INDEX.fullmatch(path.name)]
        except OSError:
            # One may read a file in a folder that one may not list.
            return []

    def check_loose_files(self) -> None:
        """Hold the files that no index was given for against the indexes that lie beside them."""
        given = {file.resolve() for file in (*self.indexed, *self.loose)}
        unindexed = set(self.loose)
        for folder in dict.fromkeys(file.parent for file in self.loose):
            for index in self._indexes_beside(folder):
                try:
                    weight_map = _read_index(index)
                except OSError:
                    # Naming the shards is the way around a broken index. Their numbers still count.
                    continue
                shards = set(weight_map.values())
                if shards.isdisjoint(self.loose):
                    continue
                unindexed -= shards
                missing = {shard for shard in shards if shard.resolve() not in given}
                self._check_given(index, missing)
                self.promised |= {n: f for n, f in weight_map.items() if f not in missing}
        if not self.is_partial:
            _check_numbering(unindexed)

    def _check_given(self, index: Path, missing: Collection[Path]) -> None:
        if not missing or self.is_partial:
            return
        problem = f"{index.name} also lists {_list_some(missing)}"
        # One file that is not named like a shard was chosen on purpose, not missed by a pattern.
        if len(self.loose) > 1 or _NUMBERED.fullmatch(self.loose[0].name):
            raise cannot_load(
                index.parent, f"not all shards are given: {problem}", _FINISH_OR_ALLOW
            )
        self.notes.append(f"{self.loose[0]} is only a part of a model: {problem}")


def find(paths: Sequence[Path], is_partial: bool) -> Checkpoint:
    """Return the checkpoint that files, indexes and folders stand for.

    Shards may be missing only if `is_partial`.
    """
    search = _Search(is_partial)
    for path in paths:
        if path.is_dir():
            search.add_folder(_enter_hub_cache(path))
        elif path.suffix == ".json":
            search.add_index(path)
        else:
            _check_present(path)
            path.stat()
            search.loose.append(path)
    search.check_loose_files()
    files = {file.resolve(): file for file in (*search.indexed, *search.loose)}
    for file in files.values():
        _check_present(file)
    return Checkpoint(list(files.values()), search.promised, search.notes)


def check_tensors(checkpoint: Checkpoint, found: Collection[str]) -> None:
    """Refuse a checkpoint whose files lack a tensor that its index names."""
    if missing := [name for name in checkpoint.promised if name not in found]:
        file = checkpoint.promised[missing[0]]
        lacked = _list_some(repr(name) for name in missing if checkpoint.promised[name] == file)
        raise cannot_load(
            file,
            f"it lacks {lacked}, which the index says that it has",
            "The shard and the index are from different saves. Fetch or save the model again.",
        )
