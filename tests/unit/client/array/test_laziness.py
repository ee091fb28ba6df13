"""What fuses, what is kept, and that none of it shows."""

import copy
import pickle
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpuloom
import gpuloom.numpy as gnp
from gpuloom._array.api.lazy_array import LazyArray
from gpuloom._array.graph import limits
from tests.support.arrays import assert_same, lazy

N = 40_000
DATA = np.random.default_rng(0).uniform(1, 2, N)
GRID = DATA.reshape(200, 200)


def kernels(report):
    return [evaluation["kernels"] for evaluation in report.evaluations]


def is_pending(array):
    return array._storage.value.vector is None


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        (lambda m, a: m.exp(a) * a + m.where(a > 1.5, a, 0).clip(0, 1.8).astype("f4"), [1]),
        (lambda m, a: (a.T * 2 + GRID[0]).sum(axis=0), [1]),
        (lambda m, a: (lambda rows: (a[rows] * (a + 1)[rows]).sum())(a > 1.5), [1]),
        (lambda m, a: a[a > 1.5].mean(), [1]),
        (lambda m, a: (a * 2).std(), [2]),
        (lambda m, a: (a - 1) @ GRID[0], [1]),
        (lambda m, a: a[1:, 1:] - a[:-1, 1:] + a[1:, :-1], [1]),
        (lambda m, a: m.add(a, 1, out=a).__imul__(3).max(), [1]),
    ],
)
def test_a_pipeline_is_one_evaluation_of_few_kernels(program, expected, report):
    np.testing.assert_allclose(program(gnp, lazy(GRID)), program(np, GRID.copy()), rtol=1e-13, strict=True)
    assert (kernels(report), report.fallbacks) == (expected, {})


def test_evaluate_makes_one_pass_for_several_values(report):
    a = lazy(DATA)
    shared = gnp.log(a) * a
    values = gpuloom.evaluate(shared + 1, shared * a, 5)
    assert kernels(report) == [1] and values[2] == 5
    assert not any(map(is_pending, values[:2])) and is_pending(shared)


def test_explain_shows_both_programs_and_computes_nothing(report):
    value = gnp.exp(lazy(DATA)) + 1
    before, after = gpuloom.explain(value).split("After optimisation")
    assert (before.count("for("), after.count("for("), kernels(report)) == (2, 1, [])
    assert "Kernels: 1" in after
    assert "merger[f64, add]" in gpuloom.explain(value.sum())
    assert "Nothing is pending" in gpuloom.explain(DATA)


def test_an_array_is_kept_the_second_time_it_is_computed(report):
    price = gnp.sqrt(lazy(DATA)) * 2
    price.min()
    assert is_pending(price)
    price.max()
    price.sum()
    assert [evaluation["operations"] for evaluation in report.evaluations] == [3, 3, 1]


def test_a_loop_that_watches_its_state_does_not_recompute_its_past(report):
    position, speed = lazy(DATA), lazy(DATA)
    for _ in range(30):
        speed = speed - position * 0.1
        position = position + speed * 0.1
        position.sum()
    assert max(evaluation["operations"] for evaluation in report.evaluations) <= 9


def test_pending_work_does_not_hoard_dropped_inputs():
    total, inputs = gnp.zeros(1 << 20), []
    for _ in range(40):
        block = np.ones(1 << 20)
        inputs.append(weakref.ref(block))
        block = gnp.asarray(block)
        total += block
        assert sum(ref() is not None for ref in inputs) * 8 << 20 <= 3 * limits.MAX_DROPPED_BYTES
    assert total[0] == 40


def test_many_pending_arrays_are_all_right():
    a = lazy(DATA[:16_384])
    results = [a + step for step in range(2 * limits.MAX_PENDING_ARRAYS)]
    assert sum(map(is_pending, results)) <= limits.MAX_PENDING_ARRAYS
    a[0] = -1
    assert [result[0] for result in results] == [DATA[0] + step for step in range(len(results))]


