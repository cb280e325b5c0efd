import numpy as np
import pytest
from small_pipelines import numbered, numbers, pipeline_of, run

from feedline import ArgumentError, Pipeline, PipelineError, fn, ops, pipeline_def, types
from feedline._frontend.calls import OLD_DEFAULTS, OPERATORS
from feedline._frontend.namespaces import class_name
from feedline._ops.registry import public_operators

IMAGE = np.arange(48, dtype=np.uint8).reshape(6, 8, 1)


def image():
    return types.Constant(IMAGE, layout="HWC")


def looked_up(module, path):
    for name in path.split("."):
        module = getattr(module, name)
    return module


def test_every_operator_has_both_forms_under_all_its_names():
    def class_of(path):
        package, dot, name = path.rpartition(".")
        return looked_up(ops, package + dot + class_name(name))

    for op, kind in public_operators().items():
        assert all(name in looked_up(fn, op).__doc__ for name in kind.schema)
        assert class_of(op).__doc__ == looked_up(fn, op).__doc__
    for old, new in ((x, y) for x, y in OPERATORS.items() if x not in OLD_DEFAULTS):
        assert looked_up(fn, old) is looked_up(fn, new) and class_of(old) is class_of(new)


def test_the_three_styles_make_the_same_draws():
    def define():
        return fn.random.uniform()

    class Subclass(Pipeline):
        def define_graph(self):
            return ops.Uniform()()

    settings = {"batch_size": 4, "seed": 3}
    styles = pipeline_of(define, **settings), pipeline_def(define)(**settings), Subclass(**settings)
    assert len({tuple(run(each)) for each in styles}) == 1
    assert Pipeline.current() is None


def test_a_parameter_named_like_one_of_dalis_settings_fills_it_if_it_is_open():
    @pipeline_def(num_threads=1)
    def graph(batch_size, backend):
        return batch_size * len(backend)

    assert run(graph(batch_size=2, backend="nccl")) == [8, 8]
    with pytest.raises(ArgumentError, match="Did you mean 'backend'"):
        graph(bakend="nccl")


def test_a_subclass_may_restate_a_setting_but_not_change_it():
    pipeline = Pipeline(4, 1, types.CPU_ONLY_DEVICE_ID, seed=-1)
    pipeline.batch_size, pipeline.seed, pipeline.device_id = 4, -1, None
    with pytest.raises(AttributeError, match="constructor"):
        pipeline.seed = 5
    assert (pipeline.max_batch_size, pipeline.seed, pipeline.exec_separated) == (4, None, False)


@pytest.mark.parametrize("seed", [0, 2**32, 2**63 + 5, 2**70, np.uint64(2**64 - 1)])
def test_any_seed_works(seed):
    def draws(**arguments):
        return run(pipeline_of(lambda: fn.random.uniform(**arguments), seed=seed))

    assert draws() == draws() and draws(seed=seed) == draws(seed=seed)


def test_compose_and_arithmetic():
    def define():
        steps = ops.Compose([ops.Flip(), ops.Crop(crop=(2, 8)), ops.Cast(dtype=types.FLOAT)])
        return 1 - steps(image()) * types.Constant(2) / np.float32(4)

    assert np.array_equal(pipeline_of(define).run()[0].at(3), 1 - IMAGE[2:4, ::-1] / 2)


def test_a_list_of_inputs_shares_its_draws_and_two_calls_do_not():
    def define():
        crop = ops.RandomResizedCrop(size=4, interp_type=types.INTERP_NN)
        return [*crop([image(), image()]), crop(image())]

    first, second, third = map(numbers, pipeline_of(define, seed=1).run())
    assert first == second != third


def test_a_preserved_node_runs_without_being_an_output():
    calls = []

    def define():
        fn.external_source(lambda step: calls.append(step) or np.zeros(4), preserve=True)
        return 1

    assert run(pipeline_of(define)) == [1] * 4 and calls[0] == 0


