"""What other tools call our settings and choices. Likeness of spelling would miss or mislead."""

_OTHER_NAMES = {
    "address": "ip client_ip",
    "app": "service server",
    "base": "delay initial_delay",
    "burst": "capacity bucket_size",
    "by": "factor key",
    "call": "publish enqueue send request",
    "capacity": "size entries",
    "coalesce": "single_flight singleflight",
    "consistent_hash": "ketama ring",
    "counted": "shared scope",
    "crash": "kill stop down",
    "delay": "lag latency",
    "early_refresh": "xfetch",
    "absent_ttl": "negative_ttl",
    "availability": "success_rate",
    "even": "constant uniform",
    "for": "duration until",
    "goodput": "throughput",
    "least_requests": "least_connections least_conn",
    "max_concurrent": "threads workers concurrency",
    "nodes": "replicas instances",
    "order": "discipline type",
    "per": "key by",
    "power_of_choices": "p2c two_choices",
    "primary": "leader",
    "rate": "refill refill_rate refill_per_second",
    "session": "user",
    "share": "rate probability",
    "shared": "processor_sharing",
    "sticky": "consistent_hash ip_hash hash",
    "store": "database db",
    "target": "target_utilization",
    "wait": "sleep io",
    "weighted": "weighted_round_robin",
    "writes": "write_policy",
}


def meant_by(written: str) -> list[str]:
    return [ours for ours, others in _OTHER_NAMES.items() if written in others.split()]
