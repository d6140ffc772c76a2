"""The workloads, written for other simulators. `simpy` is textbook SimPy by hand.

Each function returns the CPU seconds of its event loop alone, and one latency for each request.
"""

import bisect
import collections
import hashlib
import itertools
import math
import random
import statistics
import time

RATE = {"mmc": 800, "web": 600, "stack": 5000, "graph": 1000}


def cpu_seconds(action):
    start = time.process_time()
    result = action()
    return time.process_time() - start, result


def run_simpy(env, rng, rate, duration, request):
    latencies = []

    def timed():
        start = env.now
        yield from request()
        latencies.append(env.now - start)

    def source():
        while True:
            yield env.timeout(rng.expovariate(rate))
            env.process(timed())

    env.process(source())
    return cpu_seconds(lambda: env.run(duration))[0], latencies


def mmc_simpy(rate, duration):
    import simpy

    env, rng = simpy.Environment(), random.Random(1)
    cores = simpy.Resource(env, 4)

    def request():
        with cores.request() as turn:
            yield turn
            yield env.timeout(rng.expovariate(1 / 0.004))

    return run_simpy(env, rng, rate, duration, request)


def mmc_ciw(rate, duration):
    import ciw

    ciw.seed(1)
    simulation = ciw.Simulation(
        ciw.create_network(
            arrival_distributions=[ciw.dists.Exponential(rate)],
            service_distributions=[ciw.dists.Exponential(1 / 0.004)],
            number_of_servers=[4],
        )
    )
    seconds, _ = cpu_seconds(lambda: simulation.simulate_until_max_time(duration))
    return seconds, [r.exit_date - r.arrival_date for r in simulation.get_all_records()]


def mmc_happysim(rate, duration):
    from happysimulator import Instant, Server, Simulation, Sink, Source
    from happysimulator.distributions import ExponentialLatency

    sink = Sink()
    server = Server("s", concurrency=4, service_time=ExponentialLatency(0.004), downstream=sink)
    simulation = Simulation(
        sources=[Source.poisson(rate=rate, target=server)],
        entities=[server, sink],
        end_time=Instant.from_seconds(duration),
    )
    return cpu_seconds(simulation.run)[0], sink.latencies_s


def web_simpy(rate, duration):
    import simpy

    env, rng = simpy.Environment(), random.Random(1)
    nodes = itertools.cycle([simpy.Resource(env, 1) for _ in range(2)])

    def leg():
        return env.timeout(rng.expovariate(1 / 0.001))

    def request():
        yield leg()
        node = next(nodes)
        yield leg()
        with node.request() as turn:
            yield turn
            yield env.timeout(0.002)
        yield env.timeout(0.012)
        yield leg()
        yield leg()

    return run_simpy(env, rng, rate, duration, request)


def web_asyncflow(rate, duration):
    import simpy
    from asyncflow.runtime.simulation_runner import SimulationRunner
    from asyncflow.schemas.payload import SimulationPayload

    steps = [
        {"kind": "initial_parsing", "step_operation": {"cpu_time": 0.002}},
        {"kind": "io_wait", "step_operation": {"io_waiting_time": 0.012}},
    ]
    servers = [
        {
            "id": name,
            "server_resources": {"cpu_cores": 1, "ram_mb": 2048},
            "endpoints": [{"endpoint_name": "/", "steps": steps}],
        }
        for name in "ab"
    ]
    links = [("gen", "c"), ("c", "lb"), ("lb", "a"), ("lb", "b"), ("a", "c"), ("b", "c")]
    latency = {"mean": 0.001, "distribution": "exponential"}
    edges = [
        {"id": f"{s}-{t}", "source": s, "target": t, "latency": latency, "dropout_rate": 0}
        for s, t in links
    ]
    payload = SimulationPayload.model_validate(
        {
            "rqs_input": {
                "id": "gen",
                "avg_active_users": {"mean": rate * 60},
                "avg_request_per_minute_per_user": {"mean": 1},
            },
            "topology_graph": {
                "nodes": {
                    "client": {"id": "c"},
                    "load_balancer": {"id": "lb", "server_covered": ["a", "b"]},
                    "servers": servers,
                },
                "edges": edges,
            },
            "sim_settings": {"total_simulation_time": int(duration), "sample_period_s": 0.1},
        }
    )
    runner = SimulationRunner(env=simpy.Environment(), simulation_input=payload)
    seconds, results = cpu_seconds(runner.run)
    results.process_all_metrics()
    return seconds, results.latencies


