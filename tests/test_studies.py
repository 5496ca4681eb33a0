import dataclasses
import functools
import json
import os
import tomllib
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import norm

import jaxlevel as jl
from benchmarks import fields as fields_benchmark
from benchmarks import heaton
from jaxlevel.cli.main import main
from jaxlevel.studies import checkpoints, fields
from jaxlevel.studies.cases import score_labels
from jaxlevel.studies.config import load_config, read_cases, read_field_cases
from jaxlevel.studies.markdown import format_table

CONFIGS = Path(__file__).parents[1] / "configs"


def run_study(config, output_directory, *options):
    return main(["study", str(config), "--out", str(output_directory), *options])


def test_format_table_writes_markdown():
    assert format_table(["a", "b"], [[1, "x"]]) == "| a | b |\n|---|---|\n| 1 | x |"


def test_one_wrong_label_fails_coverage():
    truth = np.array([0.0, 1.0, 2.0, 3.0])
    assert score_labels(np.array([-1, 0, 0, 1]), truth, 1) == {"covered": 1, "area": 0.5}
    assert not score_labels(np.array([-1, -1, 0, 1]), truth, 1)["covered"]
    assert not score_labels(np.array([1, 0, 0, 0]), truth, 1)["covered"]


def test_interrupted_study_resumes_and_changed_fingerprint_restarts(tmp_path):
    calls = []

    def compute_run(run):
        calls.append(run)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return {"square": run**2}

    with pytest.raises(KeyboardInterrupt):
        checkpoints.compute_runs(compute_run, 4, tmp_path, "case", "settings")
    with next(tmp_path.iterdir()).open("a") as file:
        file.write('{"run": 2, "squ')
    results = checkpoints.compute_runs(compute_run, 4, tmp_path, "case", "settings")
    assert [result["square"] for result in results] == [0, 1, 4, 9]
    assert checkpoints.compute_runs(compute_run, 4, tmp_path, "case", "settings") == results
    checkpoints.compute_runs(compute_run, 1, tmp_path, "case", "other settings")
    assert calls == [0, 1, 2, 2, 3, 0]


def test_study_loads_user_defined_truth_and_design(tmp_path, capsys):
    (tmp_path / "own.py").write_text(
        "import numpy as np\n"
        "def truth(x): return np.cos(x[:, 0])\n"
        "def design(rng, n, d): return np.linspace(0, 1, n)[:, None]\n"
    )
    (tmp_path / "own.toml").write_text(
        'runs = 60\nn = 200\ndomain = [[0, 6]]\ntruth = "own.py:truth"\ndesign = "own.py:design"\n'
        '[[case]]\nname = "default"\nlevel = 0.3\n'
        '[[case]]\nname = "narrow"\nlevel = 0.3\nrho = 0.2\n'
    )
    assert run_study(tmp_path / "own.toml", tmp_path / "out", "--json") == 0
    default, narrow = json.loads(capsys.readouterr().out)["results"]
    assert default["coverage"] > 0.95 - 3 * np.sqrt(0.95 * 0.05 / 60)
    assert narrow["coverage"] < 0.5
    assert narrow["area"] < default["area"] < 0.08

    assert run_study(tmp_path / "own.toml", tmp_path / "out", "--only", "narrow") == 0
    (row,) = capsys.readouterr().out.splitlines()[2:]
    assert row.startswith(f"| narrow | local | 60 | {narrow['coverage']:.1%} ")
    assert run_study(tmp_path / "own.toml", tmp_path / "out", "--only", "absent") == 2


def test_paper_study_reproduces_published_results(tmp_path, capsys):
    (tmp_path / "paper.toml").write_text('kind = "paper"\nruns = 5\n')
    assert run_study(tmp_path / "paper.toml", tmp_path, "--json") == 0
    results = json.loads(capsys.readouterr().out)
    assert results["credibility"] == pytest.approx(0.9713, abs=0.025)
    assert results["common_modes"] == {"9": 5}
    assert results["coverage_at_c1"] == 1
    assert len(list(tmp_path.glob("figure?.png"))) == 3


