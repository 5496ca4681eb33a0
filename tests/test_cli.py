import functools
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import simulate_data

import jaxlevel as jl
from jaxlevel.cli.main import main
from jaxlevel.io.tables import drop_incomplete_rows, read_table
from jaxlevel.studies import surfaces

CLEAN_CSV = "site,x,Zinc ppm\na,1.5,10\nb,-2.25,20\nc,3,30\n"


def read_csv_text(tmp_path, text, names=("x", "Zinc ppm"), file_encoding="utf-8", **options):
    (tmp_path / "table.csv").write_bytes(text.encode(file_encoding))
    return drop_incomplete_rows(read_table(tmp_path / "table.csv", names, **options).numbers)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN_CSV,
        "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
        CLEAN_CSV.replace(",", ";").replace(".", ","),
        CLEAN_CSV.replace(",", "\t"),
        CLEAN_CSV.replace(",", " , ").replace("-", "\N{MINUS SIGN}"),
        CLEAN_CSV.replace("x,Zinc ppm", "X,zinc_PPM"),
        "Survey, 2020\n\n" + CLEAN_CSV.replace("b,", "\n,,\nb,") + "\n\n",
        CLEAN_CSV.replace("0\n", "0,\n"),
        CLEAN_CSV.replace("a,1.5", '"a, north","1.5"'),
    ],
)
def test_csv_dialects_parse_to_same_values(tmp_path, text):
    table, dropped_count = read_csv_text(tmp_path, text)
    assert (table.to_numpy().tolist(), dropped_count) == ([[1.5, 10], [-2.25, 20], [3, 30]], 0)


def test_rows_with_missing_values_are_counted(tmp_path):
    table, dropped_count = read_csv_text(tmp_path, CLEAN_CSV + "d,NA,1\ne,4,\n,5,6\n")
    assert (len(table), dropped_count) == (4, 2)


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (CLEAN_CSV.replace("20", "<0.15"), {}, "Line 3, column 'Zinc ppm': '<0.15'"),
        (CLEAN_CSV, {"names": ["x", "zink"]}, "'zink'. The columns are: site, x, Zinc ppm"),
        (CLEAN_CSV.replace("site", "x"), {}, "More than one"),
        (CLEAN_CSV.replace("1.5", "1,5"), {}, "Line 2 has more cells"),
        ("x;Zinc ppm\n1;1,234\n", {}, "--decimal"),
        ("x;Zinc ppm\n1,5;1.234\n", {}, "'1.234' is not a number"),
        (CLEAN_CSV, {"file_encoding": "utf-16"}, "--encoding"),
        (CLEAN_CSV + "Total,2.25,60\n", {}, "Line 5 looks like a summary"),
        ("x,Zinc ppm\n1,\n", {}, "'Zinc ppm' has no values"),
        ("", {}, "empty"),
        ('x,Zinc ppm,note\n1,2,"\n3,4,a\n5,6,"\n', {}, "quotation mark"),
        ("x\tZinc ppm\n1\t950\n2\t1.200\n", {}, "--decimal"),
        ("x,Zinc ppm,\n2,5,20\n", {}, "more cells"),
        ("x,Zinc ppm\n", {}, "no rows"),
    ],
)
def test_invalid_csv_error_names_cause(tmp_path, text, options, cause):
    with pytest.raises(jl.InputError, match=cause):
        read_csv_text(tmp_path, text, **options)


def test_options_override_encoding_and_decimal_mark(tmp_path):
    table, _ = read_csv_text(
        tmp_path, "x;µg\n1;1,234\n", ["µg"], "cp1252", encoding="cp1252", decimal=","
    )
    assert table.to_numpy().tolist() == [[1.234]]


def test_regression_command_matches_library(tmp_path, capsys):
    x, y = simulate_data(surfaces.franke, 400)
    frame = pd.DataFrame({"a": [*x[:, 0], 0.5], "b": [*x[:, 1], 0.5], "f": [*y, np.nan]})
    frame.to_csv(tmp_path / "f.csv")
    options = ["--inputs", "a,b", "--response", "f", "--level", "0.5"]
    arguments = ["regression", str(tmp_path / "f.csv"), *options]
    assert main([*arguments, "--json", "--out", str(tmp_path / "out")]) == 0

    report, expected = json.loads(capsys.readouterr().out), jl.regression(x, y).level_set(0.5)
    assert (report["rows_used"], report["rows_dropped"]) == (400, 1)
    assert report["shares"] == pytest.approx(expected.shares, abs=1e-3)
    saved = json.loads((tmp_path / "out" / "summary.json").read_text())
    np.testing.assert_allclose(saved["contours"][0], expected.contours[0], atol=1e-3)
    assert (tmp_path / "out" / "map.png").read_bytes().startswith(b"\x89PNG")

    assert main([*arguments, "--credibility", "95"]) == 2
    assert "between 0 and 1" in capsys.readouterr().err