WRITES = {
    "an element": lambda a: a.__setitem__(3, 0),
    "a slice": lambda a: a.__setitem__(slice(1, None), 0),
    "a small view": lambda a: a[:5].fill(0),
    "a reshaped view": lambda a: a.reshape(200, 200).T.__iadd__(1),
    "an index array": lambda a: a.__setitem__([1, 3], 0),
    "a mask": lambda a: a.__setitem__(a > 1.5, 0),
    "the real array": lambda a: np.asarray(a).fill(0),
    "a buffer": lambda a: a.data.__setitem__(3, 0.0),
    "flat": lambda a: a.flat.__setitem__(3, 0),
    "sort": lambda a: a.sort(),
    "shuffle": lambda a: gnp.random.default_rng(0).shuffle(a),
    "copyto": lambda a: np.copyto(a, 0),
    "ufunc.at": lambda a: gnp.add.at(a, [1, 1], 1),
    "a fallback's out": lambda a: np.cumsum(a, out=a),
    "a fallback's view": lambda a: gnp.split(a, 2)[1].__imul__(2),
    "another dtype": lambda a: a.view("i8").fill(0),
}


@pytest.mark.parametrize("how", WRITES)
@pytest.mark.parametrize("pending", [False, True])
def test_a_write_reaches_the_array_but_not_pending_results(how, pending):
    a, real = lazy(DATA) * 1 if pending else lazy(DATA), DATA.copy()
    result = a * 2
    WRITES[how](a)
    WRITES[how](real)
    assert_same(result, DATA * 2)
    assert_same(a, real)


def test_memory_that_others_can_write_is_never_read_later():
    real = DATA.copy()
    a = gnp.asarray(real)
    results = [a * 2, (lazy(DATA) * 1) + a, lazy(DATA) + real, a[a > 0] * 2]
    real[:] = 0
    for result in results:
        assert_same(result, DATA * 2)
    a += 1
    assert (real == 1).all()


def test_an_array_is_lazy_again_once_other_code_lets_go():
    a = lazy(DATA)
    view = np.asarray(a)[::2]
    assert not is_pending(a + 1)
    del view
    assert is_pending(a + 1)


def test_a_mask_that_changes_between_two_filters():
    a, mask = lazy(DATA), lazy(DATA > 1.5)
    first = a[mask] * 1
    gpuloom.evaluate(a[mask])
    mask[:1000] = False
    with pytest.raises(ValueError, match="could not be broadcast"):
        first + a[mask]


def test_scalars_and_small_arrays_are_plain():
    a = lazy(GRID) * 2
    assert type(a[1, 2]) is type(a.sum()) is np.float64
    assert type(a[0]) is type(a.sum(axis=0)) is type(gnp.ones(9) * 2) is np.ndarray


def test_a_fallback_is_counted_and_its_result_fuses(report):
    result = gnp.sort(lazy(DATA) * 2) + 1
    assert is_pending(result) and report.fallbacks == {"numpy.sort": 1}
    assert_same(result, np.sort(DATA * 2) + 1)


def test_fresh_arrays_are_adopted_without_a_copy(tmp_path):
    np.save(tmp_path / "data.npy", GRID)
    made = [gnp.load(tmp_path / "data.npy"), gnp.random.rand(N), gnp.random.default_rng().normal(size=N)]
    made += [*gnp.meshgrid(DATA[:200], DATA[:200]), gnp.exp(DATA), gnp.multiply.outer(DATA[:200], DATA[:200])]
    made += [gnp.r_[lazy(DATA), 0], gnp.c_[DATA, DATA], *gnp.mgrid[:200, :200]]
    assert all(is_pending(array + 1) for array in made)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda a: a + a[1:],
        lambda a: a << 2,
        lambda a: np.clip(a, 1),
        lambda a: a.sum(axis=2),
        lambda a: a.reshape(7, -1),
        lambda a: a[N],
        lambda a: a[a[1:] > 0],
        lambda a: a.astype(int).__iadd__(0.5),
        lambda a: a.astype("u1") + 256,
        lambda a: a[a < 0].max(),
        lambda a: a.__setitem__(slice(1, None), a),
        lambda a: bool(a),
        lambda a: a.no_such_thing,
    ],
)
def test_a_mistake_raises_numpys_error_at_once(mistake):
    with pytest.raises(Exception) as expected:
        mistake(DATA * 1)
    with pytest.raises(expected.type) as got:
        mistake(lazy(DATA) * 1)
    assert str(got.value) == str(expected.value) and got.value.__context__ is None


