import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image
from pipeline_files import Page, command, isolate

from feedline import fn, pipeline_def, types

TAGS = "meta style title h1 h2 small section p code pre div figure figcaption img"
DRAW = """
    def make():
        return fn.random.uniform(values=[3, 5])
"""


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_dataset(tmp_path, monkeypatch):
    """Black images with a blue object, whose box is (0.1, 0.2) to (0.4, 0.6)."""
    isolate(tmp_path, monkeypatch)
    Path("set/a").mkdir(parents=True)
    pixels = np.zeros((100, 200, 3), np.uint8)
    pixels[20:60, 20:80, 2] = 255
    images, objects = [], []
    for number in range(4):
        Image.fromarray(pixels).save(f"set/a/{number}.png")
        images.append({"id": number, "file_name": f"{number}.png", "width": 200, "height": 100})
        shape = {"bbox": [20, 20, 60, 40], "segmentation": [[20, 20, 80, 20, 80, 60, 20, 60]]}
        objects.append({"id": number, "image_id": number, "category_id": 1, "iscrowd": 0, **shape})
    coco = {"images": images, "annotations": objects, "categories": [{"id": 1}]}
    Path("coco.json").write_text(json.dumps(coco))


def preview(code, *options, status=0, **named):
    result = command("preview", code, *options, **named)
    assert result.exit_code == status, result.output
    return Page(Path("preview.html").read_text("utf-8"))


def extent(is_set):
    rows, columns = np.nonzero(is_set)
    corners = np.array([columns.min(), rows.min(), columns.max(), rows.max()])
    return corners / (is_set.shape[::-1] * 2)


def marked(picture):
    """Where the first colour, yellow, is."""
    return extent(picture[..., 0] > 80)


def assert_on_the_object(pictures):
    assert pictures
    for picture in pictures:
        assert marked(picture) == pytest.approx(extent(picture[..., 2] > 90), abs=0.04)


def test_the_draws_are_those_of_the_real_pipeline():
    @pipeline_def(batch_size=6, seed=5)
    def make():
        files, _ = fn.readers.file(file_root="set", random_shuffle=True)
        return files, fn.random.uniform(values=list(range(1000)), dtype=types.INT32)

    with make() as pipeline:
        files, draws = pipeline.run()
    page = preview(
        """
        @pipeline_def(batch_size=6)
        def make(root):
            files, _ = fn.readers.file(file_root=root, random_shuffle=True)
            return files, fn.random.uniform(values=list(range(1000)), dtype=types.INT32)
        """,
        *("--arg", "root=set", "--arg", "seed=5"),
    )
    assert page.headings == ["Samples", "readers.file", "random.uniform", "Outputs"]
    assert page.texts("Samples")[2::2] == [files[slot].source_info() for slot in range(4)]
    _, place, line, kind, *values = page.texts("random.uniform")
    assert (place, line[:20], kind) == ("loader.py:7", "return files, fn.ran", "int32[]")
    assert values == [str(each) for each in draws.as_array()[:4]]


@pytest.mark.parametrize("ltrb", [False, True])
@pytest.mark.parametrize("ratio", [False, True])
@pytest.mark.parametrize("masks", ["polygon_masks", "pixelwise_masks"])
def test_boxes_and_masks_of_each_form_are_drawn_in_place(ltrb, ratio, masks):
    page = preview(f"""
        def make():
            files, *rest = fn.readers.coco(
                file_root="set/a", annotations_file="coco.json",
                ltrb={ltrb}, ratio={ratio}, {masks}=True,
            )
            return fn.decoders.image(files), *rest
    """)
    assert len(page.pictures("readers.coco")) == 8
    for picture in page.pictures("readers.coco") + page.pictures("decoders.image"):
        assert marked(picture) == pytest.approx([0.1, 0.2, 0.4, 0.6], abs=0.03)
    assert page.pictures("decoders.image")[0][45, 56, 0] > 80  # inside the mask


DETECTION = """
    @pipeline_def(batch_size=12, seed=1, enable_conditionals=True)
    def make(flips_boxes=True):
        files, boxes, _ = fn.readers.coco(
            file_root="set/a", annotations_file="coco.json", ltrb=True, ratio=True
        )
        images = fn.decoders.image(files)
        anchor, shape, boxes = fn.random_bbox_crop(
            boxes, scaling=[0.7, 0.8], aspect_ratio=[0.5, 2], allow_no_crop=False
        )
        images = fn.slice(images, anchor, shape)
        if fn.random.coin_flip(probability=0.3):
            images = fn.flip(images)
            if flips_boxes:
                boxes = fn.bb_flip(boxes, ltrb=True)
        images = fn.resize(images, size=[64, 64])
        return fn.crop_mirror_normalize(images, mean=[128.0], std=[64.0]), boxes
"""


