"""Finds the files that a user means: by their own names, in a folder, or on the Hub."""

import glob
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import huggingface_hub
from huggingface_hub import constants

from plait.lm.data.reading import ROW_SUFFIXES, kind_of
from plait.lm.data.records import DataWarnings
from plait.lm.errors import InputError, name_some
from plait.lm.files import hub_failures

PathLike = str | os.PathLike[str]
Sources = PathLike | Sequence[PathLike]

_TEXT_SUFFIXES = (".txt", ".md")
_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w./-]*))?(?::(.+))?", re.ASCII)
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "validation", "val", "dev", "eval"), "validation"),
    "test": "test",
}
# These describe a data set, and are no part of it.
_DESCRIPTION = re.compile(r"(readme|licen[cs]e)(\..*)?|(dataset_infos?|dataset_dict|state)\.json")


@dataclass
class DataFiles:
    """`validation` has the files that a folder sets aside for that."""

    main: list[Path] = field(default_factory=list)
    validation: list[Path] = field(default_factory=list)


def as_names(sources: Sources) -> list[str]:
    listed = [sources] if isinstance(sources, str | os.PathLike) else sources
    return [os.path.expanduser(source) for source in listed]


def is_hub_name(name: str) -> bool:
    """Whether `name` is a data set on the Hub.

    A mistyped path looks like one too, so any sign of a path counts against it.
    """
    match = _HUB_NAME.fullmatch(name)
    if match is None or os.path.exists(name.partition("/")[0]):
        return False
    return kind_of(match[1]) not in (*ROW_SUFFIXES, *_TEXT_SUFFIXES)


def find_files(sources: Sources, warnings: DataWarnings, *, to_measure: bool = False) -> DataFiles:
    """With `to_measure`, a folder's main files are those for validation or tests, if it has any."""
    files = DataFiles()
    for name in as_names(sources):
        if os.path.isdir(name):
            folder = Path(name)
            main, validation = _choose(_names_in(folder), name, warnings, to_measure)
        elif is_hub_name(name):
            folder, main, validation = _download(name, warnings, to_measure)
        else:
            folder, main, validation = Path(), [name], []
        files.main += [folder / entry for entry in main]
        files.validation += [folder / entry for entry in validation]
    return files


def _names_in(folder: Path) -> list[str]:
    # Unlike pathlib's, this glob follows links to folders and leaves hidden ones out.
    names = glob.glob("**", root_dir=folder, recursive=True)
    return [name for name in names if not (folder / name).is_dir()]


def _choose(
    names: Iterable[str], origin: str, warnings: DataWarnings, to_measure: bool
) -> tuple[list[str], list[str]]:
    usable = []
    for name in sorted(names):
        parts = PurePosixPath(name.lower()).parts
        if any(part.startswith(".") for part in parts) or _DESCRIPTION.fullmatch(parts[-1]):
            continue
        if kind_of(name) in (*ROW_SUFFIXES, *_TEXT_SUFFIXES):
            usable.append(name)
        else:
            warnings.add(f"{origin}/{name}", "left out, since its kind of file is not read")
    has_train = "train" in (_split_of(name, any_word=True) for name in usable)
    splits: dict[str | None, list[str]] = {}
    for name in usable:
        splits.setdefault(_split_of(name, any_word=has_train), []).append(name)
    order = ("validation", "test", "train", None) if to_measure else ("train", None)
    if not (chosen := [split for split in order if split in splits]):
        kinds = ", ".join((*ROW_SUFFIXES, *_TEXT_SUFFIXES))
        found = "only files for validation or tests" if splits else f"no data file ({kinds})"
        raise InputError(f"{origin} holds {found}")
    if chosen[0] is not None:
        for name in splits.get(None, []):
            warnings.add(f"{origin}/{name}", f"left out, since other files are named {chosen[0]}")
    else:
        for split, fate in ("test", "left out"), ("validation", "set aside"):
            for name in splits.get(split, []):
                warnings.add(f"{origin}/{name}", f"{fate}, since it is named as {split} data")
    return splits[chosen[0]], [] if to_measure else splits.get("validation", [])


def _split_of(name: str, *, any_word: bool) -> str | None:
    """The split that a file's name or folder gives, if any.

    A word such as "dev" may only describe the contents, so unless `any_word` only the last word of
    the name counts.
    """
    *folders, file = name.lower().split("/")
    stem = file.removesuffix(".gz").rpartition(".")[0]
    words = [word for word in re.findall("[a-z]+", stem) if word != "of"]
    if kind_of(file) not in ROW_SUFFIXES:
        words = [stem]
    elif not any_word:
        words = words[-1:]
    return next((_SPLITS[word] for word in [*folders, *words] if word in _SPLITS), None)


def _download(
    name: str, warnings: DataWarnings, to_measure: bool
) -> tuple[Path, list[str], list[str]]:
    match = _HUB_NAME.fullmatch(name)
    assert match is not None
    repository, revision = match[1], match[2] or constants.DEFAULT_REVISION
    names, failure = _listing(repository, revision)
    if part := (match[3] or "").strip("/"):
        names = [entry for entry in names if entry == part or entry.startswith(f"{part}/")]
    if names == [part]:
        main, validation = names, list[str]()
    else:
        main, validation = _choose(names, name, warnings, to_measure)
    # Several folders or formats are as a rule several versions of the data.
    if len({(PurePosixPath(entry).parent, kind_of(entry)) for entry in main}) > 1:
        raise InputError(
            f"{name} has several subsets, from {main[0]} to {main[-1]}; name a folder or a file "
            f"of it, as in {repository}:{main[0].partition('/')[0]}"
        )
    try:
        snapshot = huggingface_hub.snapshot_download(
            repository,
            repo_type="dataset",
            revision=revision,
            allow_patterns=[glob.escape(entry) for entry in main + validation],
            local_files_only=failure is not None,
        )
    except Exception as error:
        raise InputError(f"cannot download {name}: {failure or _cause(error, revision)}") from None
    if missing := [entry for entry in main + validation if not Path(snapshot, entry).is_file()]:
        raise InputError(
            f"cannot download {name_some(missing)} of {name}: {failure or 'try again'}"
        )
    return Path(snapshot), main, validation


def _listing(repository: str, revision: str) -> tuple[list[str], str | None]:
    """The names of all the files, and why the Hub did not give them, if the cache had to."""
    try:
        info = huggingface_hub.dataset_info(
            repository, revision=revision, timeout=constants.HF_HUB_ETAG_TIMEOUT
        )
        return [file.rfilename for file in info.siblings or ()], None
    # The client's errors have no common base, and it passes on those of other libraries.
    except Exception as error:
        failure = _cause(error, revision)
    try:
        tree = huggingface_hub.get_cached_repo_tree(
            repository, repo_type="dataset", revision=revision
        )
        return [file.path for file in tree], failure
    except Exception:
        raise InputError(
            f"{repository} is neither a file, a folder nor in the cache, and {failure}"
        ) from None


def _cause(error: Exception, revision: str) -> str:
    return hub_failures.cause_of(error, revision).replace("no such model", "no such data set")