def test_warnings_that_are_recorded_or_raised_appear():
    zeros = gnp.zeros(N)
    with warnings.catch_warnings(record=True, action="default") as caught:
        assert gnp.isinf(1 / zeros).all() and len(caught) == 1
    with warnings.catch_warnings(action="default"):
        warnings.showwarning = lambda *shown: caught.append(shown)
        1 / zeros
    assert len(caught) == 2
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning):
        1 / zeros
    with gnp.errstate(divide="raise"), pytest.raises(FloatingPointError):
        1 / zeros


def test_a_read_only_array_stays_read_only():
    a = lazy(DATA)
    a.flags.writeable = False
    for write in (lambda: a.__iadd__(1), lambda: a[1:].fill(0), lambda: a.__setitem__(0, 1)):
        with pytest.raises(ValueError, match="read-only"):
            write()
    assert_same(a, DATA)


def test_changing_an_array_object_in_place():
    a = lazy(DATA) * 1
    a.shape = (200, 200)
    assert_same(a + 0, GRID)
    a.resize(N + 5)
    assert_same(a, np.concatenate([DATA, np.zeros(5)]))


def test_a_resize_to_the_same_size_keeps_views_attached():
    a = lazy(DATA) * 1
    view = a[1:]
    a.resize(200, 200)
    a += 1
    assert_same(a, GRID + 1)
    assert_same(view, DATA[1:] + 1)


def test_a_masked_write_to_shared_memory_is_left_to_numpy(report):
    """A fused one stores every element, so it would undo what another process writes meanwhile."""
    real = DATA.copy()
    a = gnp.asarray(real)
    a[a > 1.5] = 0
    assert report.fallbacks == {"ndarray.__setitem__": 1}
    assert_same(real, np.where(DATA > 1.5, 0, DATA))


@pytest.mark.parametrize(
    "program",
    [
        lambda m, a: m.broadcast_to(a, (3, N)).astype("f4"),
        lambda m, a: m.array(m.broadcast_to(a, (3, N))),
        lambda m, a: a.reshape(100, 200, 2).T.argmax(0),
    ],
)
def test_results_have_numpys_memory_order(program):
    assert program(gnp, lazy(DATA)).strides == program(np, DATA).strides


def test_copies_and_pickles():
    a = lazy(DATA) * 2
    copies = [copy.copy(a), copy.deepcopy(a), pickle.loads(pickle.dumps(a))]
    assert b"gpuloom" not in pickle.dumps(a)
    a[...] = 0
    for each in copies:
        assert_same(each, DATA * 2)
    assert (repr(a), f"{a}") == (repr(np.zeros(N)), f"{np.zeros(N)}")


def test_threads_share_arrays():
    a, start = lazy(DATA) * 1, threading.Barrier(4)

    def work(step):
        start.wait()
        return [(a * step + turn).max() for turn in range(30)]

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, range(4)))
    assert results == [[DATA.max() * step + turn for turn in range(30)] for step in range(4)]


def test_every_numpy_name_is_there():
    namespace = {}
    exec("from gpuloom.numpy import *\nfrom gpuloom.numpy.linalg import norm", namespace)
    assert set(np.__all__) <= set(namespace)
    assert namespace["norm"](lazy(DATA)) == pytest.approx(np.linalg.norm(DATA), rel=1e-14)
    assert (gnp.float64, gnp.pi, gnp.__version__) == (np.float64, np.pi, np.__version__)
    assert np.array_equal(gnp.fft.rfft(lazy(DATA)), np.fft.rfft(DATA))


def test_ndarray_stands_for_both_kinds():
    class Tagged(gnp.ndarray):
        pass

    assert isinstance(gnp.ones(N), LazyArray)
    assert all(isinstance(gnp.ones(size), gnp.ndarray) for size in (1, N))
    assert Tagged.__bases__ == (np.ndarray,) and type(gnp.ones(N).view(Tagged)) is Tagged
