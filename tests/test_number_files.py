"""Files of points and data: each is read rightly, or refused with its line, its value and a remedy."""

import io
import tracemalloc

import numpy as np
import pytest

from gradrace.errors import InputError
from gradrace.tables import read_numbers, sheet

USUAL = [[1.5, -2], [3, 4.25]]


@pytest.fixture
def read(tmp_path):
    def read(content, width=None):
        (tmp_path / "t").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_numbers(str(tmp_path / "t"), width)

    return read


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


@pytest.mark.parametrize("width", [None, 2])
@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf1.5,-2\r\n\r\n3e0, 4.25 \r\n",
        "My points\n\nx;y\n1,5;-2\n3;4,25\n;\n",
        '"x","y"\r"1,5","-2"\r"3","4,25"',
        "# from savetxt\n 1.5  -2\n 3  4.25\n",
        "x\ty\n1,5\t\N{MINUS SIGN}2\n3\t4,25\n".encode("utf-16"),
        "1.5\N{NO-BREAK SPACE}-2\n3 4.25\n",
        "1,5 -2\n3 4,25\n",
        "1.5 -2\n3\t4.25\n",
        "1.5,\t-2\n3,\t4.25\n",
        "x,y\n1.5,-2\n   \n# a remark\n3,4.25\n,\n,\n",
        "sep=;\n1,5;-2\n3;4,25\n",
        npy(np.asfortranarray(USUAL, ">f4")),
        # An index
        ",0,1\n0,1.5,-2\n1,3,4.25\n",
        ",2019,2020\n0,1.5,-2\n1,3,4.25\n",
        ",a,b\nu,1.5,-2\nv,3,4.25\n",
        ",a,b\n2024-01-01 10:00:00,1.5,-2\n2024-01-02 10:00:00,3,4.25\n",
        ",,a,b\n0,0,1.5,-2\n0,1,3,4.25\n",
        ",g,g\n,a,b\nid,,\n0,1.5,-2\n1,3,4.25\n",
        "Unnamed: 0,a,b\n0,1.5,-2\n1,3,4.25\n",
        ",Unnamed: 0.1,Unnamed: 0,a,b\n0,0,0,1.5,-2\n1,1,1,3,4.25\n",
        "     a     b\n0  1.5 -2.00\n1  3.0  4.25",
        "     0     1\n0  1.5 -2.00\n1  3.0  4.25",
        "      a     b\nid           \n7   1.5 -2.00\n3   3.0  4.25",
        "   Unnamed: 0    a     b\n0           0  1.5 -2.00\n1           1  3.0  4.25",
        "   sepal length  width (cm)\n0           1.5       -2.00\n1           3.0        4.25",
        "|    |   a |     b |\n|---:|----:|------:|\n|  0 | 1.5 | -2    |\n|  1 | 3   |  4.25 |",
        '"","a","b"\n"u",1.5,-2\n"v",3,4.25\n',
        '"";"a";"b"\n"1";1,5;-2\n"2";3;4,25\n',
        '"a" "b"\n"7" 1.5 -2\n"3" 3 4.25\n',
        '"a"\t"b"\n"1"\t1.5\t-2\n"2"\t3\t4.25\n',
        "a b\n1 1.5 -2\n2 3 4.25\n",
        "a,b\nu,1.5,-2\nv,3,4.25\n",
        # Titles and names
        "0,1\n1.5,-2.0\n3.0,4.25\n",
        "2theta,target\n1.5,-2\n3,4.25\n",
        "mean,5%\n1.5,-2\n3,4.25\n",
        "450nm,550nm\n1.5,-2\n3,4.25\n",
        "Ca,Na\n1.5,-2\n3,4.25\n",
        "true,error\n1.5,-2\n3,4.25\n",
        "time,rate\ns,1/s\n1.5,-2\n3,4.25\n",
        '"length,\nin mm",y\n1.5,-2\n3,4.25\n',
        "2024 results\n1.5,-2\n3,4.25\n",
        "Table 1\nRun 2\n1.5,-2\n3,4.25\n",
        "Results; final, at last\n1.5 -2\n3 4.25\n",
        "Title,\n,\nx,y\n1.5,-2\n3,4.25\n",
        "Exported by,Ann\nRows,2\n\nx,y\n1.5,-2\n3,4.25\n",
        "Study\n\n2 Observations\n0.25...\n\n b1 = 500 2.3E+02\n\nData:  y  x\n 1.5E0 -2E0\n 3E0 4.25E0\n",
        pytest.param("Some prose.\n" * 900 + "x,y\n1.5,-2\n3,4.25\n", id="long prose"),
        pytest.param("# a, comment\n" * 3000 + "1.5;-2\n3;4.25\n", id="long comments"),
        # Empty columns and aligned ones
        ",,\n,x,y\n,1.5,-2\n,3,4.25\n",
        "x,,y,\n1.5,,-2,\n3,,4.25,\n",
        "1.5\t\t-2\n3\t\t4.25\n",
        "1.5000000\t-2\n3\t\t4.25\n",
        "first name\tb\n1.5\t\t-2\n3\t\t4.25\n",
    ],
)
def test_tables_as_people_save_them(read, content, width):
    assert read(content, width).values.tolist() == USUAL


