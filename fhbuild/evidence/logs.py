"""Finding every account of a trial's calls among the files that its agent left."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path, PurePosixPath

from attrs import evolve

from fhbuild.evidence.documents import MARKER, Document, read_document
from fhbuild.evidence.files import Unreadable, blocks, check_call_records, contains, marked_objects
from fhbuild.evidence.native import FORMATS, RELAY, Entry, Format
from fhbuild.evidence.usage import CallLog, added, has_tokens
from fhbuild.records.ledger import Call
from fhbuild.records.values import moment

RELAY_LOG = "kimi-relay.jsonl"
TRAJECTORY = "trajectory.json"
_TEXT_SUFFIXES = (".jsonl", ".ndjson", ".json", ".txt", ".log", ".out", "")
_SIGNS_OF_USAGE = (b'"usage"', b'okens"')
_SOURCES = ("atif", "exo", "mini-swe-agent", *(format.name for format in FORMATS))


class Logs:
    """Reads lazily. A file that cannot be read is passed over, and listed in `unreadable`."""

    def __init__(self, files: Sequence[Path], agent_folders: Sequence[Path]) -> None:
        homes = tuple(folder.parts for folder in agent_folders)
        self._relays = [path for path in files if path.name == RELAY_LOG]
        self._files = dict.fromkeys(
            path
            for path in files
            if path.suffix.lower() in _TEXT_SUFFIXES
            and path.name != RELAY_LOG
            and any(path.parts[: len(home)] == home for home in homes)
        )
        self._trajectories = [path for folder in agent_folders if (path := folder / TRAJECTORY) in self._files]
        self.unreadable: list[Unreadable] = []
        self.used: dict[str, list[Path]] = defaultdict(list)
        """The files of each source."""

    def relay(self) -> CallLog | None:
        self.used[RELAY.name] += self._relays
        return _log(RELAY.name, [self._read_lines(path, RELAY) for path in self._relays]) if self._relays else None

    def __iter__(self) -> Iterator[CallLog]:
        """Best first: ATIF, then each format's files together, then those files one by one."""
        found: dict[str, list[Document]] = defaultdict(list)
        for path in self._trajectories:
            self._take(path, found)
        if "atif" in found:
            yield _log("atif", found.pop("atif"))
        for path in list(self._files):
            self._take(path, found)
        sources = [source for source in _SOURCES if source in found]
        yield from (_log(source, found[source]) for source in sources)
        yield from (_log(source, [each]) for source in sources if len(found[source]) > 1 for each in found[source])
        if RELAY.name in found:
            yield _log(RELAY.name, found[RELAY.name])

    def _take(self, first: Path, found: dict[str, list[Document]]) -> None:
        """The file, and those that it refers to. Each is read once."""
        pending = deque([first])
        while pending:
            if (path := pending.popleft()) not in self._files:
                continue
            del self._files[path]
            document = self._read(path)
            if document.source is None:
                continue
            if path != first:  # The first file's totals may or may not include it.
                document.entries = [entry for entry in document.entries if not entry.is_total]
            self.used[document.source].append(path)
            # Kimi Code's sub-agents have folders beside `main`, and never make the first call.
            found[document.source].insert(0 if path.parent.name == "main" else len(found[document.source]), document)
            for name in map(PurePosixPath, document.references):
                pending += (path.parent / name, path.parent / name.name)

    def _read(self, path: Path) -> Document:
        document = self._read_document(path) if path.suffix.lower() == ".json" else None
        return document or self._read_lines(path, None)

    def _read_document(self, path: Path) -> Document | None:
        try:
            is_wanted = path.name == TRAJECTORY or contains(path, MARKER)
            document = read_document(path) if is_wanted else None
        except Unreadable as error:
            self.unreadable.append(error)
            return Document()
        return document if document and document.source else None

    def _read_lines(self, path: Path, format: Format | None) -> Document:
        entries: list[Entry] = []
        try:
            for block in blocks(path):
                format = format or _recognise(block)
                if format:
                    entries += _entries(block, format)
                    check_call_records(path, len(entries))
        except Unreadable as error:
            self.unreadable.append(error)
            entries.append(Entry(None))
        if format is None:
            return Document()
        return Document(source=format.name, entries=entries if format.has_ids else _distinct(entries))


def _entries(block: bytes, format: Format) -> Iterator[Entry]:
    for line in marked_objects(block, format.marker, format.also):
        # A broken line with the marker was a call: the harness was killed as it wrote.
        if entry := Entry(None) if line is None else format.parse(line):
            yield entry


def _recognise(block: bytes) -> Format | None:
    if not any(sign in block for sign in _SIGNS_OF_USAGE):
        return None
    for format in (*FORMATS, RELAY):
        entries = (format.parse(line) for line in marked_objects(block, format.marker, format.also) if line)
        if any(entry and (entry.usage or format is not RELAY) for entry in entries):
            return format
    return None


def _distinct(entries: Iterable[Entry]) -> list[Entry]:
    """One entry a call, in the place of its first record and with the usage of its last."""
    calls: dict[Hashable, Entry] = {}
    for index, entry in enumerate(entries):
        key = (index,) if entry.key is None else entry.key
        if earlier := calls.get(key):
            usage = entry.usage if has_tokens(entry.usage) else earlier.usage
            tools = tuple(dict.fromkeys(earlier.tools + entry.tools))
            calls[key] = Entry(usage, None, earlier.at, tools, is_rejected=entry.is_rejected or earlier.is_rejected)
        else:
            calls[key] = entry if entry.key is None else evolve(entry, key=None)
    return list(calls.values())


def _in_order(documents: Sequence[Document]) -> list[Document]:
    """Without copies, and by their first calls where all have a time."""
    if len(documents) < 2:
        return list(documents)
    unique = list({repr(document.entries): document for document in documents if document.entries}.values())
    starts = [start for document in unique if (start := moment(document.entries[0].at))]
    if len(starts) < len(unique):
        return unique
    return [document for _, document in sorted(zip(starts, unique, strict=True), key=lambda pair: pair[0])]


def _log(source: str, documents: Sequence[Document]) -> CallLog:
    documents = _in_order(documents)
    entries = _distinct(chain.from_iterable(document.entries for document in documents))
    totals = [entry.usage for entry in entries if entry.is_total]
    served = [
        entry
        for entry in entries
        if not entry.is_total and (has_tokens(entry.usage) or (entry.usage is None and not entry.is_rejected))
    ]
    # In a harness's own log, only a record with counts is a turn.
    listed = served if source == "atif" else [entry for entry in served if entry.usage]
    return CallLog(
        source=source,
        calls=tuple(_call(number, entry) for number, entry in enumerate(listed, 1)),
        unmeasured=len(served) - len(listed),
        merged=sum(document.merged for document in documents),
        totals=added(totals),
        knows_first_call=all(document.knows_first_call for document in documents[:1]),
    )


def _call(number: int, entry: Entry) -> Call:
    at = moment(entry.at)
    started_at = at.isoformat().replace("+00:00", "Z") if at else ""
    return Call(id=number, started_at=started_at, outcome="served", usage=entry.usage, tool_calls=entry.tools)
