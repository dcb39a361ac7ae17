import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from addictsim.report import escape_formulas


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text("'=+-@＝ \t\r\na1", max_size=4), min_size=1))
def test_escaped_text_is_no_formula_and_comes_back_exactly(texts):
    escaped = pl.DataFrame({"x": texts}).select(escape_formulas(pl.col.x))
    assert not any(text.lstrip().startswith(tuple("=+-@＝")) or text.startswith(("\t", "\r")) for text in escaped["x"])
    assert escaped.select(escape_formulas(pl.col.x, undo=True))["x"].to_list() == texts
