import pytest

from tests.support.needs import need_tool
from tinyq.devices.qemu import machine


@pytest.fixture(autouse=True)
def skip_helium_without_qemu(monkeypatch):
    """Many tests sweep the targets, or pick one by a hash."""
    monkeypatch.setattr(machine, "find_qemu", lambda target: need_tool(target.architecture.qemu))
