"""`--append`, to reports that other programs have saved."""

import csv
import io

import pytest

# Its one problem is not supported, so nothing is compiled.
APPEND = "profile --m=16 --n=24 --k=32 --C=s32 --output=report.csv --append"
VERSION_0_1 = (
    "Problem,Provider,OperationKind,Operation,Disposition,m,n,k,A,B,C,alpha,beta,split_k_slices,"
    "batch_count,scale_block,scale_type,zero_points,act_order,bias,activation,gated,accum,Bytes,"
    "Flops,Flops/Byte,Runtime,GB/s,GFLOPs,FloorFraction,XlaRuntime,SpeedupOverXla,PlannerPick,"
    "PlannerEstimate,LossToBest,Device,Reason\n"
    "1,jaxgemm,gemm,xla,Passed,4,4,4,f16:row,f16:row,f16:row,1,0,0,1,,,,,,,,f32,96,128,1.333333,"
    '0.02,0.0048,0.0064,,0.03,1.5,1,,,CPU,"café, quoted"\n'
)


def records(text):
    rows = csv.DictReader(io.StringIO(text.removeprefix("\ufeff").lstrip(), newline=""))
    return [row for row in rows if any(row.values())]


def resaved(change):
    text = io.StringIO()
    rows = csv.reader(VERSION_0_1.splitlines())
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(map(change, rows))
    return text.getvalue()


@pytest.mark.parametrize("tags", ["", "--tags=run:=2"])
@pytest.mark.parametrize(
    "text",
    [
        pytest.param(VERSION_0_1, id="as written"),
        pytest.param(VERSION_0_1.rstrip(), id="no last newline"),
        pytest.param("\ufeff" + VERSION_0_1.replace("\n", "\r\n"), id="from a spreadsheet"),
        pytest.param(VERSION_0_1.replace("\n", "\r"), id="CR"),
        pytest.param("\n" + VERSION_0_1.replace("\n", "\n\n") + ",,,", id="blank lines"),
        pytest.param(resaved(lambda row: row[::-1]), id="reordered"),
        pytest.param(resaved(lambda row: row[:5] + row[6:]), id="a column fewer"),
        pytest.param(resaved(lambda row: [*row, "note"]), id="a column more"),
    ],
)
def test_rows_go_under_their_columns_and_the_old_ones_stay(cli, tmp_path, text, tags):
    path = tmp_path / "report.csv"
    path.write_bytes(text.encode())
    assert cli(f"{APPEND} {tags}").err == ""
    after = path.read_bytes().decode()
    (before,), (old, new) = records(text), records(after)
    assert old == dict.fromkeys(new, "") | before
    assert (new["m"], new["C"], new["Disposition"]) == ("16", "s32:row", "Not supported")
    assert new.get("run") == ("'=2" if tags else None)
    assert after.startswith("\ufeff") == text.startswith("\ufeff")
    assert after.endswith("\r\n") == text.endswith("\r\n")
    assert after.startswith(text) or new.keys() != before.keys()
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("text", ["", "\ufeff", "\r\n \n"])
def test_a_blank_file_gets_a_header(cli, read_csv, tmp_path, text):
    (tmp_path / "report.csv").write_bytes(text.encode())
    cli(APPEND)
    assert [row["Problem"] for row in read_csv()] == ["1"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (VERSION_0_1.replace(",", ";").encode(), "separated by ';'"),
        (VERSION_0_1.replace(",", "\t").encode(), r"separated by '\t'"),
        (VERSION_0_1.encode("utf-16"), "not UTF-8"),
        (f"My runs\n{VERSION_0_1}".encode(), "line 1, 'My runs'"),
        (VERSION_0_1.encode()[:-4], "line 2 is not"),
        (f"{VERSION_0_1.rstrip()},2,jaxgemm\n".encode(), "line 2 has 39 cells for 37"),
    ],
    ids=["semicolons", "tabs", "UTF-16", "a title", "an open quote", "joined rows"],
)
def test_what_cannot_be_continued_is_left_alone_before_any_work(cli, tmp_path, content, cause):
    (tmp_path / "report.csv").write_bytes(content)
    outcome = cli(APPEND)
    assert outcome.is_one_line_error("report.csv", cause), outcome.err
    assert (outcome.status, outcome.out) == (2, "")
    assert (tmp_path / "report.csv").read_bytes() == content
