"""The one rule by which users' text files are read."""

import codecs
import subprocess
import sys

import pytest
from bs4 import dammit

from gradrace.user_text import decode, read_at_most

TEXT = "café,1\nthé,2\n"


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_every_way_of_saving_gives_the_same_text(encoding, ending):
    assert decode((TEXT.replace("\n", ending) + "\x1a").encode(encoding)) == TEXT


def test_a_stray_byte_does_not_turn_a_bom_into_text():
    assert decode(codecs.BOM_UTF8 + b"1,2 # \xe9") == "1,2 # é"


def test_no_two_bytes_become_one_character_and_no_installed_guesser_is_asked(monkeypatch):
    monkeypatch.setattr(dammit, "_chardet_dammit", lambda content: pytest.fail("the result depends on chardet"))
    assert len(set(decode(bytes(range(128, 256))))) == 128
    assert decode("5 €".encode("cp1252")) == "5 €"


def test_the_decoder_is_loaded_late_and_is_quiet_about_an_empty_file():
    code = "import sys, gradrace.cli; assert 'bs4' not in sys.modules; assert gradrace.user_text.decode(b'') == ''"
    done = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_limit_is_the_most_that_is_read(tmp_path):
    (tmp_path / "file").write_bytes(b"1234")
    assert (read_at_most(tmp_path / "file", 4), read_at_most(tmp_path / "file", 3)) == (b"1234", None)