def stack_simpy(rate, duration):
    import simpy

    env, rng = simpy.Environment(), random.Random(1)
    popularity = list(itertools.accumulate(rank**-0.99 for rank in range(1, 100_001)))
    nodes = itertools.cycle([simpy.Resource(env, 4) for _ in range(4)])
    shards = [simpy.Resource(env, 4) for _ in range(4)]
    cache = collections.OrderedDict()

    def position(text):
        return int(hashlib.md5(text.encode()).hexdigest(), 16)

    ring = sorted((position(f"{n}#{i}"), n) for n in range(4) for i in range(100))
    points = [point for point, _ in ring]

    def wait(mean):
        return env.timeout(rng.expovariate(1 / mean))

    def use(resource, mean):
        with resource.request() as turn:
            yield turn
            yield wait(mean)

    def serve(key):
        yield wait(0.0005)
        yield from use(next(nodes), 0.002)
        yield wait(0.00025)
        if key in cache:
            cache.move_to_end(key)
        else:
            _, owner = ring[bisect.bisect(points, position(f"k{key}")) % len(ring)]
            yield from use(shards[owner], 0.005)
            cache[key] = True
            if len(cache) > 10_000:
                cache.popitem(last=False)
        yield wait(0.0005)

    def request():
        key = bisect.bisect(popularity, rng.random() * popularity[-1])
        yield env.process(serve(key)) | env.timeout(1.0)

    return run_simpy(env, rng, rate, duration, request)


GRAPH = {
    "gateway": ["auth", "frontend"],
    "frontend": [("catalog", "cart", "recommend", "ads"), "shipping"],
    "catalog": ["pricing", "stock"],
    "pricing": ["currency"],
    "recommend": ["profile"],
}
"""Each service's calls in turn. Those in a tuple are made side by side."""


def graph_simpy(rate, duration):
    import simpy

    env, rng = simpy.Environment(), random.Random(1)
    cores = collections.defaultdict(lambda: simpy.Resource(env, 2))
    pools = collections.defaultdict(lambda: simpy.Resource(env, 64))
    mu, sigma = math.log(0.002), math.log(5) / statistics.NormalDist().inv_cdf(0.99)

    def serve(service):
        yield env.timeout(rng.expovariate(1 / 0.0003))
        node = service, rng.randrange(4)
        with cores[node].request() as turn:
            yield turn
            yield env.timeout(rng.lognormvariate(mu, sigma))
        for step in GRAPH.get(service, ()):
            if isinstance(step, tuple):
                yield env.all_of([env.process(call(node, each)) for each in step])
            else:
                yield from call(node, step)
        yield env.timeout(rng.expovariate(1 / 0.0003))

    def pooled(caller, service):
        with pools[caller, service].request() as turn:
            yield turn
            yield from serve(service)

    def call(caller, service):
        for failures in range(3):
            attempt = env.process(pooled(caller, service))
            if attempt in (yield attempt | env.timeout(0.5)):
                return
            yield env.timeout(rng.uniform(0, 0.02 * 2**failures))

    def request():
        for _ in range(2):
            attempt = env.process(serve("gateway"))
            if attempt in (yield attempt | env.timeout(2.0)):
                return

    return run_simpy(env, rng, rate, duration, request)


PEERS = {
    "mmc": {"simpy": mmc_simpy, "ciw": mmc_ciw, "happysim": mmc_happysim},
    "web": {"simpy": web_simpy, "asyncflow": web_asyncflow},
    "stack": {"simpy": stack_simpy},
    "graph": {"simpy": graph_simpy},
}
