import numpy as np
import pytest
from container_files import recordio_bytes

from feedline._datasets.recordio import read_index

RECORD = recordio_bytes([(b"abcd", 0)])
COUNTS = (3, 0, 1, 4)


def read(tmp_path, numbers):
    paths = [tmp_path / f"{number}.rec" for number in range(len(COUNTS))]
    for path, count in zip(paths, COUNTS, strict=True):
        path.write_bytes(RECORD * count)
    (tmp_path / "all.idx").write_text("".join(f"{x}\t{x * len(RECORD)}\n" for x in numbers))
    return read_index(str(tmp_path / "all.idx"), list(map(str, paths)))


def test_offsets_in_any_order_and_repeated_run_on_through_the_files(tmp_path):
    listed, stops_early = read(tmp_path, np.random.default_rng(0).permutation([*range(8), 0, 5]))
    assert not stops_early
    for records, count in zip(listed, COUNTS, strict=True):
        assert records.offsets.tolist() == [x * len(RECORD) for x in range(count)]
        assert records.sizes.tolist() == [len(RECORD)] * count


def test_a_record_past_the_end_is_placed_in_the_last_file(tmp_path):
    with pytest.raises(ValueError, match=rf"3\.rec.*record 4 at byte {4 * len(RECORD)}: the file"):
        read(tmp_path, range(9))