def test_boxes_follow_their_image_through_crops_and_branches():
    page = preview(DETECTION)
    assert page.headings[5:8] == ["random.coin_flip", "flip", "bb_flip"]
    assert_on_the_object(page.pictures())
    flipped = page.texts("random.coin_flip").count("1")
    assert 0 < flipped < 4
    assert len(page.pictures("flip")) == flipped
    assert page.texts("flip").count("took another branch") == 4 - flipped


def test_the_outputs_show_boxes_that_were_left_behind():
    pictures = preview(DETECTION, "--arg", "flips_boxes=False").pictures("Outputs")
    assert max(abs(marked(x)[0] - extent(x[..., 2] > 90)[0]) for x in pictures) > 0.2


def test_boxes_that_the_user_works_out_go_on_the_latest_image():
    page = preview("""
        def make():
            files, boxes, _ = fn.readers.coco(
                file_root="set/a", annotations_file="coco.json", ltrb=True, ratio=True
            )
            images = fn.paste(fn.decoders.image(files), ratio=2, fill_value=0)
            return images, boxes / 2 + 0.25
    """)
    assert_on_the_object(page.pictures("paste") + page.pictures("the operator +"))


def test_boxes_and_a_mask_from_python():
    code = """
        def sample(info):
            mask = np.zeros((50, 50), np.uint8)
            mask[40:, 40:] = 1
            image = np.random.default_rng(0).integers(0, 40, (3, 100, 100), np.uint8)
            return image, np.float32([[0.1, 0.1, 0.4, 0.5]]), mask
        def make():
            return fn.external_source(sample, 3, batch=False)
    """
    boxes, mask = preview(code).pictures("external_source")[4::4]
    assert marked(boxes) == pytest.approx([0.1, 0.1, 0.4, 0.5], abs=0.02)
    assert marked(mask) == pytest.approx([0.8, 0.8, 1, 1], abs=0.02)
    boxes = preview(code, "--boxes", "xywh").pictures("external_source")[4]
    assert marked(boxes) == pytest.approx([0.1, 0.1, 0.5, 0.6], abs=0.02)


def test_audio_and_its_spectra_have_a_tone_at_its_height():
    Path("sound/a").mkdir(parents=True)
    soundfile.write("sound/a/0.wav", 0.5 * np.sin(np.arange(3000) * np.pi / 4), 8000)
    page = preview("""
        def make():
            audio, _ = fn.decoders.audio(fn.readers.file(file_root="sound")[0])
            return fn.to_decibels(fn.spectrogram(audio[:, 0], layout="tf"))
    """)
    for heading in ("decoders.audio", "spectrogram", "to_decibels"):
        brightness = page.pictures(heading)[0].sum(axis=(1, 2))
        assert brightness.argmax() / len(brightness) == pytest.approx(0.75, abs=0.02)


def test_the_inner_steps_of_a_library_are_left_out():
    page = preview("""
        from feedline.auto_aug.core import select
        @pipeline_def(seed=1, enable_conditionals=True)
        def make():
            choice = fn.random.uniform(values=range(10), dtype=types.INT32)
            return select([lambda x, k=k: x + k for k in range(10)], choice, x=choice)
    """)
    assert len(page.headings) == 4
    assert page.texts("Outputs")[2:] == [str(2 * int(x)) for x in page.texts("random.uniform")[4:]]


@pytest.mark.parametrize(
    ("step", "heading", "cause"),
    [
        ("fn.resize(labels, size=[3, 3])", "resize", "needs an image"),
        ("fn.readers.file(file_root='absent')[0]", "readers.file", "absent"),
        ("fn.crop(images, crop=[500, 500])", "crop", "a/0.png"),
        ("fn.python_function(images, function=lambda _: 1 / 0)", "python_function", "ZeroDiv"),
    ],
)
def test_a_failing_step_shows_its_error_after_what_worked(step, heading, cause):
    code = f"""
        def make():
            files, labels = fn.readers.file(file_root="set")
            images = fn.decoders.image(files)
            broken = {step}
            return images, fn.copy(broken)
    """
    page = preview(code, status=1)
    assert len(page.pictures("decoders.image")) == 4
    assert cause in page.texts(heading)[-1]
    assert page.texts("copy")[-1].startswith("Not reached")
    assert "Outputs" not in page.headings


def test_a_bad_file_is_replaced_as_in_the_real_pipeline():
    Path("set/a/1.png").write_bytes(b"no image")
    code = "def make(): return fn.decoders.image(fn.readers.file(file_root='set')[0])"
    assert "a/1.png" in preview(code, status=1).texts("decoders.image")[-1]
    page = preview(code, "--arg", "on_error=replace")
    assert len(page.pictures("Outputs")) == 4
    assert "a/1.png" not in page.texts()


