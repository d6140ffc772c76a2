import random

from sim.recording.sessions import BLANK, SessionNotes


def test_each_pair_keeps_its_own_newest_versions_however_many_there_are():
    rng, notes, expected = random.Random(1), SessionNotes(), {}
    sessions = [10**15 + each for each in range(400)]
    keys = [*range(150), *(("orders", each) for each in range(150)), None]
    for _ in range(60_000):
        pair, versions = (rng.choice(sessions), rng.choice(keys)), rng.choices(range(99), k=2)
        assert notes.get(*pair) == expected.get(pair, BLANK)
        notes.add(*pair, *versions)
        expected[pair] = tuple(map(max, expected.get(pair, BLANK), versions))
    assert all(notes.get(*pair) == note for pair, note in expected.items())
