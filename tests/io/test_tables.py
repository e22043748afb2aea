"""Tables as people and spreadsheets save them."""

import pandas as pd
import pytest

from pmjump.io.landmarks import read_landmarks
from pmjump.io.shared_table import SharedTable

COLUMNS = ("image", "count")


def landmarks(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "points.csv").write_bytes(text.encode(encoding))
    return read_landmarks(path, 2)


@pytest.mark.parametrize(
    "text",
    [
        "row,column\n1.5,2\n3,4\n",
        "\ufeffColumn; Row\r\n2;1,5\r\n4;3\r\n;\r\n",
        " \tX\tY\n1\t2\t1.5\n2\t4\t3\n",
        "sep=;\nLandmarks, left hand\n\nrow;column\n1,5;2\n\n3;4",
        "name,row,column\na,1.5,2\nb,3,4\nMean,2.25,3\nTOTAL:,4.5,6\n",
        "row,column\n1.5,2\n3,4\nTotal,6\n",
        "row,column\n(px),(px)\n1.5,2\n3,4\n",
        "row,column\n1.5,2\nrow,column\n3,4\n",
        " ,Label,X,Y\n1,,2,1.5\n2,,4,3\n3,Mean,3,2.25\n4,SD,1.414,1.061\n5,Min,2,1.5\n6,Max,4,3\n",
    ],
)
def test_landmarks_are_read_as_spreadsheets_save_them(text, tmp_path):
    assert landmarks(tmp_path, text).points.tolist() == [[1.5, 2], [3, 4]]


@pytest.mark.parametrize("number", ["1,230.5", "1.230,5", "1\N{NO-BREAK SPACE}230,5", "1230,500"])
def test_thousands_are_read_where_they_are_clear(number, tmp_path):
    assert landmarks(tmp_path, f"row;column\n{number};1 000\n").points.tolist() == [[1230.5, 1000]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_landmarks_have_their_names(encoding, tmp_path):
    found = landmarks(tmp_path, "row,column,Name\n1,2,épine\n3,4,NA\n0,9,Max\n", encoding)
    assert found.names == ["épine", "NA", "Max"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no row with the headings"),
        ("row,column\n", "no landmarks"),
        ("row,column\n1,2\n3,\n", "Line 3"),
        ("row,column\n1,5,2,5\n", "Line 2 .* more cells"),
        ("row,column,row\n1,2,3\n", "row twice"),
        ("x,y,z\n1,2,3\n4,5,6\n", "several z"),
        ('row,column\n"1,024",12\n', "1,024"),
    ],
)
def test_a_bad_landmark_table_is_named(text, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        landmarks(tmp_path, text)


def test_landmarks_whose_names_differ_in_part_are_not_paired_by_line(tmp_path):
    template = landmarks(tmp_path, "name,row,column\na,1,2\nb,3,4\n")
    with pytest.raises(ValueError, match="'c' is not named once"):
        landmarks(tmp_path, "name,row,column\nb,1,2\nc,3,4\n").in_order_of(template)


def test_rows_are_added_to_a_table_that_a_spreadsheet_saved(tmp_path):
    (path := tmp_path / "counts.csv").write_bytes(b'\xef\xbb\xbfimage,count,note\r\n007,3,"a, b"\r\nNA,4,-1\r\n')
    with SharedTable(path, COLUMNS) as table:
        for count in (6, 7, 5):
            table.put("-x", pd.DataFrame({"count": [count]}))
    assert path.read_text("utf-8-sig").splitlines() == ["image,count,note", '007,3,"a, b"', "NA,4,-1", "'-x,5,"]
    path.write_text("picture,count\n")
    with pytest.raises(ValueError, match="columns image, count"):
        SharedTable(path, COLUMNS)


def test_respelt_names_and_headings_are_not_doubled(tmp_path):
    path = tmp_path / "counts.csv"
    for _ in range(2):
        with SharedTable(path, COLUMNS) as table:
            table.put("é 1", pd.DataFrame({"count": [1], "unit": ["mm"]}))
        assert path.read_text("utf-8").splitlines() == ["image,count,unit", "é 1,1,mm"]
        path.write_text("IMAGE,COUNT,UNIT \ne\u0301\u00a01,1,mm\n", "utf-8")


def test_a_table_keeps_its_style_and_its_edits_are_told_from_a_spreadsheets_spelling(tmp_path):
    path = tmp_path / "counts.csv"
    with SharedTable(path, COLUMNS) as table:
        for name in ("007", "-x", "b"):
            table.put(name, pd.DataFrame({"count": [1.5]}))
    path.write_text("My counts\nImage;Count;\n7;1,50;\n-x;1,5;\nb;2;\nTotal;5;\n")
    with SharedTable(path, COLUMNS) as table:
        with pytest.raises(FileExistsError, match="rows of b"):
            table.require_room("b")
        for name in ("007", "-x", "b"):
            table.put(name, pd.DataFrame({"count": [2.5]}))
    assert path.read_text().splitlines() == ["My counts", "image;count", "b;2", "Total;5", "007;2,5", "'-x;2,5"]
    assert sorted(file.name for file in tmp_path.iterdir()) == [".counts.csv.json", "counts.csv"]
