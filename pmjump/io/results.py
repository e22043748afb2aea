"""One input's results in a folder, with a record of what made them, so that nothing else is ever replaced."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path

from pmjump import __version__
from pmjump.io.archive import FORMAT_VERSION
from pmjump.io.atomic import replacing
from pmjump.io.checkpoint import UNFINISHED, Checkpoint
from pmjump.io.digests import digest_of_file
from pmjump.io.formats import split_name
from pmjump.io.locks import claimed

type Settings = Mapping[str, object]
# From a result's name to the path at which to write it.
type Placer = Callable[[str], Path]

_ANY_SUFFIX = ".*"


@dataclass(frozen=True)
class Record:
    """What made some results.

    Attributes
    ----------
    pmjump, input, settings
        The version, the input's digest, and the settings.
    notes
        What the user was told.
    files, replaced
        Each result's digest by its name, and the digests of the files whose place they took.
    """

    pmjump: str
    input: str
    settings: Settings
    notes: Sequence[str] = ()
    files: Mapping[str, str] = field(default_factory=dict)
    replaced: Sequence[str] = ()


@dataclass(frozen=True)
class ResultFolder:
    """The place of one input's results.

    Attributes
    ----------
    names
        Of the files that may be written, each after `prefix`. One that ends in .* may have any suffix.
    input, settings
        The input's digest, and whatever else the results depend on.
    sources
        The files that are read, which are never replaced.
    work
        The folder for work in progress; by default, one among the results that is named after `prefix`.
    stored_record
        Reads the record from one of the results, for those that were written without a file for it.
    """

    path: Path
    names: Sequence[str]
    input: str
    settings: Settings
    prefix: str = ""
    sources: Sequence[Path] = ()
    overwrite: bool = False
    record_name: str = "record.json"
    work: Path | None = None
    stored_record: Callable[["ResultFolder"], Record | None] | None = None

    def file(self, name: str) -> Path:
        return self.path / f"{self.prefix}{name}"

    @property
    def _record_file(self) -> Path:
        return self.file(self.record_name)

    @property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.work or self.path / f"{UNFINISHED}-{self.prefix}".rstrip("-"))

    def record(self) -> Record | None:
        try:
            stored = json.loads(self._record_file.read_bytes())
            return Record(**{own.name: stored[own.name] for own in fields(Record) if own.name in stored})
        except (OSError, ValueError, TypeError):
            return self.stored_record(self) if self.stored_record else None

    def present(self) -> list[Path]:
        """The files that have a result's name."""
        found = [self.file(name) for name in self.names if self.file(name).exists()]
        stems = {self.file(name).stem.lower() for name in self.names if name.endswith(_ANY_SUFFIX)}
        if stems and self.path.is_dir():
            found += sorted(path for path in self.path.iterdir() if split_name(path)[0].lower() in stems)
        return found

    def is_finished(self) -> bool:
        """Whether the whole, untouched results of this input and these settings are there.

        Those of another version of pmjump count, unless they may be overwritten.
        """
        record = self.record()
        if record is None or not record.files or (self.overwrite and record.pmjump != __version__):
            return False
        if record.input != self.input or record.settings != json.loads(json.dumps(self.settings)):
            return False
        files = {self.path / name: digest for name, digest in record.files.items()}
        return all(path.is_file() and digest_of_file(path) == digest for path, digest in files.items())

    def require_room(self) -> None:
        """Refuse to replace an input, or anything but the untouched results of this same input."""
        if blocking := [path for path in (self.path, *self.path.parents) if path.is_file()]:
            raise NotADirectoryError(f"{blocking[0]} is a file. Name a folder for the results.")
        record = self.record()
        is_own = record is not None and record.input == self.input
        known = {*record.files.values(), *record.replaced} if record else set()
        for path in [*self.present(), *filter(Path.exists, [self._record_file])]:
            if any(source.exists() and path.samefile(source) for source in self.sources):
                raise FileExistsError(f"{path} is an input, and has the name of a result. Choose another folder.")
            if not (self.overwrite or (is_own and (path == self._record_file or digest_of_file(path) in known))):
                raise FileExistsError(
                    f"{path} would be replaced, and it is not an unedited result for this input. "
                    "Choose another folder, or pass --overwrite."
                )

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other commands from these results, which they may have changed until now."""
        with claimed(self._record_file, what=f"the results {self.file('*')}"):
            yield

    @contextmanager
    def writing(self, notes: Sequence[str] = ()) -> Iterator[Placer]:
        """Earlier results stay until all of the new ones are complete."""
        earlier = self.record()
        partials = dict[Path, Path]()
        with ExitStack() as stack:

            def place(name: str) -> Path:
                partials[self.file(name)] = stack.enter_context(replacing(self.file(name)))
                return partials[self.file(name)]

            yield place
            # Someone may have edited or added a file while the work went on.
            self.require_room()
            files = {path.name: digest_of_file(partial) for path, partial in partials.items()}
            # The record takes its place first and knows the old files too, so a kill in between leaves none unknown.
            replaced = list(map(digest_of_file, self.present()))
            record = Record(__version__, self.input, dict(self.settings), notes, files, replaced)
            text = json.dumps({"pmjump_format": FORMAT_VERSION, **asdict(record)}, indent=1)
            stack.enter_context(replacing(self._record_file)).write_text(text)
        for path in self.present():
            if earlier and path.name in earlier.files and path not in partials:
                path.unlink()
        self.checkpoint.clear()
