"""Walking a tree of folders, local or remote, past what tools and systems leave in it."""

import fnmatch
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from feedline._codecs.media import ENDINGS, SAMPLE_KINDS, SampleKind, ending_of
from feedline._io import access
from feedline._io.progress import tracked

_SYSTEM_NAMES = frozenset(
    [
        *("__macosx", "icon\r", "lost+found", "__pycache__"),
        *("$recycle.bin", "system volume information", "thumbs.db", "desktop.ini"),
        *("@eadir", "#recycle", "#snapshot", "@recycle", "@recently-snapshot", "~snapshot"),  # NAS
    ]
)
_MACOS_COMPANION = "._"
# Any other ending may be a part of a class's name, as in "056.dog".
_FILE_ENDINGS = ENDINGS | {
    *(".txt", ".md", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".log", ".py"),
    *(".zip", ".tar", ".gz", ".tgz", ".npz", ".mat", ".pt", ".pkl"),
}
_REQUESTS_AT_ONCE = 16

_SPLIT = re.compile(r"(train(ing)?|val(id(ation)?)?|test(ing)?|dev|eval)([ _-]?set|\d*)", re.I)
_LABELS_SHOWN = 4

_Groups = list[list[str]]


class Search(NamedTuple):
    """What to take from a folder. The fields are the readers' arguments, and None is not given."""

    file_filters: Sequence[str] | None = None
    dir_filters: Sequence[str] = ("*",)
    case_sensitive: bool = False
    recursive: bool | None = None
    include_hidden: bool | None = None
    skip_broken_links: bool = False


class Spellings(NamedTuple):
    """How messages write the options, which the readers and the command name differently."""

    recursive: str = "recursive=True"
    not_recursive: str = "recursive=False"
    file_filters: str = "'file_filters'"
    include_hidden: str = "include_hidden=True"
    exclude_hidden: str = "include_hidden=False"
    skip_broken_links: str = "skip_broken_links=True"


class Top(NamedTuple):
    """What lies in the root itself. Names sort by their bytes, the same in every locale."""

    files: list[str]
    folders: dict[str, list[str]]
    """Each one's prefixes. It has several if keys in a store have two slashes before its name."""
    hidden_folders: list[str]
    """Those that only `include_hidden` takes."""


