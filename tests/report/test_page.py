import base64
import html
import json
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import symem
from symem.cli import main

COLUMNS = ["</td><script>document.title='x'</script>", r"$\nothing{$ <b>", "_a & b\x07"]
MODEL = """
# </code></pre><script>document.title = 'x'</script>
dim N, J
dim K = ["<img src=x>", "$a$"]
param w[K] : simplex
param p[K, J] : probability
fix w["<img src=x>"] = 0.5
latent _z[i in N] ~ Categorical(w)
observed y[i in N, j in J] ~ Bernoulli(p[_z[i], j])
"""
# It measures the report from outside, as the report itself may run no script.
PROBE = """<iframe src="report.html" width="900" onload="
  const page = this.contentDocument, all = query => [...page.querySelectorAll(query)];
  const box = element => element.getBoundingClientRect();
  document.querySelector('pre').textContent = JSON.stringify({
    foreign: all('script, b, merror, link').length,
    pictures: all('img').map(image => image.naturalWidth > 0),
    stacked: all('mfrac').map(({children: [top, bottom]}) => box(top).bottom <= box(bottom).top),
    spills: [page.documentElement, ...all('.formula')].filter(e => e.scrollWidth > e.clientWidth + 1).length,
    nodes: all('svg ellipse').filter(node => box(node).width > 30).length,
    source: page.querySelector('pre').textContent,
    cells: all('td').map(cell => cell.textContent),
  })"></iframe><pre></pre>"""


@pytest.fixture(scope="module")
def awkward():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(1 * (rng.random((200, 3)) < rng.choice([0.2, 0.8], (200, 1))), columns=COLUMNS)
    fit = symem.parse(MODEL).fit(frame, bind={"y": COLUMNS}, starts=2)
    return fit, fit.report(frame)


def test_the_command_adds_standard_errors(example, tmp_path):
    fit, data = example("survival")
    fit.save(tmp_path / "fit.json")
    done = CliRunner().invoke(main, ["report", str(tmp_path / "fit.json"), data, "-o", str(tmp_path / "r.html")])
    assert (done.exit_code, done.output) == (0, "")
    page, events = (tmp_path / "r.html").read_text(encoding="utf-8"), pd.read_csv(data).groupby("arm")["relapsed"].sum()
    errors = [float(cell) for cell in re.findall(r'<td class="number">([^<]*)', page)[1:8:4]]
    assert errors == pytest.approx(list(fit.params["rate"] / np.sqrt(events)), rel=1e-3)
    assert all(link.startswith(("#", "data:")) for link in re.findall(r'(?:src|href)="([^"]*)', page))


def test_other_data_give_no_standard_errors(example):
    fit, data = example("old_faithful")
    with pytest.warns(UserWarning, match="no standard errors"):
        page = fit.report(pd.read_csv(data)[:100])
    assert "other data" in page and "std. error" not in page


def test_a_damaged_trace_is_refused(example, tmp_path):
    result = example("old_faithful")[0].to_dict()
    result["starts"][0]["trace"] = [[0, "high"]]
    (tmp_path / "fit.json").write_text(json.dumps(result))
    with pytest.raises(symem.DataError, match="traces of its starts"):
        symem.load_fit(tmp_path / "fit.json")


def test_text_stays_text_in_plots_and_notebooks(awkward):
    fit, page = awkward
    profiles = ElementTree.fromstring(base64.b64decode(re.search(r'base64,([^"]*)', page)[1]))
    assert {COLUMNS[1], "_z = $a$", "_z = <img src=x>"} <= set(profiles.itertext())
    assert fit.plot()._repr_png_().startswith(b"\x89PNG")
    for shown in (fit._repr_html_(), fit.model._repr_html_()):
        assert "&lt;script&gt;" in shown and "<script" not in shown and "<img" not in shown


def test_in_a_browser(awkward, tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("needs Chromium")
    (tmp_path / "report.html").write_text(awkward[1], encoding="utf-8")
    (tmp_path / "probe.html").write_text(PROBE, encoding="utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --allow-file-access-from-files --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [chromium, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "probe.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    seen = json.loads(html.unescape(re.search(r"<pre>(.*)</pre>", dom, re.DOTALL)[1]))
    assert (seen["foreign"], seen["spills"], seen["nodes"], seen["pictures"]) == (0, 0, 2, [True, True])
    assert len(seen["stacked"]) > 3 and all(seen["stacked"])
    assert seen["source"].strip() == MODEL.strip()
    assert f"p[$a$, {COLUMNS[0]}]" in seen["cells"]
