"""No folder's name reaches the results or the reports, which users share."""

import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from racing import bench, cells, engine_file

from gradrace.runs.privacy import anonymous, public_name

FOLDERS = st.from_regex(r"qq[a-z]{0,2}([ ,.'()=:;é-]{1,2}qq[a-z]{0,2}){0,2}\)?", fullmatch=True)


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cannot open /srv/Acme Merger/q3 plans/a.bin today", "cannot open a.bin today"),
        ("No such file: '/srv/acme merger/my data.csv'", "No such file: 'my data.csv'"),
        ('File "/srv/bob\'s plans/m.py", line 3', 'File "m.py", line 3'),
        ("/srv/Acme, Inc (2024)/a.c:3:5: error: x", "a.c:3:5: error: x"),
        ("/srv/acme\\ merger/a.c failed", "a.c failed"),
        ("no folder '/srv/acme merger'", "no folder '...'"),
        ("/srv/Acme Merger is missing", "... is missing"),
        ("cc -I/srv/acme/include -L/srv/acme -O3", "cc -I... -L... -O3"),
        ("cc '-I/srv/acme merger' -O3", "cc '-I...' -O3"),
        ("cc -I/srv/acme merger/include -O3", "cc -I... -O3"),
        ("cc -Iacme -I acme/include -isystem/srv/acme -I../acme", "cc -I... -I ... -isystem... -I..."),
        ("--sysroot=/srv/acme -Wl,-rpath,/srv/acme/lib", "--sysroot=... -Wl,-rpath,..."),
        ("PATH=/srv/acme/bin:/srv/merger", "PATH=...:..."),
        ("in acme/a.bin, ../acme/b.bin and ~/acme/c.bin.", "in a.bin, b.bin and c.bin."),
        ("see clients/acme/weights or acme/", "see ..."),
        ("no 'acme merger/weights' in Acme Merger/a.bin", "no '...' in a.bin"),
        ("file:///srv/acme%20merger/a.bin and file:/srv/acme/b.so.1", "file:a.bin and file:b.so.1"),
        ("/srv/acme merger not found; /srv/j.doe files/a.bin", "... not found; a.bin"),
        ("acme_merger/weights; acme/.env; bob's/a.py; Acme (old)/b.py", "...; ...; a.py; b.py"),
        ("cc -I/srv/acme.d main.c", "cc -I... main.c"),
        ("s3://acme/merger/a.bin", "s3:a.bin"),
        ("C:\\Users\\Acme Merger\\a.bin", "a.bin"),
        ("['/srv/acme/a.py', '/srv/acme']", "['a.py', '...']"),
        ("copy /srv/acme to /srv/merger/a.bin\nfailed", "copy ... to a.bin failed"),
    ],
)
def test_a_path_is_cut_to_its_file(text, expected):
    assert anonymous(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "1/3, 2.5/1e-3, a / b, x/y, (a+b)/c, 3/4/2024 and/or I/O",
        "unsupported operand type(s) for /: 'int' and 'str', or for //",
        "float32/float64 value/gradient mismatch at 12 MB/s",
        "see https://example.org/docs/install.html or 'https://example.org/a/b'",
        "gradient [-Inf], in <b>bold</b>",
        "install it with: pip install 'gradrace[torch]'",
    ],
)
def test_other_text_is_left_as_it_is(text):
    assert anonymous(text) == text


@given(
    folders=st.lists(FOLDERS, min_size=1, max_size=3),
    file=st.sampled_from(["", "/", "/a.bin"]),
    relative=st.booleans(),
    form=st.sampled_from(["{}", "cannot read {}: gone", "in {!r}.", "cc -I{} -O3", "({})", "file:{}", 'File "{}"']),
)
def test_a_folder_that_exists_never_shows(folders, file, relative, form):
    (path := Path(*folders)).mkdir(parents=True, exist_ok=True)
    text = form.format(f"{path if relative else path.absolute()}{file or '/' * (relative and len(folders) == 1)}")
    assert "qq" not in anonymous(text)
    assert ("a.bin" in anonymous(text)) == ("a.bin" in text and "-I" not in form)  # which takes only folders


@pytest.mark.parametrize("flag", ["", "-I", "-L", "-isystem", "@"])
@pytest.mark.parametrize("folder", ["qq:qq:qq", "qq, qq, qq", "qq qq qq", "qq -qq", "qq''qq/qq''qq", "qq 'qq/qq'"])
def test_a_relative_folder_with_punctuation_is_hidden_behind_a_flag(flag, folder):
    Path(folder, "qq").mkdir(parents=True)
    assert anonymous(f"cc {flag}{folder}/qq -O3") == f"cc {flag}... -O3"


def test_a_folder_may_close_the_bracket_before_it():
    Path("qq)/qq-,qq").mkdir(parents=True)
    assert anonymous("(qq)/qq-,qq)") == "(...)"


def test_a_name_keeps_its_slashes_unless_it_holds_a_real_folder(tmp_path):
    for name in ("jax/cpu/f32", "</script>", "../../up"):
        assert public_name(name) == name
    assert public_name(f"{tmp_path}/mine.py") == "mine.py"


def test_nothing_that_a_run_writes_names_a_folder(tmp_path):
    (folder := tmp_path / "acme merger").mkdir()
    named = engine_file(folder, "named", "", top="NAME = __file__\nVERSION = 'built in ' + os.path.dirname(__file__)")
    raises = engine_file(folder, "raises", "open(os.path.relpath(__file__) + 'x')")
    dies = engine_file(folder, "dies", "print('in', __file__, flush=True); os.abort()")
    bench("out", [named, raises, dies, "c"], env=os.environ | {"CC": f"cc '-I{folder}'"}, report=True)
    found = cells(Path("out"))
    assert [cell["status"] for cell in found] == ["ok", "crashed", "crashed", "ok"]
    assert "raises.pyx" in found[1]["reason"] and "-I..." in found[3]["engine_version"]
    for path in Path("out").rglob("*.*"):
        assert [word for word in ("acme", "merger", tmp_path.name) if word in path.read_text()] == [], path
