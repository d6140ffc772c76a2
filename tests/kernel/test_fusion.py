"""Fused work does what the chain of generators does, with fewer of them."""

import gc
import importlib
import linecache
import py_compile
import traceback
import weakref

import pytest

from sim.kernel import fuse, fusible
from sim.kernel.fusion import writer

LIMIT = 3


def trace(work):
    """What it yields, each with the number of generators that are under way, and its outcome."""
    steps = []
    try:
        while True:
            step, depth, inner = next(work), 0, work
            while inner:
                depth, inner = depth + 1, inner.gi_yieldfrom
            steps.append((step, depth))
    except StopIteration as end:
        return steps, end.value


def assert_same(service, *arguments, generators=1):
    (plain, outcome), (fused, fused_outcome) = (
        trace(each(*arguments)) for each in (service, fuse(service))
    )
    assert ([step for step, _ in fused], fused_outcome) == ([step for step, _ in plain], outcome)
    assert max(depth for _, depth in fused) == generators < max(depth for _, depth in plain)


@fusible
def leaf(number):
    yield number
    if number > LIMIT:
        return "large"
    number += 1
    yield number


@fusible
def around(label, inner, extra=None, loud=False):
    def call(number):
        yield label
        if extra is not None:
            yield extra(number)
        outcome = yield from inner(number)
        if loud:
            yield from inner(number + 1)
        yield label, number
        return label, outcome

    return call


@fusible
def choosing(even, odd):
    return lambda number: odd(number) if number % 2 else even(number)


@fusible
def repeating(inner):
    def call(times):
        outcomes = []
        for number in range(times):
            outcome = yield from inner(number)
            if outcome == "large":
                break
            outcomes.append(outcome)
        return outcomes

    return call


@pytest.mark.parametrize("number", range(6))
def test_wrappers_keep_their_own_variables_and_early_returns(number):
    inner = around("inner", leaf, extra=str, loud=True)
    assert_same(around("outer", choosing(inner, around("odd", leaf))), number)


def test_loops_go_on_after_a_copied_return():
    assert_same(around("outer", repeating(leaf)), 10)


def test_chains_of_one_shape_share_their_code_but_not_their_values():
    one, other = (fuse(around(label, leaf)) for label in "ab")
    assert one.__code__ is other.__code__
    assert (trace(one(9))[1], trace(other(9))[1]) == (("a", "large"), ("b", "large"))


def test_what_is_fused_already_is_copied_again():
    assert_same(around("outer", around("middle", fuse(around("inner", leaf)))), 1)


@fusible
def passing_on(inner):
    def call(number):
        return (yield from inner(number + 1))

    return call


def test_a_chain_too_long_for_one_function_takes_a_few():
    service = leaf
    for _ in range(50):
        service = passing_on(service)
    assert_same(service, 1, generators=3)


def test_copies_do_not_double_without_end_where_each_wrapper_has_two_calls():
    service = leaf
    for label in range(49):
        service = around(label, service)
    assert_same(service, 1, generators=10)  # Five levels make 31 copies.


def test_a_function_that_many_ways_lead_to_is_fused_once():
    service = leaf
    for _ in range(40):
        service = fuse(choosing(passing_on(service), passing_on(service)))
    assert trace(service(0))[1] == "large"
    shared = around("outer", leaf)
    assert fuse(shared) is fuse(shared)


def test_nothing_is_kept_of_a_function_that_is_no_longer_used():
    fused = fuse(original := around("outer", around("only here", passing_on(leaf), loud=True)))
    file, original, fused = fused.__code__.co_filename, weakref.ref(original), None
    assert original() is None
    writer.maker.cache_clear()
    gc.collect()
    assert file not in linecache.cache


class Counter:
    def __init__(self):
        self.calls, self.inner = 0, leaf

    @fusible
    def count(self, number):
        self.calls += 1
        return (yield from self.inner(number))


def test_a_method_is_copied_but_an_attribute_is_looked_up_at_each_call():
    counter = Counter()
    service = fuse(around("outer", counter.count))
    assert trace(service(9))[1] == ("outer", "large")
    counter.inner = around("new", leaf)
    assert trace(service(9))[1] == ("outer", ("new", "large"))
    assert counter.calls == 2


@fusible
def through(holder):
    return lambda number: holder.inner(number)


class Slotted:
    __slots__ = ("inner",)


def test_a_slot_is_looked_up_at_each_call():
    holder = Slotted()
    holder.inner = leaf
    service = fuse(around("outer", through(holder)))
    holder.inner = around("new", leaf)
    assert trace(service(9))[1] == ("outer", ("new", "large"))


def unmarked(number):
    return (yield from leaf(number))


@fusible
def returning_in_a_loop(number):
    while True:
        yield number
        return "done"


@fusible
def catching(number):
    try:
        yield 1 / number
    except ZeroDivisionError:
        yield "caught"


@fusible
def with_a_closure(number):
    yield (lambda: number)()


@fusible
def with_a_comprehension(number):
    yield [-LIMIT for LIMIT in range(number)], LIMIT


@fusible
def with_a_default(number, step=5):
    yield number + step


@pytest.mark.parametrize(
    "inner",
    [unmarked, returning_in_a_loop, catching, with_a_closure, with_a_comprehension, with_a_default],
)
def test_what_cannot_be_copied_is_called(inner):
    depth = 3 if inner is unmarked else 2
    assert_same(around("outer", around("middle", inner)), 0, generators=depth)


@fusible
def two_on_a_line():
    return lambda number: leaf(number), lambda number: leaf(-number)


def test_lambdas_that_share_a_line_are_not_taken_for_each_other():
    for inner in two_on_a_line():
        assert_same(around("outer", around("middle", inner)), 2, generators=2)


def test_a_traceback_shows_the_fused_line():
    with pytest.raises(TypeError) as raised:
        trace(fuse(around("outer", leaf))("text"))
    assert "LIMIT" in traceback.extract_tb(raised.tb)[-1].line


def test_an_edit_of_the_file_after_import_changes_nothing(tmp_path, monkeypatch):
    file = tmp_path / "edited_later.py"
    file.write_text("from sim.kernel import fusible\n@fusible\ndef work(number):\n yield 'old'\n")
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module(file.stem)
    file.write_text(file.read_text().replace("old", "newer"))
    assert_same(around("outer", module.work), 1)


def test_a_compiled_module_is_not_taken_for_the_source_that_it_once_came_from(
    tmp_path, monkeypatch
):
    file = tmp_path / "source.py"
    file.write_text("from sim.kernel import fusible\n@fusible\ndef work(number):\n yield 'old'\n")
    py_compile.compile(file, tmp_path / "compiled_alone.pyc")
    file.write_text(file.read_text().replace("old", "newer"))
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("compiled_alone")
    assert_same(around("outer", around("middle", module.work)), 1, generators=2)