def test_the_explicit_way_to_run():
    pipeline = numbered(10, 3, num_shards=3, pad_last_batch=True)
    assert pipeline.empty()
    pipeline.schedule_run()
    assert not pipeline.empty() and numbers(pipeline.share_outputs()[0]) == [0, 1, 2]
    pipeline.release_outputs()
    assert numbers(pipeline.outputs()[0]) == [2, 2, 2]
    assert pipeline.epoch_size() == {"reader": 12}
    assert pipeline.reader_meta("reader")["epoch_size"] == 10


def test_declared_outputs_are_checked_as_early_as_possible():
    with pytest.raises(PipelineError, match="declared as float32"):
        pipeline_of(image, output_dtype=types.FLOAT).build()
    late = pipeline_of(lambda: fn.external_source([np.zeros(4)]), output_ndim=2)
    late.build()
    with pytest.raises(PipelineError, match="output 0"):
        late.run()


def test_an_object_cites_the_line_that_made_it_only_if_that_is_another():
    flip = ops.Flip(verticle=1)
    with pytest.raises(ArgumentError, match="was made here"):
        flip(image())
    with pytest.raises(ArgumentError) as caught:
        ops.Flip(verticle=1)(image())
    assert "was made here" not in str(caught.value)


def test_no_type_declares_nothing():
    assert pipeline_of(image, output_dtype=types.NO_TYPE).output_dtype() == [None]


@pytest.mark.parametrize(
    ("mistake", "reason"),
    [
        (lambda: fn.resize(image(), resize_shoter=3), "resize: .*Did you mean 'resize_shorter'"),
        (lambda: fn.flip(), "flip: takes 1 inputs"),
        (lambda: fn.flip("image"), "flip: can't make a tensor"),
        (lambda: fn.cast(image(), dtype=types.FLOAT, output_dtype=types.FLOAT), "old name"),
        (lambda: ops.Flip(vertical=1)(image(), vertical=0), "already given"),
        (lambda: fn.external_source(5), "callable or iterable"),
        (lambda: fn.external_source(iter, cycle=True), "start again"),
        (lambda: fn.external_source(lambda: 0, parallel=True), "one argument"),
        (lambda: Pipeline(0), "'batch_size' must be at least 1"),
        (lambda: Pipeline(1, num_thread=1), "Did you mean 'num_threads'"),
        (lambda: Pipeline(1, prefetch_queue_depth=10**9), "at most"),
        (lambda: Pipeline(1, backend="gpu"), "must be one of"),
        (lambda: Pipeline(1, on_error="skip"), "must be one of"),
        (lambda: pipeline_of(image, None).build(), "'batch_size' is required"),
    ],
)
def test_mistakes_name_the_argument_and_the_line(mistake, reason):
    with pytest.raises(ArgumentError, match=reason) as caught:
        mistake()
    assert f'"{__file__}", line {mistake.__code__.co_firstlineno}' in str(caught.value)


def test_a_mistake_in_an_operator_object_cites_where_it_was_made():
    resize = ops.Resize(sise=4)
    with pytest.raises(ArgumentError, match=r"(?s)resize\(image\(\)\).*ops.Resize\(sise=4\)"):
        resize(image())


@pytest.mark.parametrize(
    ("use", "reason"),
    [
        (lambda: image()[[0, 1]], "must be an integer or a node"),
        (lambda: 1 if image() else 2, "enable_conditionals=True"),
        (lambda: [*image()], "iterable"),
        (Pipeline(enable_memory_stats=True, exec_dynamic=False).executor_statistics, "`stats`"),
        (lambda: fn.decoders.imgae, "Did you mean 'image'"),
        (lambda: Pipeline(1).build(), "no outputs"),
    ],
)
def test_what_is_missing_says_so(use, reason):
    with pytest.raises((TypeError, AttributeError, PipelineError), match=reason):
        use()
