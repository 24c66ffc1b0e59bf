import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from exports import listed, write_cell
from farm import BARE, linked_copy, modelfarm, rewrite
from modelfarm.core.units import GIB, MIB
from modelfarm.report.history import Failure, History, Span
from modelfarm.report.pages import Report
from modelfarm.report.plot import plot_of
from modelfarm.report.rows import Row, by_model
from modelfarm.store.artifact import Manifest

HOSTILE = "<img src=x onerror=alert(1)>\"'&amp;|*a*`[b](c)"
LADDER = {"Q8_0": (1800, 0.003), "Q5_0": (1250, 0.06), "Q5_K_M": (1200, 0.04), "Q4_K_M": (1000, 0.09)}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, text):
        self.text += text


@pytest.fixture
def ladder(tmp_path):
    for precision, (size, kl) in LADDER.items():
        more = {"cache_per_token": 1 << 16}
        write_cell(tmp_path / "out", f"m/gguf-{precision}", size=size * MIB, more=more, kl=kl, kl_error=kl / 20)
    write_cell(tmp_path / "out", "m/onnx-int8", size=2000 * MIB, kl=0.2, latency_ms=12, pytorch_latency_ms=30)
    write_cell(tmp_path / "out", "m/gguf-Q2_K", size=600 * MIB, status="unverified")
    return tmp_path / "out"


def hostile_report(out):
    for size, name in enumerate((f"gguf-Q8_0-{HOSTILE}", "gguf-Q4_0", "gguf-Q5_0")):
        more = {"artifact": {"notes": [HOSTILE]}, "toolchain": HOSTILE}
        sample = f"</dd><script>document.title='ran'</script>{HOSTILE}"
        write_cell(out, f"{HOSTILE}/{name}", size=MIB << size, sample=sample, more=more, kl=0.1 / (1 + size % 2))
    failure = Failure("failed", HOSTILE, f"```\n</pre></details>{HOSTILE}", True)
    return Report.of(out, History({f"other/{HOSTILE}": failure}, [Span(HOSTILE, 0, 1, True)], HOSTILE))