@pytest.mark.parametrize("name", ["battery", "harder", "held-out"])
def test_shipped_config_levels_are_within_range_of_truth(name):
    for case in read_cases(tomllib.loads((CONFIGS / f"{name}.toml").read_text()), CONFIGS):
        truth = case.evaluate_truth(case.build_evaluation_grid(40))
        assert truth.min() < case.level < truth.max()


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ({"truth": "ring"}, "'level'"),
        ({"truth": "rnig", "level": 1}, "franke"),
        ({"truth": "ring", "level": 1, "run": 3}, "'run'"),
    ],
)
def test_invalid_config_error_names_cause(case, cause):
    with pytest.raises(jl.InputError, match=cause):
        read_cases({"case": [case]}, Path())


def test_discussion_and_rates_studies_match_theory(tmp_path, capsys):
    (tmp_path / "d.toml").write_text(
        'kind = "discussion"\nsizes = [1e3]\ndraws = [500]\ncurves = 3'
    )
    (tmp_path / "r.toml").write_text(
        'kind = "rates"\nalpha = 4\nsizes = [200, 20000]\nruns = 5\n'
        '[[case]]\ntruth = "sine"\nlevel = 2\n'
        "domain = [[0, 1]]\nderivative = [1]\nmodel = { size = 16 }"
    )
    for name in "dr":
        assert run_study(tmp_path / f"{name}.toml", tmp_path, "--json") == 0
    (table,), (rates,) = (
        json.loads(line)["results"] for line in capsys.readouterr().out.splitlines()
    )
    assert table["radius"] == pytest.approx(0.42, abs=0.002)
    assert 0 < table["kept"] < 15
    assert rates["theorem"] == pytest.approx(1 / 3)
    assert rates["lebesgue"][1] < rates["lebesgue"][0] / 3
    assert {"figure-1.png", "rates.png"} <= {path.name for path in tmp_path.iterdir()}


def simulate_field(shape=(40, 30)):
    x, y = np.meshgrid(*(np.linspace(0, 1, size) for size in shape), indexing="ij")
    return 100 * (np.sin(4 * x) + y - 1)


def read_field_case(directory, grid, **table):
    np.save(directory / "grid.npy", grid)
    table = {"file": "grid.npy", "percentile": 70, "n": 200} | table
    (case,) = read_field_cases({"case": [table]}, directory)
    return case


def compute_square(process_id, run):
    return {"square": run**2, "in_worker": os.getpid() != process_id}


def test_tolerance_is_a_share_of_the_labeled_cells():
    labels, truth = np.repeat([1, -1, 0], [98, 2, 900]), np.ones(1000)
    assert score_labels(labels, truth, 0, 0.02) == {"covered": 1, "area": 0.9}
    assert not score_labels(labels, truth, 0, 0.01)["covered"]


def test_jobs_stop_at_timeout_and_resume_in_worker_processes(tmp_path):
    compute_run = functools.partial(compute_square, os.getpid())
    jobs = [checkpoints.Job(compute_run, count, name, name) for name, count in [("a", 3), ("b", 2)]]
    assert [len(runs) for runs in checkpoints.compute_jobs(jobs, tmp_path, timeout=0)] == [1, 0]
    first, second = checkpoints.compute_jobs(jobs, tmp_path, worker_count=2)
    assert [run["square"] for run in first + second] == [0, 1, 4, 0, 1]
    assert [run["case"] for run in first + second] == list("aaabb")
    assert [run["in_worker"] for run in first + second] == [False, True, True, True, True]
    assert checkpoints.compute_jobs(jobs, tmp_path) == [first, second]


