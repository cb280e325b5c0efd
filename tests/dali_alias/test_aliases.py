"""What `nvidia.dali` means once Feedline has taken the name. Each test has its own process."""

from importlib.metadata import version

INSTALL = "import feedline; feedline.install_as_dali()\n"
SAME_MODULES = """
import importlib, importlib.util, pickle, sys

paths = '''
    auto_aug auto_aug.augmentations auto_aug.auto_augment auto_aug.core auto_aug.core.decorator
    auto_aug.core.policy auto_aug.rand_augment auto_aug.trivial_augment backend backend_impl
    backend_impl.tfrecord backend_impl.types data_node external_source fn fn.decoders
    fn.experimental.decoders fn.random fn.readers math ops ops.readers pickling pipeline
    pipeline.experimental plugin plugin.base_iterator plugin.pytorch plugin.pytorch.fn
    plugin.pytorch.torch_utils plugin.triton sysconfig tensors tfrecord types
'''
for path in (f".{each}" for each in paths.split()):
    assert importlib.util.find_spec(f"nvidia.dali{path}"), path
    module = importlib.import_module(f"nvidia.dali{path}")
    assert module is importlib.import_module(f"feedline{path}"), path
    assert module.__spec__.name == module.__name__ and module.__name__.startswith("feedline")
    assert importlib.util.find_spec(f"nvidia.dali{path}"), path

import nvidia.dali.fn.readers
from nvidia import dali
from nvidia.dali.fn.readers import file

assert file is nvidia.dali.fn.readers.file is dali.fn.readers.file is feedline.fn.readers.file
assert pickle.loads(pickle.dumps(file)) is file
assert pickle.loads(b"cnvidia.dali.types\\nSampleInfo\\n.") is feedline.types.SampleInfo
assert dali.Pipeline is feedline.Pipeline and dali.__name__ == "feedline"
print(dali.__version__, feedline.__version__)
"""
LACKING = """
import importlib.util, nvidia.dali, nvidia.sibling

assert importlib.util.find_spec("nvidia.dali.absent") is None
for code in [
    "import nvidia.dali.absent",
    "from nvidia.dali.plugin.mxnet import DALIIterator",
    "from nvidia.dali.plugin import mxnet",
    "from nvidia.dali import absent",
    "from nvidia.dali.plugin.base_iterator import Absent",
    "nvidia.dali.backend.Absent",
]:
    try:
        exec(code)
    except Exception as error:
        assert "docs/differences.md" in str(error), error
        print(type(error).__name__)
"""


def test_every_path_gives_our_own_module(python, without_dali):
    assert python("-c", INSTALL + SAME_MODULES).stdout.split() == ["2.4.0", version("feedline")]


def test_what_we_lack_is_explained_and_never_taken_from_dali(python, with_dali):
    expected = ["ModuleNotFoundError"] * 2 + ["ImportError"] * 3 + ["AttributeError"]
    assert python("-c", INSTALL + LACKING).stdout.split() == expected


def test_with_no_nvidia_package_one_can_still_arrive_later(tmp_path, python, without_nvidia):
    (tmp_path / "later" / "nvidia" / "sibling").mkdir(parents=True)
    (tmp_path / "later" / "nvidia" / "sibling" / "__init__.py").write_text("print('found')")
    code = "import nvidia.dali, sys; sys.path.append('later'); import nvidia.sibling"
    assert python("-c", INSTALL + code).stdout == "found\n"


def test_installing_twice_changes_nothing_and_reaches_children(python, with_dali):
    code = """
import nvidia.dali, os, subprocess, sys
before = list(sys.meta_path), os.environ["PYTHONPATH"]
feedline.install_as_dali()
assert before == (sys.meta_path, os.environ["PYTHONPATH"])
subprocess.run([sys.executable, "-c", "import nvidia.dali as x; print(x.__name__)"])
"""
    assert python("-c", INSTALL + code).stdout == "feedline\n"


def test_installing_after_dali_is_imported_is_refused(python, with_dali):
    result = python("-c", "import nvidia.dali\n" + INSTALL, check=False)
    assert "RuntimeError: DALI is already imported" in result.stderr
