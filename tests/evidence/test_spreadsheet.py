"""Baselines as spreadsheets save them."""

import pytest
from attrs import evolve

from fhbuild.errors import ConfigError
from fhbuild.records.benchmark import Pinned
from fhbuild.scoring.baselines import read_baselines
from tests.scoring.runs import FRONTIER, TASKS, write

HEADER = "harness,task,status,cost_first_cold_usd,duration_seconds,cache_hit_rate_normalized"
ONE, TWO = TASKS[:2]


def cells(tmp_path, text):
    [baseline] = read_baselines(evolve(FRONTIER, baselines=Pinned(text, write(tmp_path / "mine.csv", text))))
    return [
        (cell.id, cell.status, cell.cost_first_cold_usd, cell.duration_seconds, cell.cache_hit_rate_normalized)
        for cell in baseline.task_details
    ]


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}\nx,{ONE},success,0.42,1310.5,0.5\nx,{TWO},failure,,900,",
        f"sep=;\r\n{HEADER.replace(',', ';')}\r\nx;{ONE};success;0,42;1.310,5;0,5\r\nx;{TWO};failure;;900;\r\n;;;;;",
        f"{HEADER}\nx,{ONE},success,0.42,1310.5,0.5\nx,{TWO},failure,,900,".replace(",", "\t"),
        f'Our results\n\n{HEADER},\nx,{ONE},SUCCESS,$0.42,"1,310.50",50%,\nX ,{TWO.upper()},Failure,n/a,9.0E+02,-,',
        f'{HEADER.title().replace("_", " ")},Notes\nx,{ONE},success,"0,42","1 310,5","0,5","two\nlines"\n'
        f"x,{TWO.partition('/')[2]},failure,,900",
    ],
)
def test_every_form_reads_as_the_clean_one(tmp_path, text):
    assert cells(tmp_path, text) == [(ONE, "success", 0.42, 1310.5, 0.5), (TWO, "failure", None, 900, None)]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (f'x,{ONE},success,"1,250"', "line 2: cost_first_cold_usd is '1,250'"),
        (f'x,{ONE},success,0.5,"2,5"', "decimal point and some a decimal comma"),
        (f"x,{ONE},success\nx,{ONE},success", "lines 2 and 3 both give"),
        (f"x,{ONE},success,#DIV/0!", "line 2"),
        (f"x,{ONE},success\nTotal,,,4.5", "Total has no task"),
        (f",{ONE},success", "line 2 names no harness"),
    ],
)
def test_what_is_ambiguous_is_refused_by_its_line(tmp_path, rows, cause):
    with pytest.raises(ConfigError, match=cause):
        cells(tmp_path, f"{HEADER}\n{rows}")