def test_names_answers_and_logs_stay_text(tmp_path):
    report = hostile_report(tmp_path)
    for page in (Page(report.html()), Page(MarkdownIt().enable("table").render(report.markdown()))):
        assert not page.tags & {"img", "script", "em", "link"}
        assert all(value.startswith("#") for name, value in page.attributes if name in ("href", "src"))
        assert f"gguf-Q8_0-{HOSTILE}" in page.text
        assert f"</pre></details>{HOSTILE}" in page.text
    assert "<script>document.title" in Page(report.html()).text


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_they_stay_text_in_a_browser_even_without_the_page_s_policy(tmp_path):
    (page := tmp_path / "page.html").write_text(re.sub("<meta http-equiv.*", "", hostile_report(tmp_path).html()))
    options = ["--headless", "--no-sandbox", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command = ["chromium", *options, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", page.as_uri()]
    shown = Page(subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout)
    assert "2 models · modelfarm" in shown.text
    assert HOSTILE in shown.text
    assert not shown.tags & {"img", "script"}


def test_a_cell_is_beaten_only_within_its_format(ladder):
    (model,) = Report.of(ladder, History()).models
    assert {row.name: why for row, why in model.beaten.items()} == {"gguf-Q5_0": "beaten by gguf-Q5_K_M"}
    summary = modelfarm("report", ladder, "--markdown", "-").ok().out
    assert "| onnx-int8 | verified | 1.95 GiB | 0.2000 | 12 ms (PyTorch 30 ms) |  |" in summary
    assert not (ladder / "report.html").exists()


def test_the_advice_counts_the_context_and_passes_over_what_is_beaten_or_unmeasured(ladder):
    (model,) = Report.of(ladder, History()).models
    advice = {size: [point.row.name for point in model.best_within(size * MIB)] for size in (1300, 1500, 2000, 2600)}
    assert advice == {1300: [], 1500: ["gguf-Q4_K_M"], 2000: ["gguf-Q5_K_M"], 2600: ["gguf-Q8_0", "onnx-int8"]}
    assert modelfarm("report", ladder, "--memory", "2G").ok().out == "m: take gguf-Q5_K_M (about 1.57 GiB).\n"


@given(st.lists(st.tuples(st.integers(1, 900 * GIB), st.floats(0, 40), st.floats(0, 2)), min_size=1, max_size=20))
def test_every_mark_is_inside_the_plot_and_more_memory_never_advises_worse(cells):
    def row(number, size, kl, error):
        files, verdict = [listed("a", b"") | {"size": size}], {"metrics": {"kl": kl, "kl_error": error}}
        return Row(f"m/gguf-{number}", Manifest(manifest_format=1, modelfarm="", files=files, verdict=verdict))

    (model,) = by_model(row(number, *cell) for number, cell in enumerate(cells))
    plot = plot_of(model, 350, 360)
    left, top, right, bottom = plot.frame
    assert all(left <= m.x <= right and top <= m.bar[0] <= m.y <= m.bar[1] <= bottom for m in plot.marks)
    for point in model.points:
        (best,) = model.best_within(point.row.memory)
        assert best.loss == min(other.loss for other in model.points if other.row.size <= point.row.size)


def test_a_damaged_manifest_is_named_and_an_empty_folder_refused(ladder, tmp_path):
    (ladder / "m/gguf-Q8_0/manifest.json").write_text("{")
    modelfarm("report", "--out", ladder).ok()
    assert "Left out: m/gguf-Q8_0/manifest.json is not valid JSON" in (ladder / "report.html").read_text()
    ran = modelfarm("report", tmp_path / "nothing")
    assert (ran.status, "holds no cells" in ran.err, (tmp_path / "nothing").exists()) == (2, True, False)


def test_every_build_writes_it_and_none_takes_a_file_of_the_user_s(farms, tiny, ladder):
    def build():
        return farms["native"]("convert", tiny, "--to", "gguf:Q8_0", *BARE, "--out", ladder).ok()

    html, markdown = ladder / "report.html", ladder / "report.md"
    markdown.write_text("mine")
    ran = build()
    assert (ran.json["report"], markdown.read_text()) == (str(html), "mine")
    assert "report.md is left as it is" in ran.err
    assert all(words in Page(html.read_text()).text for words in ("tiny", "unverified", "gguf-Q5_K_M"))
    assert re.search(r"^cell +status +size +bits +verdict( +time)?$", ran.err, re.MULTILINE)

    markdown.unlink()
    written = html.stat().st_mtime_ns
    build()
    assert (html.stat().st_mtime_ns, "## tiny" in markdown.read_text()) == (written, True)

    html.write_text(edited := html.read_text().replace("Matrix", "Ours"))
    shutil.rmtree(ladder / "m")
    assert (build().json["report"], html.read_text(), "Q5_K_M" in markdown.read_text()) == (None, edited, False)

    (ladder / ".modelfarm.report.json").unlink(missing_ok=True)
    (ladder / ".modelfarm.report.json").mkdir()
    assert "The report is not written" in build().err


def test_a_failure_keeps_its_log_and_timeline_until_its_cell_is_built(farms, tiny, tmp_path):
    def build(model, name):
        ran = farms["native"]("convert", model, "--name", name, "--to", "gguf:Q8_0", *BARE, "--out", tmp_path / "out")
        return ran.status, Page((tmp_path / "out/report.html").read_text()).text

    broken = linked_copy(tiny, tmp_path / "broken")
    rewrite(weights := broken / "model.safetensors", weights.read_bytes()[:-4] + b"\xff" * 4)  # NaN
    status, text = build(broken, "odd")
    assert (status, "1 failed" in text, "(failed)" in text, "Traceback" in text) == (1, True, True, True)
    assert "Traceback" in build(tiny, "tiny")[1]
    assert "2 failed" in build(tmp_path / "misspelt", "misspelt")[1]
    assert "1 failed" in build(tiny, "tiny")[1]
    assert "Not built" not in build(tiny, "odd")[1]


def test_cells_of_earlier_weights_are_not_advised(tmp_path):
    old = write_cell(tmp_path, "m/gguf-Q8_0", size=200, kl=0.001)
    os.utime(old / "manifest.json", (0, 0))
    write_cell(tmp_path, "m/gguf-Q4_0", size=100, kl=0.1, more={"source": {"files": [listed("w", b"retrained")]}})
    advice = modelfarm("report", tmp_path, "--memory", "8G").ok().out
    assert ("gguf-Q4_0" in advice, "gguf-Q8_0" in advice) == (True, False)
