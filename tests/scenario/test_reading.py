import json

import pytest

from sim.scenario import Scenario, dump_yaml, limits
from sim.scenario.reading import read_file, read_yaml
from tests.scenario.shop import TEXT, problems, refused, save, shop


@pytest.mark.parametrize(
    "saved",
    [
        lambda: TEXT.replace("\n", "\r\n").encode(),
        lambda: TEXT.encode("utf-8-sig"),
        lambda: TEXT.encode("utf-16"),
        lambda: TEXT.replace(" ", "\xa0").encode(),
        lambda: f"---\n{TEXT}...\n".encode(),
        lambda: f"{TEXT}---\n".encode(),
        lambda: TEXT.replace("\n", "  \n").rstrip().encode(),
        lambda: json.dumps(shop().data, indent="\t").encode(),
        lambda: json.dumps(shop().data, separators=(",", ":")).encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "shop.yaml").write_bytes(saved())
    assert Scenario.load(tmp_path / "shop.yaml").data == shop().data


def test_anchors_and_merges_make_copies_in_which_own_keys_win():
    text = "a: &a {x: 1, y: [1]}\nb: &b {x: 2, z: 2}\nc: {z: 3, <<: [*a, *b]}"
    data = read_yaml(text, "").data
    assert data["c"] == {"x": 1, "y": [1], "z": 3}
    assert data["c"]["y"] is not data["a"]["y"]


def test_scalars_follow_yaml_1_2_and_keys_are_text():
    text = '404: [no, 010, 1:30, 2027-01-02, 1e3, "7", ~, true, "\\ud83d\\ude00"]'
    assert read_yaml(text, "").data == {
        "404": ["no", 10, "1:30", "2027-01-02", 1000.0, "7", None, True, "😀"]
    }


@pytest.mark.parametrize("header", ["", "%YAML 1.1\n---\n"])
def test_only_decimal_numbers_and_true_and_false_are_not_text(header):
    text = "[0x10, 0o7, .inf, .nan, on, yes, =, !!str 5, 1_000, +.5, {true: 1, 1.0: 2, ~: 3}]"
    assert read_yaml(header + text, "").data == [
        *["0x10", "0o7", ".inf", ".nan", "on", "yes", "=", "5", 1000, 0.5],
        {"true": 1, "1.0": 2, "~": 3},
    ]


def test_a_merged_key_has_the_line_of_the_value_that_won():
    parsed = read_yaml("a: &a\n  x: 1\n  y: 1\nb:\n  <<: *a\n  y: 2", "")
    assert [parsed.line(("b", key)) for key in "xyz"] == [2, 6, 4]


def test_dumped_text_stays_text():
    data = {"z": ["1e3", "010", "null", "a: b", "é\n", "1_0", "wait...", 1e-7], "a": "and so on..."}
    assert list(read_yaml(dump_yaml(data), "").data.items()) == list(data.items())
    assert read_yaml(dump_yaml("and so on..."), "").data == "and so on..."


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (
            "    ttl: 60s",
            "    ttl: 60s\n    ttl: 5s",
            ':30: components.cache: "ttl" is given twice',
        ),
        ("    ttl: 60s", "\tttl: 60s", ":29: YAML does not allow a tab"),
        ("edit: 5%}", "edit: 5%", "flow mapping from line 9"),
        ("ttl: 60s", "ttl: !!python/name:os.getcwd", ":29: a scenario is plain data"),
        ("ttl: 60s", "ttl: *later", ":29: *later refers to no anchor"),
        ("ttl: 60s", "ttl: &loop [*loop]", ":29: *loop refers to no anchor"),
        ("ttl: 60s", "ttl: &loop {<<: *loop}", ":29: *loop refers to no anchor"),
        ("ttl: 60s", "ttl: !!int 5", ":29: a scenario is plain data"),
        ("ttl: 60s", "<<: 5", '"<<" merges mappings'),
        ("ttl: 60s", "[ttl]: 60s", ":29: a key must be plain text"),
        ("ttl: 60s", 'ttl: "\\UFFFFFFFF"', "a bad escape"),
        ("ttl: 60s", "ttl: " + "[" * 60 + "]" * 60, ":29: is nested more than 50 levels deep"),
        ("ttl: 60s", "ttl: " + "[" * 500, "levels deep"),
        ("slos:", "---\nslos:", "second document"),
        ("ttl: 60s", "ttl: \0", "not UTF-8 text"),
        (TEXT, "# nothing yet\n", "This is empty"),
        (TEXT, "- a\n", "This is a list"),
    ],
)
def test_what_is_not_plain_data_is_named(tmp_path, old, new, expected):
    (problem,) = problems(tmp_path, (old, new))
    assert expected in problem


def test_files_that_cannot_be_read(tmp_path):
    assert "No such file" in refused(Scenario.load, tmp_path / "absent.yaml")[0]
    assert "cannot read" in refused(Scenario.load, tmp_path)[0]
    (tmp_path / "latin.yaml").write_bytes("name: café au lait".encode("latin-1"))
    assert "Save it as plain UTF-8" in refused(Scenario.load, tmp_path / "latin.yaml")[0]
    assert "larger than" in problems(tmp_path, text="#" * (limits.MOST_FILE_BYTES + 1))[0]


def test_aliases_are_expanded_only_up_to_the_limit(tmp_path):
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]" for n in range(1, 12)]
    (problem,) = problems(tmp_path, text="\n".join(["a0: &a0 x", *levels]))
    assert "aliases expanded" in problem


def test_a_mapping_that_holds_itself_is_refused():
    mapping = {}
    mapping["clients"] = mapping
    assert "levels deep" in refused(Scenario, mapping)[0]


def test_sections_that_are_commented_out_are_absent(tmp_path):
    path = save(
        tmp_path, ("  - p99", "#"), ("  - avail", "#"), ("    app.n", "#"), ("  cache.t", "#")
    )
    assert Scenario.load(path).resolve("bigger").slos == []


@pytest.mark.parametrize(("encoding", "name"), [("utf-16-le", "스토어"), ("utf-16-be", "\uc2a0")])
def test_utf_16_letters_are_not_taken_for_a_no_break_space(tmp_path, encoding, name):
    source = f"\ufeffname: {name}\n".encode(encoding)
    assert "\xa0".encode() in source
    (file := tmp_path / "shop.yaml").write_bytes(source)
    assert read_file(file).data == {"name": name}
