"""The HTML report, as a real browser lays it out."""

import html
import json
import os
import re
import subprocess

import pytest

from tests.support.needs import need_tool
from tests.support.product import HOSTILE, command, residual_model, saved

# The report may run no script, so a page around it does the measuring.
PROBE = """<!doctype html><iframe width="1100" height="900" src="report.html"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, all = selector => [...page.querySelectorAll(selector)];
  const bounds = element => element.getBoundingClientRect();
  const inside = (a, b) => a.left > b.left - 2 && a.right < b.right + 2 && a.top > b.top - 2 && a.bottom < b.bottom + 2;
  document.querySelector("pre").textContent = JSON.stringify({
    title: page.title,
    foreign: all("script, img, link, iframe, object").length,
    fetched: frames[0].performance.getEntriesByType("resource").length,
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    names: all("td.name").map(cell => cell.title),
    tips: all("#arena title").map(tip => tip.textContent),
    heights: all("#time rect").map(bar => bounds(bar).height),
    boxes: all(".plot").map(plot => plot.querySelectorAll("rect").length),
    strays: all(".plot rect").filter(box => !inside(bounds(box), bounds(box.ownerSVGElement))).length,
    deadLinks: all("a").filter(link => !page.querySelector(link.getAttribute("href"))).length,
  });
};
</script>"""
OFF = ("gpu", "quic", "background-networking", "component-update", "sync")


def in_browser(folder):
    (folder / "probe.html").write_text(PROBE)
    flags = [f"--disable-{feature}" for feature in OFF]
    flags += ["--no-first-run", "--allow-file-access-from-files", f"--user-data-dir={folder / 'browser'}"]
    flags += ["--no-sandbox"] * (os.name == "posix" and os.geteuid() == 0)
    browser = [need_tool("chromium"), "--headless", *flags, "--dump-dom", (folder / "probe.html").as_uri()]
    page = subprocess.run(browser, capture_output=True, text=True, check=True, timeout=300).stdout
    return json.loads(html.unescape(re.search("<pre>(.*)</pre>", page)[1]))


@pytest.mark.parametrize(("blocks", "flags"), [(3, ("--chip", "stm32l4r5")), (34, ())])
def test_the_page_draws_the_figures_and_keeps_names_as_text(tmp_path, blocks, flags):
    model = saved(tmp_path, residual_model(blocks, name=HOSTILE))
    layers = command("profile", model, *flags, "--html", tmp_path / "report.html", "--json").json["layers"]
    page = in_browser(tmp_path)
    assert page["title"] == "net on cortex-m4: tinyq profile"
    assert (page["foreign"], page["fetched"], page["strays"], page["deadLinks"], page["overflows"]) == (
        0,
        0,
        0,
        0,
        False,
    )
    shown = re.sub("[\x00\x1b]", "?", HOSTILE)
    assert len(page["names"]) == 3 * blocks and page["names"][-1] == shown and shown in page["tips"][0]
    assert len(page["boxes"]) == (5 if flags else 4) and all(page["boxes"])
    cycles = [layer["cycles"] for layer in layers if layer["cycles"]]
    scale = max(page["heights"]) / max(cycles)
    assert page["heights"] == pytest.approx([count * scale for count in cycles], abs=0.1)


def test_a_device_that_counts_nothing_is_not_given_cycles(tmp_path):
    model = saved(tmp_path, residual_model(1))
    outcome = command("profile", model, "--target", "portable", "--html", tmp_path / "report.html")
    assert "Cycles" not in outcome.out and "not counted" in outcome.out
    assert "MACs per layer" in (tmp_path / "report.html").read_text()
