"""Finding every account of a trial's calls among the files that its agent left."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path, PurePosixPath

from attrs import evolve

from fhbuild.evidence.documents import MARKER, Document, read_document
from fhbuild.evidence.files import Unreadable, blocks, check_call_records, contains, marked_objects, read_ends
from fhbuild.evidence.native import FORMATS, RELAY, Entry, Format, closing_error
from fhbuild.evidence.usage import UNKNOWN, CallLog, added, has_tokens, known_sum
from fhbuild.records.ledger import Call, Usage
from fhbuild.records.results import Correction
from fhbuild.records.tries import TRAJECTORY
from fhbuild.records.values import moment

RELAY_LOG = "kimi-relay.jsonl"
_TEXT_SUFFIXES = (".jsonl", ".ndjson", ".json", ".txt", ".log", ".out", "")
_OPENING_BYTES = 2**15
"""Most logs show their format by then, which spares a search of the rest for every other format."""
_CLOSING_BYTES, _CLOSING_LINES = 2**15, 8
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
        self._all_files = set(self._files)
        self._streams = [path for path in self._files if path.parent in agent_folders]
        self._trajectories = [path for folder in agent_folders if (path := folder / TRAJECTORY) in self._files]
        self.unreadable: list[Unreadable] = []
        self.used: dict[str, list[Path]] = defaultdict(list)
        """The files of each source."""

    def relay(self) -> CallLog | None:
        self.used[RELAY.name] += self._relays
        return _log(RELAY.name, [self._read_lines(path, RELAY) for path in self._relays]) if self._relays else None

    def closing_error(self) -> tuple[Path, str] | None:
        """The failed model call on which a harness's own stream of events ends, if it does."""
        for path in (path for path in self._streams if path.suffix.lower() != ".json"):
            with suppress(Unreadable):
                if message := closing_error(read_ends(path, _CLOSING_BYTES).splitlines()[-_CLOSING_LINES:]):
                    return path, message
        return None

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
        pending = deque([(first, "first")])
        while pending:
            path, role = pending.popleft()
            if path not in self._files:
                continue
            del self._files[path]
            document = self._read(path)
            if document.source is None:
                continue
            document.is_continuation = role == "continuation"
            if role == "subagent":  # Its parent's totals may or may not include it.
                document.entries = [entry for entry in document.entries if not entry.is_total]
            self.used[document.source].append(path)
            # Kimi Code's sub-agents have folders beside `main`, and never make the first call.
            found[document.source].insert(0 if path.parent.name == "main" else len(found[document.source]), document)
            references = [(name, "subagent") for name in document.subagents]
            if document.continuation:
                references.append((document.continuation, "subagent" if role == "subagent" else "continuation"))
            for name, kind in references:
                places = (path.parent / name, path.parent / PurePosixPath(name).name)
                pending += ((place, kind) for place in places)
                is_embedded = kind == "subagent" and document.embeds_subagents
                document.absent += not is_embedded and self._all_files.isdisjoint(places)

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
                format = format or _recognise(block[: block.find(b"\n", _OPENING_BYTES) + 1]) or _recognise(block)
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
            calls[key] = evolve(earlier, usage=usage, tools=tools, is_rejected=entry.is_rejected or earlier.is_rejected)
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


def _own_totals(documents: Sequence[Document]) -> Usage:
    """A continuation's totals are of the whole run so far, unless they are plainly of its own steps."""
    whole: list[Usage | None] = []
    for document in sorted(documents, key=lambda document: document.is_continuation):
        stated = [entry.usage for entry in document.entries if entry.is_total]
        if document.is_continuation and stated:
            size, steps = (
                added(stated).input_tokens,
                added(each.usage for each in document.entries if not each.is_total),
            )
            if size != steps.input_tokens and (size or 0) >= (added(whole).input_tokens or 0):
                whole = []
        whole += stated
    return added(whole)


def _log(source: str, documents: Sequence[Document]) -> CallLog:
    totals, absent = _own_totals(documents), sum(document.absent for document in documents)
    documents = _in_order(documents)
    records = list(chain.from_iterable(document.entries for document in documents))
    entries = _distinct(records)
    served = [
        entry
        for entry in entries
        if not entry.is_total and (has_tokens(entry.usage) or (entry.usage is None and not entry.is_rejected))
    ]
    # In a harness's own log, only a record with counts is a turn.
    listed = [entry for entry in served if entry.usage or entry.problem]
    corrections: list[Correction] = ["usage_reading"] if any(entry.is_respelled for entry in entries) else []
    if source == "atif":
        size = known_sum(entry.usage.input_tokens for entry in listed if entry.usage)
        is_all_measured = size is not None and size == totals.input_tokens
        if absent or any(each.is_continuation for each in documents) or (is_all_measured and listed != served):
            corrections.append("atif_totals")
        # Steps without counts are then parts of the measured calls.
        served = listed = listed if is_all_measured else served
        if absent and (totals.input_tokens or 0) <= (size or 0):
            totals = UNKNOWN  # They leave out the absent file's calls too.
    elif source == "dsh" and (len(entries) < len(records) or any(entry.is_side_call for entry in entries)):
        corrections.append("dsh_calls")
    return CallLog(
        source=source,
        calls=tuple(_call(number, entry) for number, entry in enumerate(listed, 1)),
        unmeasured=len(served) - len(listed) + absent,
        merged=sum(document.merged for document in documents),
        totals=totals,
        knows_first_call=all(document.knows_first_call for document in documents[:1]),
        corrections=tuple(corrections),
    )


def _call(number: int, entry: Entry) -> Call:
    at = moment(entry.at)
    return Call(
        id=number,
        started_at=at.isoformat().replace("+00:00", "Z") if at else "",
        outcome="served",
        usage=entry.usage,
        usage_problem=entry.problem,
        tool_calls=entry.tools,
    )