class Tree:
    """The files that a search finds, named by their path from the root."""

    def __init__(self, root: str, search: Search, spellings: Spellings) -> None:
        self._root, self._search, self._spellings = root, search, spellings
        self._remote = access.is_remote(root)
        self._base = root.removesuffix("/") + "/" if self._remote else os.path.join(root, "")
        self._real_root = "" if self._remote else os.path.join(os.path.realpath(root), "")
        self._takes_folder = self._filter(search.dir_filters)
        self._enters = self._filter(["*"])
        self._takes_file = self._filter(search.file_filters or ["*"])

    def top(self) -> Top:
        loose, hidden, prefix = [], [], ""
        prefixes: dict[str, list[str]] = {}
        matches = _matcher(self._search.dir_filters, self._search.case_sensitive)
        while True:
            folders, files = self._entries(prefix)
            self._refuse_broken_links(prefix, files, self._takes_folder)
            # The root's own files are in a folder without a name, which only "*" matches.
            loose += self._named(prefix, files if matches("") else [])
            for name in filter(None, folders):
                if self._takes_folder(name):
                    prefixes.setdefault(name, []).append(f"{prefix}{name}/")
                elif matches(name):
                    hidden.append(name)
            if "" not in folders or self._search.recursive is False:
                return Top(loose, {x: prefixes[x] for x in _sorted(prefixes)}, hidden)
            prefix += "/"

    def each(self, top: Top, search: Callable[[str], list[str]]) -> list[list[str]]:
        """What `search` finds under each of the root's folders."""

        def under(prefixes: list[str]) -> list[str]:
            return [name for prefix in prefixes for name in search(prefix)]

        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            found = (pool.map if self._remote else map)(under, top.folders.values())
            return list(tracked(found, len(top.folders), "Listing folders"))

    def files_in(self, folder: str) -> list[str]:
        return self._named(folder, self._entries(folder)[1])

    def files_below(self, start: str) -> list[str]:
        return [name for level in self.walk(start) for name in self._named(*level)]

    def walk(self, start: str) -> Iterator[tuple[str, list[str]]]:
        """`start` and each folder below it, as a prefix of names, with all its files.

        A folder comes before those in it. Links are followed, but to no folder twice, and never
        back to the root or above it.
        """
        visited, pending = set(), [start]
        while pending:
            folder = pending.pop()
            if not self._remote:
                real = os.path.join(os.path.realpath(self._base + folder), "")
                if real in visited or (folder and self._real_root.startswith(real)):
                    continue
                visited.add(real)
            folders, files = self._entries(folder)
            yield folder, files
            if self._search.recursive is not False:
                self._refuse_broken_links(folder, files, self._enters)
                pending += [f"{folder}{name}/" for name in reversed(folders) if self._enters(name)]

    def _entries(self, folder: str) -> tuple[list[str], list[str]]:
        folders, files = access.list_folder(self._base + folder if folder else self._root)
        if self._search.skip_broken_links and self._search.recursive:
            folders = list(filter(None, folders))
        return _sorted(folders), _sorted(x for x in files if not x.startswith(_MACOS_COMPANION))

    def _named(self, folder: str, files: list[str]) -> list[str]:
        # A name that began with a slash would be taken for an absolute path.
        prefix = self._base + folder if folder.startswith("/") else folder
        return [prefix + name for name in files if self._takes_file(name)]

    def _filter(self, patterns: Sequence[str]) -> Callable[[str], object]:
        """As in a shell, a hidden name is matched only by a pattern that is written like one."""
        matches = _matcher(patterns, self._search.case_sensitive)
        if self._search.include_hidden:
            return matches
        asks_for = _matcher(list(filter(is_hidden, patterns)), self._search.case_sensitive)
        return lambda name: asks_for(name) if is_hidden(name) else matches(name)

    def _refuse_broken_links(
        self, folder: str, files: list[str], is_wanted: Callable[[str], object]
    ) -> None:
        """One that is named like a file is a sample, which fails when its turn comes."""
        if self._remote or self._search.skip_broken_links:
            return
        suspects = {x for x in files if ending_of(x) not in _FILE_ENDINGS and is_wanted(x)}
        if not suspects:
            return
        with os.scandir(self._base + folder) as entries:
            links = [x.path for x in entries if x.name in suspects and x.is_symlink()]
        for path in _sorted(links):
            if not os.path.exists(path):
                raise ValueError(
                    f"{path!r} is a link to {os.readlink(path)!r}, which does not exist. If it "
                    "was a folder, its samples would be lost and later labels could shift; mend "
                    f"or remove the link, or pass {self._spellings.skip_broken_links}"
                )


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def walk(root: str) -> Iterator[tuple[str, list[str]]]:
    """Each folder that is not hidden, as a prefix of names, with its files that are not."""
    for folder, files in Tree(root, Search(skip_broken_links=True), Spellings()).walk(""):
        yield folder, [name for name in files if not is_hidden(name)]


def _sorted(names: Iterable[str]) -> list[str]:
    return sorted(names, key=os.fsencode)


def _matcher(patterns: Sequence[str], case_sensitive: bool) -> Callable[[str], object]:
    flags = 0 if case_sensitive else re.IGNORECASE
    # Shells negate a set with "^" as well as with "!".
    expressions = [fnmatch.translate(pattern.replace("[^", "[!")) for pattern in patterns]
    return re.compile("|".join(expressions) or "(?!)", flags).match


class Classes(NamedTuple):
    names: list[str]
    labels: list[int]
    warnings: list[str]


def list_classes(
    root: str, search: Search, spellings: Spellings, kinds: Sequence[SampleKind] = SAMPLE_KINDS
) -> Classes:
    """The files in and below the root's folders, each labelled by its folder's rank.

    The root's own files have no label. Only `recursive=True` takes them, as a last class.
    """
    tree, place = Tree(root, search, spellings), repr(access.shown(root))
    top = tree.top()
    groups, warnings = [*tree.each(top, tree.files_below), top.files], []
    if search.file_filters is None:
        groups, others = _samples(groups, kinds, search.recursive)
        if others:
            warnings.append(
                f"files of another kind than the samples in {place} are left out, such as "
                f"{access.shown(others[0])!r}; {spellings.file_filters} chooses the files to take"
            )
    *classes, loose = groups
    labelled = sum(map(len, classes))
    unlabelled = f"files in {place} that are in no class folder, such as "
    unlabelled += repr(access.shown(loose[0])) if loose else ""
    if not (labelled or loose):
        raise ValueError(_nothing_found(place, top, search, spellings))
    if not loose:
        pass
    elif search.recursive:
        if labelled:
            warnings.append(f"{unlabelled}, get the label {len(classes)}")
        classes = [*classes, loose] if labelled else [loose]
    elif not labelled or (search.recursive is None and len(loose) > labelled):
        way_out = f", and {spellings.not_recursive} leaves them out" if labelled else ""
        raise ValueError(
            f"there are {len(loose)} {unlabelled}, and {labelled} that are in one; "
            f"{spellings.recursive} takes them as one class{way_out}"
        )
    elif search.recursive is None:
        warnings.append(f"{unlabelled}, are no samples; {spellings.recursive} takes them")
    if search.recursive is None:
        _refuse_splits(place, dict(zip(top.folders, classes, strict=True)), spellings)
    if labelled and search.include_hidden is None:
        warnings += _renumbering(place, top, classes, spellings)
    labels = [label for label, names in enumerate(classes) for _ in names]
    return Classes(list(itertools.chain(*classes)), labels, warnings)


