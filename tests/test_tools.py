"""The switch that forbids skipping, and the hosted workflow."""

import re
import subprocess

import pytest

from tests.support.needs import ROOT, need, need_tool

WORKFLOW = ROOT / ".github/workflows/test.yml"


@pytest.mark.parametrize(
    ("variable", "value", "outcome"), [("CI", "true", pytest.skip), ("TINYQ_REQUIRE_ALL", "1", pytest.fail)]
)
def test_only_the_projects_own_switch_turns_a_skip_into_a_failure(monkeypatch, variable, value, outcome):
    monkeypatch.delenv("TINYQ_REQUIRE_ALL", raising=False)
    monkeypatch.setenv(variable, value)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception)) as caught:
        need(False, "absent")
    assert caught.type is outcome.Exception


def test_the_workflow_runs_the_readmes_two_commands():
    commands = re.findall(r"- run: (.*)", WORKFLOW.read_text())
    assert commands == re.findall(r"(?m)^(python tools/\w+)", (ROOT / "README.md").read_text()) != []


def test_the_workflow_is_valid():
    done = subprocess.run([need_tool("actionlint"), WORKFLOW], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
