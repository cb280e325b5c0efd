"""WebDataset index files: a version and a count, then a line of members for each sample."""

import os
import re

from feedline._formats import access
from feedline._formats.containers import index_files, tar
from feedline._formats.containers.tar import Member

_FIRST_LINE = re.compile(r"(v1\.[12])\s+(\d{1,18})")
_NUMBERS = r"\s+(\d{1,18})\s+(\d{1,18})"
# A name may hold spaces, so it runs up to its own extension and the next member's numbers.
_MEMBERS = {
    "v1.1": re.compile(rf"(\S+){_NUMBERS}()(?:\s+|$)"),
    "v1.2": re.compile(rf"(\S+){_NUMBERS}\s(.*?\1|\S+)(?:\s+(?=\S+\s+\d+\s+\d+\s)|$)"),
}


def read_index(index: str, path: str) -> list[list[Member]]:
    first, *lines = index_files.read_text(index).split("\n")
    if not (head := _FIRST_LINE.fullmatch(first.strip())):
        raise index_files.bad_line(index, 1, first, "'v1.2' and the number of samples")
    samples = []
    for number, line in enumerate(lines, 2):
        if (sample := _parse(line.strip(), head[1])) is None:
            raise index_files.bad_line(index, number, line, "a list of members")
        if sample:
            samples.append(sample)
    if len(samples) != int(head[2]):
        raise ValueError(f"the index {index!r} lists {len(samples)} samples, but claims {head[2]}")
    if reason := _misfit([member for sample in samples for member in sample], path):
        raise index_files.mismatch(index, path, reason)
    shown = ([x for x in sample if not tar.is_hidden(x.name)] for sample in samples)
    return [sample for sample in shown if sample]


def format_index(path: str) -> tuple[bytes, int]:
    """The index file's content, and the number of samples."""
    samples = tar.scan(path)
    lines = [f"v1.2 {len(samples)}"]
    for sample in samples:
        lines.append(" ".join(str(field) for member in sample for field in member))
        if _parse(lines[-1].strip(), "v1.2") != sample or "\n" in lines[-1]:
            problem = "the index format can't hold this name; read the tar without an index"
            raise ValueError(f"{path!r}, member {sample[0].name!r}: {problem}")
    return "\n".join([*lines, ""]).encode(errors="surrogateescape"), len(samples)


def _parse(line: str, version: str) -> list[Member] | None:
    sample, place = [], 0
    while place < len(line):
        if not (found := _MEMBERS[version].match(line, place)):
            return None
        sample.append(Member(found[1], int(found[2]), int(found[3]), found[4]))
        place = found.end()
    return sample


def _misfit(listed: list[Member], path: str) -> str | None:
    """Compare both ends of the tar with the index. The rest is compared as it is read."""
    with access.open_file(path) as file:
        first = next(tar.members(file, path), None)
        if not listed:
            return "it lists no samples" if first else None
        file_size = file.seek(0, os.SEEK_END)
        for member in listed:
            if member.offset + member.size > file_size:
                return f"the file is cut at byte {file_size}, before the end of {_named(member)}"
            if member.offset % tar.HEADER or not member.offset:
                return f"no header can precede {_named(member)}"
        last = max(listed, key=lambda member: member.offset)
        file.seek(last.offset - tar.HEADER)
        if not tar.is_tar(file.read(tar.HEADER)):
            return f"no header precedes {_named(last)}"
        # An index may choose some of the samples, but one that only stops early is stale.
        if first and any(member.offset == first.offset for member in listed):
            for member in tar.members(file, path, last.offset - tar.HEADER):
                if member.offset > last.offset:
                    return f"the tar goes on with {_named(member)}"
    return None


def _named(member: Member) -> str:
    return f"the member {member.name or member.extension!r} at byte {member.offset}"
