"""From recordings to answers: statistics, verdicts, diagnosis and result.json."""