@pytest.mark.parametrize(
    "code",
    [
        "make = pipeline_def(lambda: fn.copy(7), batch_size=2)()",
        "def make(): return pipeline_def(lambda: fn.copy(7))(batch_size=2)",
        "def make(): return [fn.copy(7)]",
        """
        class make(Pipeline):
            def define_graph(self):
                return fn.copy(fn.external_source(name="x"))
            def iter_setup(self):
                self.feed_input("x", np.full(2, 7))
        """,
        """
        make = pipeline_def(lambda: fn.copy(fn.external_source(name="x")), batch_size=2)()
        make.feed_input("x", np.full(2, 7))
        if __name__ == "__main__":
            raise SystemExit("training")
        """,
    ],
)
def test_each_way_to_name_a_pipeline(code):
    assert preview(code, "--samples", "2").texts("copy")[-2:] == ["7", "7"]


@pytest.mark.parametrize(
    ("code", "options", "message"),
    [
        ("def mace(): ...", [], "defines no 'make'. Did you mean 'mace'?"),
        ("make = 3", [], "a function or a Pipeline, not int"),
        ("def make(root): ...", [], "add --arg root=VALUE"),
        ("def make(root=1): ...", ["--arg", "rot=2"], "Did you mean 'root'?"),
        (DRAW, ["--arg", "seed"], "--arg takes NAME=VALUE"),
        (DRAW, ["--arg", "batch_size=0"], "'batch_size'"),
        ("def make(): ...", [], "has no outputs"),
        ("def make(): return {}['key']", [], "KeyError: 'key'"),
        ("def make(:", [], "SyntaxError"),
        (DRAW, ["--output", "absent/page.html"], "No such file"),
        (DRAW, ["--output", "set"], "directory"),
    ],
)
def test_mistakes_are_named(code, options, message):
    result = command("preview", code, *options)
    assert (result.exit_code, message in result.output) == (1, True), result.output
    assert "typer" not in result.output
    assert not Path("preview.html").exists()


def test_names_and_source_lines_stay_text():
    names = ["<script>alert(1)<.png", '"><img src=x onerror=y>.png', "&lt;\x1b\u202e\udcff.png"]
    for number, name in enumerate(names):
        Path(f"set/a/{number}.png").rename(f"set/a/{name}")
    line = "return fn.decoders.image(files)  # </code><script src='//x'></script>"
    code = f"def make():\n    files, _ = fn.readers.file(file_root='set')\n    {line}"
    page = preview(code, file="<b onclick=x>.py")
    assert {f"a/{names[0]}", f"a/{names[1]}", "a/&lt;\\x1b\\u202e\\udcff.png"} <= set(page.texts())
    assert {line, "<b onclick=x>.py:5", "<b onclick=x>.py:make"} <= set(page.texts())
    Path(f"set/a/{names[1]}").write_text("<iframe src=x>")
    failed = preview(code, status=1)
    assert names[1] in failed.texts("decoders.image")[-1]
    assert page.tags | failed.tags == set(TAGS.split())
    allowed = {"name", "content", "charset", "http-equiv", "style", "alt", "src"}
    assert page.attributes | failed.attributes == allowed


def test_only_its_own_page_is_replaced():
    preview(DRAW)
    assert len(preview(DRAW, "--samples", "1").texts("Samples")) == 2
    for content in ("<!doctype html>mine", ""):
        Path("preview.html").write_text(content)
        assert "is no preview" in command("preview", DRAW).output
        assert Path("preview.html").read_text() == content
    assert sorted(os.listdir()) == ["coco.json", "loader.py", "preview.html", "set"]


def test_a_file_written_for_dali_with_a_module_beside_it():
    Path("code").mkdir()
    Path("code/draws.py").write_text("import nvidia.dali.fn as fn\ndef draw(): return fn.copy(7)")
    Path("code/train.py").write_text("from draws import draw")
    arguments = [sys.executable, "-m", "feedline", "preview", "code/train.py:draw"]
    subprocess.run(arguments, check=True, timeout=300)
    assert Page(Path("preview.html").read_text("utf-8")).texts("copy")[-4:] == ["7"] * 4


def test_a_dictionary_with_text_an_object_and_bfloat16():
    code = """
    def make():
        from feedline import types
        images = fn.decoders.image(fn.readers.file(file_root="set")[0])
        return {
            "<image>": fn.crop_mirror_normalize(images, dtype=types.BFLOAT16),
            "caption": fn.external_source(lambda _: "<script>é", batch=False),
            "meta": fn.external_source(lambda _: {"size": 3}, batch=False),
        }
    """
    preview(code)
    page = Path("preview.html").read_text("utf-8")
    assert all(x in page for x in ("&lt;script&gt;é", "{&quot;size&quot;: 3}", "&lt;image&gt;: "))
    assert "<script>" not in page