def test_field_samples_are_distinct_known_cells_shared_by_conditions(tmp_path):
    grid = simulate_field()
    grid[:5] = np.nan
    stack = np.stack([np.zeros_like(grid), grid])
    exact = read_field_case(tmp_path, stack, crop="1, :, ::2", n=500, offset=0.5)
    grid = grid[:, ::2]
    x, y = exact.simulate(3)
    assert len(np.unique(x, axis=0)) == 500
    np.testing.assert_array_equal(y, grid[*x.T.astype(int)])
    assert np.isfinite(y).all()
    assert exact.truth.domain == [(0, 39), (0, 14)]
    assert exact.compute_level() == pytest.approx(np.nanpercentile(grid, 70) + 0.5)

    noisy, known = (dataclasses.replace(exact, condition=name) for name in ("noisy", "known"))
    noisy_x, noisy_y = noisy.simulate(3)
    np.testing.assert_array_equal(noisy_x, x)
    np.testing.assert_array_equal(known.simulate(3)[1], noisy_y)
    assert np.std(noisy_y - y) == pytest.approx(0.1 * np.nanstd(grid), rel=3 / np.sqrt(2 * 500))
    np.testing.assert_array_equal(dataclasses.replace(exact, seed=3).simulate(0)[0], x)
    assert not np.array_equal(exact.simulate(4)[0], x)


def test_only_known_condition_passes_noise_to_fit(tmp_path, monkeypatch):
    monkeypatch.setattr(jl, "regression", lambda *_, noise, **__: noise)
    grid = simulate_field()
    assert read_field_case(tmp_path, grid, condition="noisy").fit(0) is None
    noise = read_field_case(tmp_path, grid, condition="known", noise_share=0.2).fit(0)
    assert noise == pytest.approx(0.2 * grid.std())


def test_field_fingerprint_depends_on_contents_but_not_on_run_count(tmp_path):
    grid = simulate_field()
    expected = read_field_case(tmp_path, grid).compute_fingerprint()
    assert read_field_case(tmp_path, grid, runs=3).compute_fingerprint() == expected
    grid[0, 0] += 1
    assert read_field_case(tmp_path, grid).compute_fingerprint() != expected


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"level": 0}, "one of 'level' and 'percentile'"),
        ({"percentile": 170}, "0 to 100"),
        ({"offset": 1e4}, "does not cross"),
        ({"n": 1201}, "only 1200 cells"),
        ({"n": []}, "empty"),
        ({"n": [5, 5]}, "share a name"),
        ({"condition": "loud"}, "'known'"),
        ({"tolerance": 1}, "tolerance"),
        ({"crop": "1:2:3:4"}, "crop must"),
        ({"crop": "40"}, "crop must"),
        ({"crop": "1, 1"}, "one to four axes"),
        ({"file": "grids.npz", "array": "hight"}, "'height'"),
        ({"file": "grids.npz", "array": "infinite"}, "infinite cells"),
        ({"file": "text.npy"}, "not a valid"),
        ({"truth": "ring"}, "Unknown config key 'truth'"),
    ],
)
def test_invalid_field_config_error_names_cause(table, cause, tmp_path):
    np.savez(tmp_path / "grids.npz", height=np.eye(20), infinite=np.full((20, 20), np.inf))
    (tmp_path / "text.npy").write_text("1,2,3")
    with pytest.raises(jl.InputError, match=cause):
        read_field_case(tmp_path, simulate_field(), **table).compute_fingerprint()


@pytest.mark.parametrize(("name", "field_count"), [("fields", 6), ("held-out-fields", 5)])
def test_shipped_field_configs_have_six_cases_per_field(name, field_count):
    config = load_config(CONFIGS / f"{name}.toml")
    assert config.pop("kind") == "fields"
    assert len(read_field_cases(config, Path())) == 6 * field_count


def test_runs_are_pooled_by_group_and_condition():
    config = {"file": "a.npz", "level": 0, "n": 9, "condition": ["exact", "known"]}
    tables = [{"array": "a", "group": "g"}, {"array": "b", "group": "g"}, {"array": "c"}]
    cases = read_field_cases(config | {"case": tables}, Path())
    pools = fields.pool_runs(cases, [[0], [1], [2, 3], [], [4], [5]])
    assert list(pools.items())[5:] == [("all g, exact, n = 9", [0, 2, 3]), ("all", [*range(6)])]