def list_arrays(root: str, search: Search) -> list[str]:
    """The matches in the root and below it. `recursive=False` stops one level down."""
    tree = Tree(root, search, Spellings())
    top = tree.top()
    below = tree.each(top, tree.files_in if search.recursive is False else tree.files_below)
    groups = {".": top.files, **dict(zip(top.folders, below, strict=True))}  # DALI's order
    return [name for folder in sorted(groups, key=os.fsencode) for name in groups[folder]]


def _samples(
    groups: _Groups, kinds: Sequence[SampleKind], takes_last: bool | None
) -> tuple[_Groups, list[str]]:
    """The files of the dataset's kind, and those of another that are no sample's sidecar."""
    counted = groups if takes_last else groups[:-1]
    found, loose = (set(map(ending_of, itertools.chain(*x))) for x in (counted, groups[-1:]))
    kind = next((x for some in (found, loose) for x in kinds if x.signs & some), kinds[0])
    others: dict[str, str] = {}
    if endings := found & frozenset().union(*(x.endings for x in kinds)) - kind.endings:
        files = [(name, ending_of(name)) for name in itertools.chain(*counted)]
        owners = {x for name, end in files if end in kind.endings for x in (name, _stem(name))}
        others = {name: end for name, end in files if end in endings and _stem(name) not in owners}
    samples = [
        [x for x in names if ending_of(x) in kind.endings or others.get(x) in kind.doubtful]
        for names in groups
    ]
    return samples, [name for name, ending in others.items() if ending not in kind.doubtful]


def _stem(name: str) -> str:
    return name.rpartition(".")[0]


def _nothing_found(place: str, top: Top, search: Search, spellings: Spellings) -> str:
    problem = f"no folder in {place} holds a file that matches {spellings.file_filters}"
    if search.recursive is False:
        problem += f"; {spellings.recursive} searches at any depth"
    if top.hidden_folders:
        problem += f"; {spellings.include_hidden} searches {top.hidden_folders[0]!r} too"
    return problem


def _refuse_splits(place: str, classes: dict[str, list[str]], spellings: Spellings) -> None:
    """A root that is one level too high would label each sample by its split."""
    held = {folder: names for folder, names in classes.items() if names}
    if all(map(_SPLIT.fullmatch, held)):
        for folder, names in held.items():
            if all(name.count("/") > 1 for name in names):
                raise ValueError(
                    f"the folders in {place} look like splits, not classes: {', '.join(held)}. "
                    f"Name the one to read, such as {folder!r}, as the root; with "
                    f"{spellings.recursive}, each of them is a class"
                )


def _renumbering(place: str, top: Top, classes: _Groups, spellings: Spellings) -> list[str]:
    """A model that was trained while hidden folders were classes has other labels."""
    folders = sorted([*top.folders, *top.hidden_folders], key=os.fsencode)
    ranks = {folder: rank for rank, folder in enumerate([*folders, "the other files"])}
    changed = [
        (folder, label, ranks[folder])
        for label, folder in enumerate([*top.folders, "the other files"][: len(classes)])
        if classes[label] and label != ranks[folder]
    ]
    if not changed:
        return []
    more = ", ..." * (len(changed) > _LABELS_SHOWN)
    ours, theirs = (
        ", ".join(f"{each[0]}={each[column]}" for each in changed[:_LABELS_SHOWN]) + more
        for column in (1, 2)
    )
    return [
        f"hidden folders in {place} are no classes: {', '.join(top.hidden_folders)}. So the "
        f"labels are {ours}, where a model that was trained with DALI, ImageFolder or an earlier "
        f"Feedline has {theirs}. {spellings.include_hidden} gives those labels, and "
        f"{spellings.exclude_hidden} keeps these without this warning"
    ]
