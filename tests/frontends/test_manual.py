import runpy

from tests.support.needs import ROOT


def test_operator_table_is_current():
    tool = runpy.run_path(str(ROOT / "tools" / "operator_table"))
    page = tool["PAGE"].read_text()
    assert tool["updated"](page) == page, "run tools/operator_table"