@pytest.mark.parametrize(
    ("content", "width", "values"),
    [
        ("0,1\n1.5,2.5", None, [[1.5, 2.5]]),
        ("0,1,2\n1.5,2.5,1\n0.5,1.0,0\n", None, [[1.5, 2.5, 1], [0.5, 1, 0]]),
        ("0,1,label\n1.5,2.5,1\n", None, [[1.5, 2.5, 1]]),
        ("0\n1.5\n2.5\n", None, [[0], [1.5], [2.5]]),
        ("0,1,2\n", None, [[0, 1, 2]]),
        ("0.0,1\n2,3\n", None, [[0, 1], [2, 3]]),
        ("a,b\n0,1\n2,3\n", None, [[0, 1], [2, 3]]),
        ("# a b\n0 1\n2 3\n", None, [[0, 1], [2, 3]]),
        ("1,5\n2,25\n", None, [[1, 5], [2, 25]]),
        ("x,y\n1,5\n2,25\n", None, [[1, 5], [2, 25]]),
        ("My points\n\n1,5\n2,25\n", None, [[1, 5], [2, 25]]),
        ("My points\n1.5 2 3\n", None, [[1.5, 2, 3]]),
        ("My points\n1,5\n2,25\n3,4\n", 2, [[1, 5], [2, 25], [3, 4]]),
        ('x\n"1,5"\n"2,25"\n', None, [[1.5], [2.25]]),
        ("sep=;\nx\n1,5\n2,25\n", None, [[1.5], [2.25]]),
        ("x\n1\n2\n3\n", 3, [[1, 2, 3]]),
        ("city\tx\ty\nSalt Lake City\t1.5\t2\nParis\t2.5\t3", 2, [[1.5, 2], [2.5, 3]]),
        ("Salt Lake City\t1.5\t2\nParis\t2.5\t3", 2, [[1.5, 2], [2.5, 3]]),
        ("run 1,1.5,2\nrun 2,2.5,3", 2, [[1.5, 2], [2.5, 3]]),
        ("day,x,y\n2024-01-02,1.5,2\n2024-01-03,2.5,3", 2, [[1.5, 2], [2.5, 3]]),
        ("x,y,note\n1,2,\n3,4,2nd try; 5 left\n", 2, [[1, 2], [3, 4]]),
    ],
)
def test_what_looks_alike_is_told_apart(read, content, width, values):
    assert read(content, width).values.tolist() == values


