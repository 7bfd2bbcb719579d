"""Finds a model's files, in a folder or at one commit on the Hugging Face Hub."""

import glob
import os
import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants
from huggingface_hub.errors import CachedRepoTreeNotFoundError
from huggingface_hub.utils.tqdm import disable_progress_bars

from plait.lm.errors import InputError, name_some
from plait.lm.files import hub_failures

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_COMMIT = re.compile(r"[0-9a-f]{40}")
# The cache keeps a revision as a file of that name. Git allows none of these in one.
_NOT_IN_A_REVISION = re.compile(r"^$|^[./]|/$|\.\.|[\0- \x7f\ud800-\udfff]")


def could_be_id(name: str) -> bool:
    return _HUB_ID.fullmatch(name) is not None


def is_id(name: str | os.PathLike[str]) -> bool:
    """A folder is preferred to a model of the same name on the Hub."""
    return isinstance(name, str) and could_be_id(name) and not os.path.exists(name)


def is_commit(revision: object) -> bool:
    return isinstance(revision, str) and _COMMIT.fullmatch(revision) is not None


def locate(
    id_or_folder: str | os.PathLike[str], revision: str | None = None
) -> "Folder | Snapshot":
    """Where the files of a model or an adapter are to be had. Nothing is downloaded yet."""
    name = os.fspath(id_or_folder)
    if revision is not None and (
        not isinstance(revision, str) or _NOT_IN_A_REVISION.search(revision)
    ):
        raise InputError(f"the revision must name a branch, a tag or a commit, but is {revision!r}")
    if is_id(id_or_folder):
        return Snapshot(name, revision or constants.DEFAULT_REVISION)
    path = Path(os.path.expanduser(name))
    if os.path.isfile(path):
        raise InputError(f"{name} is a file; give the folder that holds it")
    if not name or not os.path.isdir(path):
        raise InputError(f"there is no folder {name!r}, nor is it a Hugging Face id (owner/name)")
    if revision is not None:
        raise InputError(f"{name} is a folder, and only a model on the Hub has a revision")
    return Folder(path)


@dataclass(frozen=True)
class Folder:
    """A folder of the user's. Its readers report whatever it lacks."""

    folder: Path
    commit = None

    def fetch_small(self, required: Collection[str], others: Collection[str] = ()) -> None:
        pass

    def fetch_weights(self, names: Collection[str]) -> None:
        pass


class Snapshot:
    """One commit of a repository on the Hub, or in the cache if the Hub does not answer."""

    def __init__(self, repository: str, revision: str) -> None:
        self._repository, self._revision = repository, revision
        # Why the Hub gave no answer, if it gave none.
        self._failure: str | None = None
        # All the commit's files. A cache that another program filled may not list them.
        self._listing: set[str] | None = None
        try:
            self.commit = self._ask_hub()
        # The client's errors have no common base, and it passes on those of other libraries.
        except Exception as error:
            self._failure = hub_failures.cause_of(error, revision)
            self.commit = self._ask_cache()

    @property
    def folder(self) -> Path:
        return self._cache / "snapshots" / self.commit

    def fetch_small(self, required: Collection[str], others: Collection[str] = ()) -> None:
        """Gets those of the files that the repository has.

        With neither the Hub nor a listing to ask, it is taken to have the `required` ones.
        """
        if self._listing is None:
            # A link with nothing behind it shows that the repository has the file.
            linked = [name for name in others if os.path.lexists(self.folder / name)]
            names = [name for name in [*required, *linked] if not self._is_known_absent(name)]
        else:
            names = [name for name in [*required, *others] if name in self._listing]
        self._fetch(names, show_progress=False)

    def fetch_weights(self, names: Collection[str]) -> None:
        """Downloads the weights. Until they are there, offline use keeps to an earlier commit."""
        if self._listing is not None and (absent := set(names) - self._listing):
            is_pickled = any(name.endswith(".bin") for name in self._listing)
            hint = "; its .bin files can run code, so convert them to safetensors" * is_pickled
            raise InputError(f"{self._repository} has no {name_some(absent)} on the Hub{hint}")
        self._fetch(names, show_progress=True)
        if self._failure is None and self._cached_commit() != self.commit:
            self._point_cache_here()

    @property
    def _cache(self) -> Path:
        return Path(constants.HF_HUB_CACHE, f"models--{self._repository.replace('/', '--')}")

    def _ask_hub(self) -> str:
        # The client's own requests for this wait for ever on a server that does not answer.
        try:
            info = huggingface_hub.model_info(
                self._repository, revision=self._revision, timeout=constants.HF_HUB_ETAG_TIMEOUT
            )
        except (KeyError, TypeError):
            raise hub_failures.InvalidResponseError from None
        if not is_commit(info.sha) or info.siblings is None:
            raise hub_failures.InvalidResponseError
        self._listing = {file.rfilename for file in info.siblings}
        return str(info.sha)

    def _ask_cache(self) -> str:
        if (commit := self._cached_commit()) is None:
            raise InputError(
                f"{self._repository} is neither a folder nor in the cache, and {self._failure}"
            ) from None
        with suppress(CachedRepoTreeNotFoundError):
            tree = huggingface_hub.get_cached_repo_tree(self._repository, revision=commit)
            self._listing = {file.path for file in tree}
        return commit

    def _cached_commit(self) -> str | None:
        with suppress(OSError, ValueError):
            commit = self._revision
            if not is_commit(commit):
                commit = (self._cache / "refs" / self._revision).read_text("ascii").strip()
            if is_commit(commit) and (self._cache / "snapshots" / commit).is_dir():
                return commit
        return None

    def _point_cache_here(self) -> None:
        with self._downloading(show_progress=False):
            huggingface_hub.resolve_revision(self._repository, revision=self._revision)

    def _is_known_absent(self, name: str) -> bool:
        found = huggingface_hub.try_to_load_from_cache(self._repository, name, revision=self.commit)
        return found is huggingface_hub._CACHED_NO_EXIST

    def _fetch(self, names: Collection[str], *, show_progress: bool) -> None:
        if not (missing := [name for name in names if not os.path.isfile(self.folder / name)]):
            return
        if self._failure is not None:
            raise InputError(
                f"{self._repository} is only partly downloaded: the cache lacks "
                f"{name_some(missing)}, and {self._failure}"
            )
        if self._cached_commit() is None:
            self._point_cache_here()
        with self._downloading(show_progress=show_progress):
            huggingface_hub.snapshot_download(
                self._repository,
                revision=self.commit,
                allow_patterns=[glob.escape(name) for name in missing],
            )
            # If the Hub fails it, that call settles for what is cached. This one raises.
            for name in missing:
                huggingface_hub.hf_hub_download(self._repository, name, revision=self.commit)

    @contextmanager
    def _downloading(self, *, show_progress: bool) -> Iterator[None]:
        try:
            with warnings.catch_warnings():
                # The client would only warn, and then fill the disk.
                warnings.filterwarnings("error", hub_failures.NO_ROOM_WARNING)
                warnings.filterwarnings("ignore", "Cannot (dis|en)able progress bars")
                with nullcontext() if show_progress else disable_progress_bars():
                    yield
        except Exception as error:
            cause = hub_failures.cause_of(error, self._revision)
            raise InputError(f"cannot download {self._repository}: {cause}") from None
