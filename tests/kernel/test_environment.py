import pytest
import simpy

from sim.kernel import Environment, Expiry, Streams


def note(env, log, label, *delays):
    yield from delays
    log.append((label, env.now))


def test_ties_break_in_order_of_scheduling():
    env, log = Environment(), []
    for label in "abc":
        env.start(note(env, log, label, 1.0))
    env.start(note(env, log, "early", 0.5))
    env.advance(2)
    assert log == [("early", 0.5), ("a", 1), ("b", 1), ("c", 1)]


def test_advance_stops_before_what_is_due_at_its_end():
    env, log = Environment(), []
    env.start(note(env, log, "a", 1.0))
    env.advance(1)
    assert (log, env.now) == ([], 1)
    env.advance(2)
    assert log == [("a", 1)]


def test_ordinary_processes_and_resources_run_beside_tasks():
    env, log = Environment(), []
    printer = simpy.Resource(env, 1)

    def job(label):
        with printer.request() as turn:
            yield turn
            yield env.timeout(2) | env.timeout(5)
        return label

    def task(label):
        log.append(((yield from env.wait_for(env.process(job(label)))), env.now))

    env.start(task("first"))
    env.start(task("second"))
    env.start(note(env, log, "between", 3.0))
    env.advance(10)
    assert log == [("first", 2), ("between", 3), ("second", 4)]


def test_simpy_run_and_interrupts_work():
    env, log = Environment(), []

    def sleeper():
        try:
            yield env.timeout(10)
        except simpy.Interrupt as interrupt:
            return interrupt.cause

    def waker(process):
        yield env.timeout(3)
        process.interrupt("fire")

    process = env.process(sleeper())
    env.process(waker(process))
    env.start(note(env, log, "task", 4.0))
    assert (env.run(process), env.now, log) == ("fire", 3, [])
    env.run(5)
    assert (env.now, log) == (5, [("task", 4)])


def test_a_failed_process_raises_in_the_task_that_waits_for_it():
    env = Environment()

    def broken():
        yield env.timeout(1)
        raise KeyError("lost")

    def task():
        with pytest.raises(KeyError):
            yield from env.wait_for(env.process(broken()))
        log.append(env.now)

    log = []
    env.start(task())
    env.advance(2)
    assert log == [1]


def test_expiry_answers_once_and_the_work_runs_on():
    env, answers, finished = Environment(), [], []
    expiry = Expiry(env, 1.0, "late")

    def work(seconds):
        yield seconds
        finished.append(seconds)
        return "done"

    def caller(start, seconds):
        yield start
        answers.append(((yield from expiry.limiting(work)(seconds)), round(env.now, 6)))

    for start, seconds in [(0.0, 3.0), (0.1, 0.2), (0.5, 1.0), (5.0, 2.0)]:
        env.start(caller(start, seconds))
    env.advance(10)
    assert answers == [("done", 0.3), ("late", 1.0), ("done", 1.5), ("late", 6.0)]
    assert finished == [0.2, 1.0, 3.0, 2.0]


def test_a_stream_depends_only_on_seed_run_and_name():
    def first(seed, run, name, after=None):
        streams = Streams(seed, run)
        if after:
            next(streams.uniforms(after))
        return next(streams.uniforms(name))

    assert first(1, 0, "a") == first(1, 0, "a", after="b")
    assert len({first(1, 0, "a"), first(2, 0, "a"), first(1, 1, "a"), first(1, 0, "b")}) == 4
