import gzip

import pytest

from gpuloom_formats import files
from gpuloom_formats.files import TableError, decode_text, read_text
from gpuloom_formats.reader import read_table
from gpuloom_formats.table import Field

WESTERN = ("a", "Zoë", "ÅÄÖ", "µs", "€5", "café\u2019s", "2\xa0000")
OTHERS = ("日本語", "Привет", "Łódź", "🙂")
UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
@pytest.mark.parametrize("plain_rows", [0, 30_000])
def test_a_name_reads_the_same_in_a_short_file_and_at_the_end_of_a_long_one(encoding, plain_rows):
    for name in WESTERN + OTHERS * (encoding in UNICODE):
        for end in ("", "\n"):
            text = "name,gpu\n" + "job,0.25\n" * plain_rows + f"{name},1\n{end}"
            assert decode_text(text.encode(encoding)) == text


def test_concatenated_and_dos_files_lose_their_marks(tmp_path):
    (path := tmp_path / "t.csv").write_bytes("a\n".encode("utf-8-sig") * 2 + b"\x1a")
    assert read_text(path) == "a\na\n"


def test_a_binary_file_is_refused(tmp_path):
    (path := tmp_path / "t.csv").write_bytes(bytes(range(256)))
    with pytest.raises(TableError, match="is not text"):
        read_text(path)


@pytest.mark.parametrize("end", [b"\n", b"\r"])
def test_too_many_lines_are_refused_before_the_rest_is_unpacked(tmp_path, end):
    (path := tmp_path / "t.gz").write_bytes(gzip.compress((b"1" + end) * 1_000_000) * 50 + b"never read")
    with pytest.raises(TableError, match="more than the limit of 5,000,000 lines"):
        read_text(path)


def test_json_has_a_limit_on_its_size_but_not_on_its_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_LINES", 10)
    monkeypatch.setattr(files, "MAX_BYTES", 2**20)
    (path := tmp_path / "t.gz").write_bytes(gzip.compress(b"[1\ngpu\n" + b"1\n" * 100))
    assert read_text(path).count("\n") == 102
    with pytest.raises(TableError, match="limit of 10 lines"):
        read_table(path, {"gpu": Field(("gpu",))})
    path.write_bytes(gzip.compress(b"[" + b"1," * 2**20))
    with pytest.raises(TableError, match="limit of 1 MiB"):
        read_text(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    ("start", "unit", "message"),
    [
        ("[Export]\nname\n", "a\n", "limit of 1,000 lines"),
        ("name;gpu\n", "a" + ";" * 2000 + "\n", "limit of 50,000 values"),
        ('{"items": [', "{},", "limit of 5,000 values"),
        (" [\n", "[],", "limit of 5,000 values"),
        ("name\n", "a", "line 2: a line may have"),
    ],
    ids=range(5),
)
def test_reading_stops_at_each_limit(tmp_path, monkeypatch, encoding, start, unit, message):
    for name, most in (("MAX_LINES", 1000), ("MAX_TABLE_VALUES", 50_000), ("MAX_JSON_VALUES", 5000)):
        monkeypatch.setattr(files, name, most)
    data = (start + unit * (5 * 2**20 // len(unit))).encode(encoding)
    (path := tmp_path / "t.gz").write_bytes(gzip.compress(data, compresslevel=1) + b"never read")
    with pytest.raises(TableError, match=message):
        read_text(path)


def test_an_endless_row_is_refused(tmp_path):
    (path := tmp_path / "t.csv").write_text("gpu\n" + "1," * 2**20)
    with pytest.raises(TableError, match="line 2: a line may have"):
        read_table(path, {"gpu": Field(("gpu",))})


def test_running_out_of_memory_names_the_file(tmp_path):
    with pytest.raises(TableError, match=r"not enough memory to read t\.csv"), files.within_memory("t.csv"):
        bytearray(2**62)