def test_field_study_scores_every_known_cell(tmp_path, capsys):
    grid = simulate_field()
    grid[10:12, 10:12] = np.nan
    (tmp_path / "data").mkdir()
    np.savez(tmp_path / "data" / "grids.npz", wave=grid)
    config = tmp_path / "wave.toml"
    config.write_text(
        'kind = "fields"\n[[case]]\nfile = "grids.npz"\narray = "wave"\nlevel = 0\n'
        'n = 200\nruns = 1\ncondition = "noisy"\ntolerance = 0.05\n'
    )
    assert run_study(config, tmp_path / "out") == 2
    assert "grids.npz" in capsys.readouterr().err
    assert run_study(config, tmp_path / "out", "--data", str(tmp_path / "data"), "--json") == 0
    (row,) = json.loads(capsys.readouterr().out)["results"]
    assert "| wave, noisy, n = 200 | 1 |" in (tmp_path / "out" / "report.md").read_text()

    table = load_config(config)["case"]
    (case,) = read_field_cases({"case": table}, tmp_path / "data")
    posterior = jl.regression(*case.simulate(0), domain=[(0, 39), (0, 29)])
    points, truth = np.argwhere(np.isfinite(grid)), grid[np.isfinite(grid)]
    errors = posterior.mean(points) - truth
    assert row["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)) / truth.std())
    assert row["pointwise"] == pytest.approx(np.mean(abs(errors) <= 1.96 * posterior.sd(points)))
    assert row["area"] == pytest.approx(np.mean(posterior.level_set(0).classify(points) == 0))
    assert row["tolerance_area"] < row["area"]
    assert row["tolerance_coverage"] == 1


def test_field_options_are_rejected_for_other_studies(tmp_path, capsys):
    assert run_study(CONFIGS / "battery.toml", tmp_path, "--workers", "2") == 2
    assert 'kind = "fields"' in capsys.readouterr().err


def test_fields_benchmark_reports_selected_cases(tmp_path, capsys):
    np.savez(tmp_path / "fields.npz", coast=simulate_field())
    options = f"--n 200 --runs 1 --conditions noisy --workers 1 --out {tmp_path} --fields".split()
    fields_benchmark.main([str(tmp_path), *options, "coast"])
    (row,) = capsys.readouterr().out.splitlines()[2:]
    assert row.startswith("| coast, noisy, n = 200 | 1 |")
    with pytest.raises(SystemExit, match="volcano"):
        fields_benchmark.main([str(tmp_path), *options, "absent"])


def test_fields_benchmark_compares_models_on_the_same_runs():
    ours = [{"run": 0, "rmse": 1}, {"run": 1, "rmse": 2}]
    merged = fields_benchmark.merge_results([ours, [{"run": 1, "gpboost_rmse": 3}]])
    assert merged == [{"run": 1, "rmse": 2, "gpboost_rmse": 3}]


def test_crps_matches_closed_form_for_normal_distribution():
    z = np.random.default_rng(0).standard_normal(200)
    expected = 2 * np.mean(z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - 1 / np.sqrt(np.pi))
    assert heaton.compute_crps(norm(1, 2).ppf, 1 + 2 * z) == pytest.approx(expected, rel=1e-3)


def test_heaton_benchmark_scores_test_cells_as_new_observations(tmp_path, capsys):
    rng = np.random.default_rng(0)
    grid = simulate_field() + 10 * rng.standard_normal((40, 30))
    train = rng.permutation(grid.size).reshape(grid.shape) < 200
    axes = {"x": np.arange(40.0), "y": np.arange(30.0)}
    np.savez(tmp_path / "heaton_modis.npz", temp=grid, train=train, test=~train, **axes)
    heaton.main([str(tmp_path)])
    _, _, rmse, crps, coverage, *_ = capsys.readouterr().out.splitlines()[-1].split("|")
    assert float(rmse) == pytest.approx(10, rel=0.15)
    assert float(crps) == pytest.approx(10 / np.sqrt(np.pi), rel=0.15)
    assert 90 < float(coverage.strip(" %")) < 99
