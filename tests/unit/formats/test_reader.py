import csv
import gzip
import io
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuloom_formats.files import TableError
from gpuloom_formats.reader import read_table
from gpuloom_formats.table import Field
from gpuloom_formats.units import SECONDS
from gpuloom_formats.writer import write_table

FIELDS = {
    "name": Field(("name", "id"), required=True, is_text=True),
    "value": Field(("raw_value",)),
    "size": Field(("size",), {"gib": 1024, "mib": 1}),
    "time": Field(("time",), SECONDS),
}
PLAIN = "name,raw_value\nZoë,1.5\nb,2000\n"


@pytest.fixture
def read(tmp_path):
    def run(content):
        (path := tmp_path / "t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, FIELDS)

    return run


@pytest.fixture
def column(read):
    return lambda heading, *cells: read(f"name;{heading}\n" + "".join(f"a;{cell}\n" for cell in cells))


@pytest.mark.parametrize(
    "content",
    [
        *(PLAIN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")),
        *(PLAIN.replace(",", separator) for separator in (";", "\t", "|", " , ", "   ")),
        *(PLAIN.replace("\n", end) for end in ("\r\n", "\r", "\n\n,\n", ",,\n")),
        pytest.param(gzip.compress(PLAIN.encode()), id="gzip"),
        "Name, March export\n\n" + PLAIN + "Total,2001.5\n",
        "sep=;\n NAME ;Raw Value\nZoë;1,5\nb;2.000\n",
        'id,rawValue,Name\n1,1.5,Zoë\n# a remark\nid,rawValue,Name\n2,"2,000",b',
        "name;raw_value\nZoë;15e-1\nb;2\u202f000\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, content):
    table = read(content)
    assert (table.texts("name"), table.numbers("value")) == (["Zoë", "b"], [1.5, 2000])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('Title\n\nname,raw_value\n"a\nb",1\n\nc,x\n', "t.csv line 7: raw_value is x; give a number"),
        ("name,raw_value\na,-1", "line 2: raw_value is -1; it cannot be negative"),
        ("name,raw_value\na,1e999", "too large"),
        ("name,raw_value\na,1.2.3", "give a number"),
        ("name,raw_value\na,1,5", "line 2: 3 values under 2 headings"),
        ("name,raw_value\na", "line 2: 1 value under 2 headings"),
        ("name;raw_value\na;1.500", "line 2: raw_value is 1.500; that could be a decimal or thousands"),
        ("name;raw_value\na;1.5\nb;1,5\nc;1,500", "line 4: .* a decimal or thousands"),
        ("name,raw_value,Raw Value\na,1,2", "line 1: raw_value and Raw Value both give"),
        ("raw_value\n1", "there is no name column"),
        ("a,1\nb,2", "no header row"),
        ("name,raw_value\n", "no rows"),
        ("\n", "is empty"),
        (b"PK\x03\x04", "save the table as CSV"),
    ],
)
def test_a_bad_file_is_refused_with_its_place_and_cause(read, content, message):
    with pytest.raises(TableError, match=message):
        read(content).numbers("value")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(TableError, match=r"cannot read .*gone\.csv"):
        read_table(tmp_path / "gone.csv", FIELDS)


def test_other_values_settle_the_decimal_mark(read, column):
    assert column("raw_value", "1.500", "0.5").numbers("value") == [1.5, 0.5]
    assert column("raw_value", "1.500", "0,5").numbers("value") == [1500, 0.5]
    assert column("raw_value", "16.384", "1.000").numbers("value", whole=True) == [16384, 1000]
    assert read("name;raw_value;size_gib\nv1.2;1.500;0,5").numbers("value") == [1500]


def test_a_unit_comes_from_the_cell_or_the_heading(column):
    assert column("Size (GiB)", "2", "512 MiB", "").numbers("size") == [2048, 512, None]
    with pytest.raises(TableError, match="size is 2; give a unit, as in 2 gib, or head the column size_gib"):
        column("size", "0", "2").numbers("size")


def test_durations_take_clocks_and_units(column):
    spellings = ("5400", "90 min", "1,5h", "1h30m", "01:30:00", "0-01:30:00")
    assert set(column("time", *spellings).durations_s("time")) == {5400}
    with pytest.raises(TableError, match="hours or minutes"):
        column("time", "1:30").durations_s("time")


@pytest.mark.parametrize(
    "cell",
    [
        "2025-03-14T13:30:00Z",
        "2025-03-14 15:30+02:00",
        "2025/3/14 13:30",
        "14.03.2025 13:30:00",
        "3/14/25 1:30 PM",
        "14-Mar-2025 13:30 UTC",
        "March 14, 2025 1:30 pm",
    ],
)
def test_dates_give_unix_time(column, cell):
    assert column("time", cell).instants_s("time") == [
        [datetime(2025, 3, 14, 13, 30, tzinfo=UTC).timestamp()]
    ]


def test_one_date_settles_the_order_of_the_others(column):
    [[first, second]] = column("time", "01/02/2025", "13/02/2025").instants_s("time")
    assert second - first == 12 * 86400


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2025"], "first or second"),
        (["2025-02-30"], "no such date"),
        (["2025-03-14", "60"], "line 3: .* other times are dates"),
        (["2025-03-14 10:00Z", "2025-03-14 10:00"], "with a time zone"),
        (["45720.25", "45721.5"], "spreadsheet's dates, so head the column time_days or time_s"),
        (["1741080600000"], "milliseconds"),
    ],
)
def test_a_doubtful_time_is_refused(column, cells, message):
    with pytest.raises(TableError, match=message):
        column("time", *cells).instants_s("time")


@given(st.text("=+-@\t\r\n,\"a1 '"))
def test_written_text_stays_one_cell_and_is_no_formula(text):
    file = io.StringIO(newline="")
    write_table(file, ("name", "value"), [(text, -1)])
    _, (name, value) = csv.reader(io.StringIO(file.getvalue(), newline=""))
    assert not name.startswith(tuple("=+-@\t\r")) and value == "-1"
    assert name.endswith(text.replace("\r\n", "\n").replace("\r", "\n"))


def test_control_characters_are_spelt_out():
    write_table(file := io.StringIO(), ["na\x07me"], [["é\x1b[2J\x9b\u202e\ud800"]])
    assert file.getvalue() == "na\\x07me\né\\x1b[2J\\x9b\\u202e\\ud800\n"