@pytest.mark.parametrize(
    ("content", "width", "words"),
    [
        ("x,y\n1,2\n\n3\n", None, "line 4, '3', has 1 value, but line 2 has 2"),
        ("1,oops\n3,4\n", None, "line 1, column 2 is 'oops'"),
        ("1,,2\n3,4,5\n", None, "line 1, column 2 is empty"),
        ("1\t\t3\n4\t5\t6\n", None, "line 1, column 2 is empty"),
        ("1\t\t3\n\t5\t6\n", None, "line 1, column 2 is empty"),
        ("a\tb\tc\n1\t\t3\n4\t\t6\n", None, "line 2, column 2 ('b') is empty"),
        ("x,y,z\n1,2,\n", 2, "line 2, column 3 ('z') is empty"),
        ("x,y,z\n1,2\n", None, "the header has 3 names"),
        ("1,1e999\n", None, "'1e999', not a finite number"),
        ("1,2\n3,2024_1\n", None, "'2024_1'"),
        ("x,y\n", None, "no row of numbers"),
        (" \n", None, "it is empty"),
        ('1,2\n3,"4\n5,6\n', None, "line 2 opens a quote"),
        ('# a, "b\n1,2\n# c"\n3,4\n', None, "line 1 opens a quote"),
        ("1,2\n".encode("utf-16-le"), None, "UTF-16 without a BOM"),
        # A bad first row is no title
        ("nan,nan\n3,4\n", None, "line 1, column 1"),
        ("a,b,c\n?,?,3\n1,2,3", None, "line 2, column 1 ('a') is '?'"),
        ("a,b,c\nlow,high,3\n1,2,3", None, "line 2, column 1 ('a') is 'low'"),
        ("?,?,3\n1,2,3", None, "line 1, column 1 is '?'"),
        ("conc\n<0.01\n0.5", None, "line 2, column 1 ('conc') is '<0.01'"),
        ("conc\n< 0.01\n0.5", None, "line 2"),
        ("conc\nnot detected\n0.5", None, "line 2"),
        ("a,b\n5%,6%\n1,2", None, "line 2, column 1 ('a') is '5%'"),
        ("a,b\n5 kg,6 kg\n1,2", None, "'5 kg'"),
        ("a,b\n\n-,-\n1,2", None, "line 3"),
        ("a,b\n,0\n0,1", None, "line 2, column 1 ('a') is empty"),
        ("a b\n-- --\n1 2", None, "'--'"),
        ("a,b\nmissing,missing\n1,2", None, "'missing'"),
        ("a,b\n5%,6%\n", None, "line 2, column 1 is '5%'"),
        ("name,x\nu,oops\nv,1\n", 1, "line 2, column 2 ('x') is 'oops'"),
        (",a,b\nu,,\nv,1,2\n", None, "line 2, column 2 ('a') is empty"),
        ("Salt Lake City 1.5 2\nParis 2.5 3\n", 2, "line 1"),
        # Rows of missing values
        ("a,b\n,\n1,2", None, "line 2 is a row of missing values"),
        ("a,b\n1,2\n,\n3,4", None, "line 3 is a row of missing values"),
        (",\n1,2", None, "line 1 is a row of missing values"),
        ("a\tb\n1\t2\n\t\n3\t4", None, "line 3 is a row of missing values"),
        ('a\n1\n""\n2\n', None, "line 3 is a row of missing values"),
        # Columns that must not be left out
        ("id,price,qty\n1,$5,2", 2, "column 2 ('price') holds numbers that cannot be read, such as '$5' on line 2"),
        ("id,price,qty\n1,5 kg,2\n2,free,3", 2, "'5 kg'"),
        ("id,price,qty\n1,USD 5,2", 2, "'USD 5'"),
        ("id,price,qty\n1,np.float64(1.5),2", 2, "'np.float64(1.5)'"),
        ("id,price,qty\n1,NA,2", 2, "'NA'"),
        ("x,y,note\n1,2,first\n", None, "column 3 ('note') is 'first'"),
        ("name,x\nu,1\n#2,2\n", 1, "may be a label or a comment"),
        # Two readings
        ("name,x\nu,1\nv,2\nTotal,3\n,\n", 1, "line 4 has 'Total'"),
        ("Run 3\n1\n2\n", None, "line 1, 'Run 3', has other fields than the numbers on line 2"),
        ("0,1\n2,3\n", None, "line 1, '0,1', may be a header or data"),
        ("0,1\n0.1,1.105\n0.2,1.221\n", None, "write its 0 as 0.0"),
        ("x\n1,5\n2,25", None, "line 2, '1,5', may be one number or several"),
        ("x\n1,5\n2,25", 2, "may be one number or several"),
        ("x\n1.234,5\n2.000,25", None, "may be one number or several"),
        ("x\n1 234,5\n2 000,25", None, "may be one number or several"),
        ("1 234,5\n2 345,6", None, "may be one number or several"),
        ("1 234,5\t2 345,6\n", None, "'1 234,5'"),
        ("0,1\n1,2.5\n2,3.5\n", None, "may be a header or data"),
        ("1,05\n2,25", None, "may be one number or several"),
        ("1,2;\n3,4;", None, "line 1, '1,2;', may be one number or several"),
        ("a\tb\n1 234,5\t2\n", None, "'1 234,5'"),
        ("1 234,5\t2\n3\t4\n", None, "line 1, column 1 is '1 234,5'"),
        ("1\N{NO-BREAK SPACE}234,5;2\n3;4\n", None, "line 1, column 1"),
        ('"1,234",2\n', None, "the comma in '1,234' is ambiguous"),
        ("1,5;2.5\n", None, "the comma in '1,5' is ambiguous"),
        ("a;b\n987;1\n1.234;2\n", None, "the point in '1.234' may separate thousands"),
        ("a b\n7 1.5 2\n3 3 4\n", None, "column 1 may be row numbers or data"),
        (npy(np.array([{}])), None, "pickled objects"),
        (npy(np.ones((4, 4)))[:-8], None, "truncated"),
        (npy(np.ones((4, 4))).replace(b"(4, 4), }" + b" " * 12, b"(4, 4000000000000), }"), None, "truncated"),
        (npy(np.ones((2, 2, 2))), None, "shape (2, 2, 2)"),
        (npy(["a"]), None, "not real numbers"),
        (npy([[1, 2], [np.inf, 3]]), None, "row 2, column 1"),
    ],
)
def test_a_bad_table_says_where(read, content, width, words):
    with pytest.raises(InputError) as caught:
        read(content, width)
    assert words in str(caught.value) and "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("last", "words"),
    [
        ("u,1,nan\n", "line 20002, column 3"),
        ("u,1\n", "line 20002, 'u,1', has 2 values"),
        ("u,1,2,3\n", "line 20002, 'u,1,2,3', has 4 values"),
        ("7,1,2\n", "line 20002 has the number '7'"),
        (",,\n" * 20_000 + "u,1,2\n", "line 20002 is a row of missing values"),
        ('u,"1,5",2\n', "line 20002: the comma"),
        ("#u,1,2\n", "line 20002 starts with '#u'"),
    ],
    ids=range(7),
)
def test_a_fault_far_down_has_its_line(read, last, words):
    with pytest.raises(InputError, match=words):
        read('"a\nlabel",1,2\n' + "u,1.5,2\n" * 19_999 + last, 2)


def test_it_says_what_it_read(read):
    assert read("Trial\n,city,x,y\n0,Paris,1,2\n", 2).about == (
        "t: 1 row of 2 numbers; header on line 2 ('city', 'x', 'y'); skipped line 1 ('Trial'); "
        "skipped column 1, an index; skipped column 2 ('city'), text"
    )
    assert read("\x1bc\n1\n2\n", 2).about.isprintable()


@pytest.mark.parametrize("row", ["7\n", "1,2,3,4,5\n"])
def test_memory_is_near_the_size_of_the_array(read, row):
    content = (row * (800_000 // len(row))).encode()
    read("1")  # so that no import is counted
    tracemalloc.start()
    try:
        values = read(content).values
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert values.size == 400_000 and peak < 2 * values.nbytes


def test_a_table_over_a_limit_is_refused(read, tmp_path):
    with open(tmp_path / "big", "wb") as file:
        file.truncate(sheet.MAX_BYTES + 1)
    with pytest.raises(InputError, match="limit of 100 MB"):
        read_numbers(str(tmp_path / "big"))
    with pytest.raises(InputError, match="line 1 is over the limit of 1,000,000 values"):
        read("1," * 2_000_000)
