"""A user's own ratings, as people save them."""

import gzip

import pandas as pd
import pytest

from gradrace import training
from gradrace.errors import InputError
from gradrace.race.options import Options
from gradrace.race.runner import Race
from gradrace.tables import pairs, sheet

TAB = "\t"
PAIRS = [(user, (user * 3 + k * k) % 11) for user in range(1, 13) for k in range(4)]


def as_set(pairs):
    return set(map(tuple, pairs.tolist()))


def lines(form, header=""):
    return header + "".join(form.format(u=user, i=item) for user, item in PAIRS)


def read(tmp_path, content):
    (tmp_path / "ratings").write_bytes(content.encode() if isinstance(content, str) else content)
    return training.read(tmp_path / "ratings")


FORMS = {
    "u.data": lines("{u}\t{i}\t4\t881250949\n"),
    "ratings.dat": lines("{u}::{i}::4::978300760\n"),
    "ratings.csv": lines("{u},{i},3.5,1112486027\n", "userId,movieId,rating,timestamp\n"),
    "no header": lines("{u},{i}\n").rstrip(),
    "spaces": lines("  {u}   {i} 4\n"),
    "Excel": lines("{u};{i};3,5\r\n", "\ufeffUser ID;Item ID;Rating\r\n") + ";;\r\n",
    "UTF-16": lines("{u}\t{i}\r\n").encode("utf-16"),
    "Latin-1": lines("é{u},ü{i}\r").encode("latin-1"),
    "quoted names": lines('"Smith, {u}","Film {i}"\n', "user,movie\n"),
    "other order": lines("0,x,{i},{u}\n", ",item,item_id,user_id\n"),
    "title and comment": lines("{u},{i}\n", "My ratings, 2024\n\nuser,item\n# a note\n"),
    "twice over": 2 * lines("{u},{i}\n", "user,item\n"),
    "wide digits": lines("{u},{i}\n").replace("1", "\uff11", 1),
    "dates": lines("{u},{i},2024-01-02 10:00:00\n"),
    "text ids": lines("u{u},i{i}\n"),
    "text ids and a rating": lines("u{u} i{i} 4.5\n"),
    "ids that start with #": lines("#{u},{i},4\n"),
    "ids that start with #, under a header": lines("#u{u},#i{i}\n", "# exported today\nuser,item\n"),
    "a later column with #": lines("#tag,{u},{i}\n", "tag,user,item\n"),
    "comments with as many fields": lines("{u},{i},4\n", "# made by me, today, twice\n#from,to,stars\n"),
    "comments between spaces": lines("{u} {i} 4\n", "# a note\n# by user and by item\n# 12 11\n"),
    "savetxt's header": lines("4 {i} {u}\n", "# rating item user\n"),
    "a header that is a comment": lines("{i},{u}\n", "#item,user\n"),
    "a long licence": lines("{u},{i}\n", "# all rights reserved\n" * 1500),
    "an edge list": lines("{u}\t{i}\n", "# Nodes: 23 Edges: 48\n# FromNodeId\tToNodeId\n"),
    "genres": lines("u{u},i{i},Action|Comedy\n", "user,item,genres\n"),
    "titles with spaces": lines("user {u}\tStar Wars, part {i}\n"),
    "aligned by tabs": "".join(f"{u}{TAB * (1 + (u < 10))}{i}\t4\n" for u, i in PAIRS),
    "R's row names": '"user" "item"\n' + "".join(f'"{2 * k}" {u} {i}\n' for k, (u, i) in enumerate(PAIRS)),
    "to_string": pd.DataFrame(PAIRS, columns=["user", "item"]).to_string(),
    "a review on two lines": lines('{u},{i},"Good.\nLong, too."\n', "user,item,review\n"),
    "Excel's sep line": lines("{u};{i}\n", "sep=;\n"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_file_gives_the_same_ratings(tmp_path, form):
    ratings = read(tmp_path, FORMS[form])
    assert (ratings.n_users, ratings.n_items, len(ratings.held_out)) == (12, 11, 9)
    assert as_set(ratings.train) | as_set(ratings.held_out) == {(user - 1, item) for user, item in PAIRS}
    assert ratings.digest == read(tmp_path, FORMS["u.data"]).digest


FAULTS = {
    "holds no ratings": "user,item\n\n",
    "line 49 has 2 field": FORMS["u.data"] + "5\t1",
    "line 50 has 5 field": FORMS["ratings.csv"] + "1,234,5,3.5,1\n",
    "line 50 has no item id": FORMS["ratings.csv"] + "Total,,170,\n",
    "line 49 has no user id": FORMS["ratings.dat"] + "NA::1::4::1\n",
    "line 1 has 'who' above a column of numbers": lines("{u},{i}\n", "who,what\n"),
    "line 1 needs a user and an item": lines("{u}\n"),
    "line 2 opens a quote": lines("{u},{i}\n", 'user,item\n1,"2\n'),
    "line 1 has no user id": "#VALUE!,1\n" + FORMS["no header"],
    "not text": gzip.compress(FORMS["u.data"].encode()),
    "JSON": '{"user": 1, "item": 2}\n',
    "line 50 has 'Total'": FORMS["ratings.csv"] + "Total,240,170,\n",
    "too few ratings": "1,1\n2,2\n",
    "line 1, 'who,what', may be a header": lines("u{u},i{i}\n", "who,what\n"),
    "line 1, 'V1 V2', may be a header": lines("u{u} i{i}\n", "V1 V2\n"),
    "line 1, '0,1,2', may be a header": lines("{u},{i},4\n", "0,1,2\n"),
    "line 1 starts with '#7', and may be a rating or a comment": lines("{u},{i},4\n", "#7,3,4\n"),
    "line 49 starts with '# 7'": FORMS["no header"] + "\n# 7,3\n",
    "line 1 starts with '# 1 fan'": lines("u{u},i{i}\n", "# 1 fan,i3\n"),
    "line 49 opens a quote": FORMS["no header"] + '\n1,"2\n3,4\n',
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_bad_file_is_one_line_that_names_the_cause(tmp_path, words):
    with pytest.raises(InputError, match=words) as caught:
        read(tmp_path, FAULTS[words])
    assert "\n" not in str(caught.value) and str(tmp_path) in str(caught.value)


@pytest.mark.parametrize("name", ["missing", "."])
def test_a_path_that_is_no_file(tmp_path, name):
    with pytest.raises(InputError, match="cannot read"):
        training.read(tmp_path / name)


@pytest.mark.parametrize(("module", "limit"), [(sheet, "MAX_BYTES"), (pairs, "MAX_RATINGS")])
def test_a_file_over_a_limit(tmp_path, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 40)
    with pytest.raises(InputError, match="the limit of"):
        read(tmp_path, FORMS["u.data"])


def test_one_id_that_starts_with_a_hash_is_not_lost(tmp_path):
    ratings = read(tmp_path, lines("u{u},i{i}\n", "# a note\n#ann,i1\n#ann,i2\n") + "#bob,i3\n")
    assert (ratings.n_users, ratings.n_train + len(ratings.held_out)) == (14, 51)
    assert ratings.about.endswith("3 lines with # first read as data")


@pytest.mark.parametrize("first", ["ann,i1", "u99,i99", "ann,alien,4", "A3SGXH7AUHU8GW,B001E4KFG0"])
def test_a_first_row_that_is_like_the_others_is_a_rating(tmp_path, first):
    rest = lines("u{u},i{i}" + ",4" * (first.count(",") - 1) + "\n")
    assert read(tmp_path, f"{first}\n{rest}").n_users == 13


@pytest.mark.parametrize("encoding", ["utf-8", "cp1251", "cp866", "koi8-r", "shift-jis"])
def test_ids_stay_apart_in_any_code_page(tmp_path, encoding):
    name = "\N{CYRILLIC CAPITAL LETTER YA}"
    users = [name, *(name + chr(letter) for letter in range(0x410, 0x450))]
    rows = "".join(f"{user},{(k + step) % 9}\n" for k, user in enumerate(users) for step in range(3))
    assert read(tmp_path, f"user,item\n{rows}".encode(encoding)).n_users == len(users)


@pytest.mark.parametrize(
    ("last", "words"),
    [("5,\n", "has no item id"), ("5,6,7\n", "has 3 fields"), ("#5,6\n", "starts with '#5'")],
)
def test_a_fault_far_down_has_its_line(tmp_path, last, words):
    with pytest.raises(InputError, match=f"line 24501 {words}"):
        read(tmp_path, 500 * lines("{u},{i}\n", "user,item\n") + last)


def test_the_race_says_what_it_read(tmp_path):
    (tmp_path / "r.csv").write_text(FORMS["other order"])
    race = Race(Options(scenarios=["bpr-training"], ratings=str(tmp_path / "r.csv")))
    assert race.files_read == [
        "Read r.csv: 48 ratings by 12 users (column 4) of 11 items (column 3); "
        "header on line 1 ('item', 'item_id', 'user_id')"
    ]