def test_missing_file_exits_without_traceback(capsys):
    options = ["--inputs", "a", "--response", "b", "--level", "0"]
    assert main(["regression", "absent.csv", *options]) == 2
    assert "absent.csv" in capsys.readouterr().err


def test_demo_maps_land_and_sea(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path), "--json"]) == 0
    shares = json.loads(capsys.readouterr().out)["tiers"]["tolerant"]["shares"]
    assert min(shares["above"], shares["below"]) > 0.1
    assert (tmp_path / "map.png").stat().st_size > 10_000


def test_workbooks_and_parquet_match_csv(tmp_path):
    clean = pd.read_csv(io.StringIO(CLEAN_CSV))
    clean.to_parquet(tmp_path / "t.parquet")
    with pd.ExcelWriter(tmp_path / "t.xlsx") as workbook:
        pd.DataFrame({"notes": ["see the next sheet"]}).to_excel(workbook, sheet_name="About")
        clean.to_excel(workbook, sheet_name="Soil", startrow=2, startcol=1, index=False)
    for name in ("t.parquet", "t.xlsx"):
        table = read_table(tmp_path / name, ["X", "zinc ppm"], group_column="site")
        assert table.numbers.to_numpy().tolist() == [[1.5, 10], [-2.25, 20], [3, 30]]

    with pd.ExcelWriter(tmp_path / "two.xlsx") as workbook:
        clean.to_excel(workbook, sheet_name="2020")
        clean.replace(20, "<0.15").to_excel(workbook, sheet_name="2021")
    with pytest.raises(jl.InputError, match=r"2020, 2021 .* --sheet"):
        read_table(tmp_path / "two.xlsx", ["x", "Zinc ppm"])
    with pytest.raises(jl.InputError, match=r"Line 3, column 'Zinc ppm': '<0.15'"):
        read_table(tmp_path / "two.xlsx", ["x", "Zinc ppm"], sheet="2021")
    for name in ("text.xlsx", "text.parquet"):
        (tmp_path / name).write_text(CLEAN_CSV)
        with pytest.raises(jl.InputError, match="cannot be read as"):
            read_table(tmp_path / name, ["x"])


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    """A function that runs a command in an empty directory and returns its JSON or its stderr."""
    monkeypatch.chdir(tmp_path)

    def run_line(line, exit_code=0):
        assert main([*line.split(), "--json"]) == exit_code
        captured = capsys.readouterr()
        return json.loads(captured.out) if captured.out else captured.err

    return run_line


def test_map_command_reuses_saved_fit_and_inputs_are_not_overwritten(run_command):
    x, y = simulate_data(surfaces.franke, 400)
    pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "f": y}).to_csv("f.csv", index=False)
    Path("shore.csv").write_text("a,b\n0,0\n1,0\n1,1\n")
    fit = "regression f.csv --inputs a,b --response f --domain shore.csv"
    run_command(f"{fit} --level 0.5 --out out")
    assert json.loads(Path("out/map.geojson").read_text())["type"] == "FeatureCollection"
    remapped = run_command("map out/fit.jxl --level 0.3")
    assert remapped["shares"] == run_command(f"{fit} --level 0.3")["shares"]
    assert remapped["domain_size"] == 0.5
    assert "overwrite" in run_command(f"{fit} --level 0.3 --domain out/map.geojson --out out", 2)
    assert "density" in run_command("map out/fit.jxl --mass 0.3", 2)
    assert "damaged" in run_command("map f.csv --level 0.3", 2)


def test_tolerance_option_reaches_every_map(run_command):
    x, y = simulate_data(surfaces.franke, 400)
    pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "f": y, "g": -y}).to_csv("f.csv", index=False)
    fit = "regression f.csv --inputs a,b --level 0.5 --response"
    assert "tolerance must" in run_command(f"{fit} f --tolerance 1 --out out", 2)
    assert not Path("out").exists()
    strict = run_command(f"{fit} f --out out")
    tolerant = run_command("map out/fit.jxl --level 0.5 --tolerance 0.01")
    assert (strict["tolerance"], tolerant["tolerance"]) == (0, 0.01)
    assert strict["tiers"] == tolerant["tiers"]
    assert tolerant["shares"]["undecided"] < strict["shares"]["undecided"]
    tiers = json.loads(Path("out/map.tiers.geojson").read_text())
    assert tiers == json.loads(Path("out/map.geojson").read_text())["tiers"]
    member, _ = run_command(f"{fit} f,g --tolerance 0.01")["members"]
    assert (member["tolerance"], member["above"]) == (0.01, tolerant["shares"]["above"])
    assert "tolerance must" in run_command("demo --tolerance -1", 2)


