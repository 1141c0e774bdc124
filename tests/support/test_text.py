"""Code pages, the limits of YAML, and the similarity matrix as spreadsheets save it."""

import numpy as np
import pytest

from cbmlib.kit.models.similarity import from_file
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.text import parse_yaml, read_text, read_yaml


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1250", ("otępienie łagodne", "zdrowy")),
        ("cp1251", ("Деменция", "Норма")),
        ("cp1252", ("Démence", "Témoin")),
        ("cp1252", ("it’s", "10° – 5 µm")),
        ("cp1253", ("γάτα", "σκύλος")),
        ("cp932", ("認知症", "正常")),
        ("cp949", ("치매", "정상")),
        ("cp1252", ("Bäume", "Straße")),
    ],
)
def test_a_code_page_is_guessed_and_the_guess_is_told(tmp_path, encoding, names):
    text = "path,label\n" + "".join(f"{i}.png,{names[i % 2]}\n" for i in range(10))
    (path := tmp_path / "a.csv").write_bytes(text.encode(encoding))
    notes = []
    assert read_text(path, encoding, notes) == text and not notes
    assert read_text(path, notes=notes) == text and "guessed" in notes[0]


@pytest.mark.parametrize("saved_as", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_unicode_is_no_guess_however_late_it_shows(tmp_path, saved_as):
    notes = []
    (tmp_path / "a.yaml").write_text(f"# {'long ' * 45_000}\nname: Норма", saved_as)
    assert read_text(tmp_path / "a.yaml", notes=notes).endswith("\nname: Норма") and not notes


def test_utf_8_is_not_left_to_chardet_5(tmp_path, monkeypatch):
    monkeypatch.setattr("chardet.detect", lambda byte_str: {"encoding": "ISO-8859-1"})
    for saved_as in ("utf-8", "latin-1"):
        (tmp_path / "a.yaml").write_text("name: é", saved_as)
        assert read_yaml(tmp_path / "a.yaml") == {"name": "é"}


def test_a_wrong_encoding_is_named(tmp_path):
    (path := tmp_path / "own.yaml").write_text("weights: Мои веса.pt", "cp1251")
    assert read_yaml(path) == {"weights": "Мои веса.pt"}
    for encoding, words in (
        ("cyrilic", "'cyrilic' is unknown"),
        ("hex", "unknown"),
        ("utf-8", "not text in utf-8"),
    ):
        with pytest.raises(UserError, match=words):
            read_yaml(path, encoding)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a: " + "[" * 5000 + "]" * 5000, "limit of 32 levels"),
        ("a0: &a0 1\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99)), "limit of 32 levels"),
        (
            "a0: &a0 1\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9)),
            "100,000 values",
        ),
        (
            "a0: &a0 {b: 1}\n"
            + "".join(f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n},' * 9}]}}\n" for n in range(9)),
            "100,000 values",
        ),
        (f"a: &a {'x' * 5000}\nb: [{'*a,' * 500}]", "1,000,000 characters"),
        ("a: &a [*a]", "refers to the value that holds it"),
        ("#" * 1_000_001, "limit of 1,000,000 bytes"),
    ],
    ids=["deep", "deep by aliases", "aliases", "merges", "long by aliases", "circular", "large"],
)
def test_yaml_past_a_limit_is_refused(tmp_path, text, words):
    (tmp_path / "own.yaml").write_text(text)
    with pytest.raises(UserError, match=rf"own\.yaml.*{words}"):
        read_yaml(tmp_path / "own.yaml")


def test_ordinary_aliases_work_and_names_are_not_retyped():
    values = parse_yaml("a: &a {x: 1}\nb: {<<: *a, on: 2024-01-02}", "text")
    assert values == {"a": {"x": 1}, "b": {"x": 1, "on": "2024-01-02"}}


@pytest.mark.parametrize(
    "text",
    [
        "1,0.2\n-0.3,1",
        "1.0e+00  2.0e-01\n-3.0e-01 1.0e+00\n",
        '"1,0";"0,2";\r\n"-0,3";"1,0";\r\n;;\r\n',
        '1,"0,2"\n"\N{MINUS SIGN}0,3",1',
        "sep=;\nHow alike\n\n;1;0,2\n;-0,3;1",
        "1\t0,2\n-0,3\t1",
        ",0,1\n0,1,0.2\n1,-0.3,1",
        "cat,sea lion\n1,0.2\n-0.3,1",
        "class;Sea Lion;cat\ncat;0,2;1\nsea lion;1;-0,3",
        "sea lion,1,-0.3\ncat,0.2,1",
    ],
)
def test_a_similarity_matrix_reads_the_same_however_it_is_saved(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode("utf-8-sig"))
    np.testing.assert_array_equal(
        from_file(tmp_path / "a.csv", 2, names=["cat", "sea lion"]), [[1, 0.2], [-0.3, 1]]
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1,0.2,0\n0.2,1,0\n0,0,1", "needs 2x2"),
        ("1,0.2\n0.2,1\n0,1\n1,0.5", "4 rows of 2 cells"),
        ("1,0.2\n0.2,", "2 rows of 1 or 2 cells"),
        ("1;20%\n0,2;1", "'20%' in row 1"),
        ("cat,cow\n1,0\n0,1", "'cat, cow' beside them are not the classes"),
        ("0,1\n1,0", "positive diagonal"),
        ("", "0 rows"),
    ],
)
def test_a_wrong_similarity_matrix_is_named(tmp_path, text, words):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(UserError, match=rf"a\.csv.*{words}"):
        from_file(tmp_path / "a.csv", 2, names=["cat", "dog"])
