"""Each tolerance is about four standard errors of the estimate at that run length."""

import math

import pytest

import sim


def station(rate, cpu, duration, **app):
    return sim.run(
        {
            "duration": f"{duration}s",
            "warmup": "5s",
            "runs": 1,
            "clients": {"users": {"to": "app", "rate": f"{rate}/s"}},
            "components": {"app": {"type": "app", "endpoints": {"work": [{"cpu": cpu}]}, **app}},
        }
    )


def erlang_c(servers, load):
    waiting = load**servers / math.factorial(servers) / (1 - load / servers)
    return waiting / (sum(load**n / math.factorial(n) for n in range(servers)) + waiting)


def test_mm1_has_an_exponential_time_in_system():
    result = station(600, {"exponential": "1ms"}, 300)
    mean = 1 / (1000 - 600)
    assert result["mean"].value == pytest.approx(mean, rel=0.04)
    assert result["p50"].value == pytest.approx(mean * math.log(2), rel=0.04)
    assert result["p99"].value == pytest.approx(mean * math.log(100), rel=0.08)
    assert result["app.utilization"].value == pytest.approx(0.6, rel=0.015)


def test_mmc_follows_erlang_c_and_littles_law():
    result = station(700, {"exponential": "4ms"}, 300, cores=4)
    wait = erlang_c(4, 2.8) * 0.004 / (4 - 2.8)
    assert result["mean"].value == pytest.approx(0.004 + wait, rel=0.04)
    in_system = result["app.queue_length"].value + 4 * result["app.utilization"].value
    assert in_system == pytest.approx(result["goodput"].value * result["mean"].value, rel=0.001)


@pytest.mark.parametrize(
    ("cpu", "second_moment"),
    [
        ("1ms", 1e-6),
        ({"uniform": ["0ms", "2ms"]}, 4e-6 / 3),
        ({"mixture": [{"share": "90%", "of": "0.5ms"}, {"share": "10%", "of": "5.5ms"}]}, 3.25e-6),
    ],
)
def test_mg1_follows_pollaczek_khinchine(cpu, second_moment):
    expected = 0.001 + 500 * second_moment / (2 * (1 - 0.5))
    assert station(500, cpu, 300)["mean"].value == pytest.approx(expected, rel=0.04)


@pytest.mark.parametrize("gate", [{}, {"max_concurrent": 1}])
def test_mm1k_blocks_as_theory_says(gate):
    load, places = 1.2, 5
    result = station(1200, {"exponential": "1ms"}, 100, queue={"limit": places - 1}, **gate)
    blocked = (1 - load) * load**places / (1 - load ** (places + 1))
    assert 1 - result["availability"].value == pytest.approx(blocked, rel=0.04)
    assert result["rejected"].value + result["served"].value == result["offered"].value


def test_processor_sharing_is_insensitive_to_the_distribution():
    result = station(600, "1ms", 150, scheduling="shared")
    assert result["mean"].value == pytest.approx(0.001 / (1 - 0.6), rel=0.04)
    assert result["app.utilization"].value == pytest.approx(0.6, rel=0.015)


def test_lifo_keeps_the_mean_and_stretches_the_tail():
    result = station(600, {"exponential": "1ms"}, 300, queue={"order": "lifo"})
    assert result["mean"].value == pytest.approx(1 / 400, rel=0.04)
    assert result["p99.9"].value > 1.5 * math.log(1000) / 400


def test_a_jackson_network_sums_its_stations():
    back = {"call": "back", "probability": "50%"}
    result = sim.run(
        {
            "duration": "250s",
            "runs": 1,
            "clients": {"users": {"to": "front", "rate": "500/s"}},
            "components": {
                "front": {
                    "type": "app",
                    "endpoints": {"a": [{"cpu": {"exponential": "1ms"}}, back]},
                },
                "back": {"type": "app", "endpoints": {"b": [{"cpu": {"exponential": "2ms"}}]}},
            },
        }
    )
    assert result["mean"].value == pytest.approx(1 / 500 + 0.5 / 250, rel=0.04)
    assert result["back.mean"].value == pytest.approx(1 / 250, rel=0.05)


def test_a_closed_loop_follows_mean_value_analysis():
    users, think, service, queue = 20, 0.02, 0.001, 0.0
    for population in range(1, users + 1):
        response = service * (1 + queue)
        throughput = population / (response + think)
        queue = throughput * response
    result = sim.run(
        {
            "duration": "100s",
            "runs": 1,
            "clients": {
                "users": {"to": "db.read", "users": users, "think": {"exponential": "20ms"}}
            },
            "components": {"db": {"type": "store", "read": {"exponential": "1ms"}}},
        }
    )
    assert result["goodput"].value == pytest.approx(throughput, rel=0.015)
    assert result["mean"].value == pytest.approx(response, rel=0.05)