def test_signal_density_and_binomial_commands_find_crossings(run_command):
    x, y = np.linspace(0, 2, 300), np.random.default_rng(0).standard_normal(300)
    np.save("line.npy", np.r_[-9999, (x + 0.1 * y)[1:]])
    outcome = np.where(3 * (x - 1) + y > 0, "Yes", "no")
    pd.DataFrame({"x": x, "f": x + 0.1 * y, "z": y, "seen": outcome})[::-1].to_csv("t.csv")
    (in_cells,) = run_command("signal line.npy --missing -9999 --level 1")["crossings"]
    (in_units,) = run_command("signal t.csv --inputs x --response f --level 1")["crossings"]
    assert in_cells["location"] / 149.5 == pytest.approx(in_units["location"], abs=0.01)
    line = "regression t.csv --inputs x --response seen --likelihood binomial --level 0.5"
    (crossing,) = run_command(line)["crossings"]
    assert crossing["lower"] < 1 < crossing["upper"]
    ends = run_command("density t.csv --inputs z --mass 0.68")["crossings"]
    assert [end["location"] for end in ends] == pytest.approx([-1, 1], abs=0.25)


def test_interrupted_batch_resumes_and_reports_failed_member(run_command, monkeypatch):
    x, y = simulate_data(surfaces.sine, 600, 1)
    groups = np.repeat(["=north", "../south", "tiny"], [299, 298, 3])
    pd.DataFrame({"x": x[:, 0], "f": y, "g": -y, "site": groups}).to_csv("t.csv")
    line = "regression t.csv --inputs x --response f --group site --level 0.5"
    fitted_row_counts, regression = [], jl.regression

    def record_regression(x, *args, interrupt_at=None, **options):
        if len(x) == interrupt_at:
            raise KeyboardInterrupt
        fitted_row_counts.append(len(x))
        return regression(x, *args, **options)

    monkeypatch.setattr(jl, "regression", functools.partial(record_regression, interrupt_at=298))
    assert "interrupted" in run_command(line, 130)
    fitted_row_counts.clear()
    monkeypatch.setattr(jl, "regression", record_regression)
    report = run_command(line, 1)
    assert sorted(fitted_row_counts) == [3, 298]
    assert [member.get("rows") for member in report["members"]] == [299, 298, None]
    assert "Too few rows" in report["members"][2]["error"]
    assert pd.read_csv("t-maps/members.csv")["member"][0] == "'=north"
    assert sorted(path.name for path in Path().iterdir()) == ["t-maps", "t.csv"]

    report = run_command("regression t.csv --inputs x --response f,g --level 0 --formats csv")
    first, second = report["members"]
    assert Path("t-maps", first["folder"], "map.csv").exists()
    assert first["above"] == pytest.approx(second["below"], abs=0.005)


def test_streamed_fit_matches_in_memory_fit(run_command):
    x, y = simulate_data(surfaces.sine, 600, 1)
    pd.DataFrame({"Depth": x[:, 0], "Zinc": np.r_[np.nan, y[1:]]}).to_parquet("t.parquet")
    line = "regression t.parquet --inputs depth --response zinc --level 0.5"
    in_memory, streamed = run_command(line), run_command(f"{line} --stream")
    assert (streamed["rows_used"], streamed["rows_dropped"]) == (599, 1)
    assert streamed["shares"] == pytest.approx(in_memory["shares"], abs=0.002)


def test_per_row_columns_and_box_domain_reach_the_fit(run_command, monkeypatch):
    calls = []

    def record_regression(x, y, **options):
        calls.append({"x": x, "y": y, **options})
        raise jl.InputError("recorded")

    monkeypatch.setattr(jl, "regression", record_regression)
    Path("t.csv").write_text("se,age,f,dose,x\n1,2,3,4,5\n")
    options = "--covariates dose,age --errors se --domain=-1:6.5 --level 0"
    run_command(f"regression t.csv --inputs x --response f {options}", 2)
    expected = {"x": [[5]], "y": [3], "covariates": [[4, 2]], "noise": [1], "domain": [[-1, 6.5]]}
    assert {name: np.asarray(calls[0][name]).tolist() for name in expected} == expected
