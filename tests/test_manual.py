"""Every example in the manual that begins with an import runs as written.

Those that need torchvision run in `torch_interface`.
"""

import importlib
import re
import runpy
import sys
from contextlib import nullcontext
from pathlib import Path

import fsspec
import numpy as np
import pytest
from annotated_files import write_coco, write_masked
from audio_files import write_speech
from loopback_ray import ray_on_loopback
from loopback_servers import Server
from PIL import Image
from published_datasets import hub_on_loopback, tagged, tar_of, write_table
from video_files import write_video

from feedline import fn, pipeline_def
from feedline._datasets.tar_samples import format_index
from feedline._frontend.calls import call
from feedline._ops import registry

ROOT = Path(__file__).parent.parent
EXAMPLES = {
    f"{page.stem} {number}": code
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    for number, code in enumerate(re.findall(r"(?s)```python\n(.*?)```", page.read_text("utf-8")))
    if code.startswith(("from ", "import ")) and "from torchvision" not in code
}


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    """A current folder with the files that the examples name."""
    monkeypatch.chdir(tmp_path)
    for number in range(16):
        folder = tmp_path / "photos" / f"class {number % 2}"
        folder.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(number).integers(0, 256, (120, 160, 3), np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.jpg")
    write_speech(tmp_path / "speech")
    write_coco(tmp_path / "coco")
    write_masked(tmp_path / "scenes")
    for number in range(4):
        write_video(tmp_path / "videos" / f"class {number % 2}" / f"{number}.mp4", 40)
    known = set(registry.public_operators())
    yield tmp_path
    for name in set(registry.public_operators()) - known:
        registry.unregister(name)


def servers_for(code, workplace, monkeypatch):
    """What the example would reach, on loopback."""
    photos = [path.read_bytes() for path in sorted(workplace.glob("photos/*/*"))]
    if "hf://" in code:
        rows = {"image": [{"bytes": x, "path": None} for x in photos], "label": range(len(photos))}
        files = {"data/train-0.parquet": Path(write_table("table", rows, 4)).read_bytes()}
        return hub_on_loopback(monkeypatch, "ethz/food101", files)
    if "s3://" in code:
        Path("shard").write_bytes(tar_of({n: {"jpg": photos[n], "txt": b"a"} for n in range(4)}))
        pair = {"tar": Path("shard").read_bytes(), "tar.idx": format_index("shard")[0]}
        files = {f"clip/shards/{n:05}.{x}": y for n in range(4) for x, y in pair.items()}
        server = Server(tagged(files))
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": server.url, "anon": True})
        return server
    return ray_on_loopback() if "import ray" in code else nullcontext()


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(name, workplace, monkeypatch):
    if "openvino" in EXAMPLES[name] and sys.version_info < (3, 11):
        pytest.skip("OpenVINO needs Python 3.11")
    if "import tensorflow" in EXAMPLES[name]:
        pytest.skip("plugin/test_tensorflow.py runs it")
    script = workplace / "example.py"
    script.write_text(EXAMPLES[name], "utf-8")
    with servers_for(EXAMPLES[name], workplace, monkeypatch):
        assert runpy.run_path(str(script), run_name="__main__")


def test_the_operator_in_the_contributors_guide_runs_as_a_kernel(workplace, monkeypatch):
    guide = (ROOT / "docs" / "contributing.md").read_text("utf-8")
    (code,) = re.findall(r"(?s)```python\n(.*?)```", guide)
    (workplace / "negatives.py").write_text(code, "utf-8")
    monkeypatch.syspath_prepend(workplace)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(workplace / "cache"))
    invert = importlib.import_module("negatives").Invert
    levels = np.arange(200, dtype=np.uint8)

    @pipeline_def(batch_size=2)
    def negatives():
        return call("invert", [fn.external_source(lambda: [levels, levels[:7]])], {"maximum": 250})

    (plain,) = negatives(backend="interpreter").run()
    monkeypatch.setattr(invert, "run", None)
    (fast,) = negatives().run()
    for batch in (plain, fast):
        assert [batch.at(x).tolist() for x in (0, 1)] == [
            list(250 - levels),
            list(250 - levels[:7]),
        ]
