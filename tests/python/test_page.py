"""The HTML pages, as Chromium shows them. It is found on PATH, and CI fails without it."""

import contextlib
import gzip
import json
import os
import random
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import solbound
from solbound.views.charts.roofline import MOST_POINTS
from solbound.views.charts.treemap import MOST_BOXES
from solbound.views.writers.html import as_fragment, as_page

EXAMPLES = Path(__file__).parents[2] / "examples"
ATTENTION, TRACE, CPU = (str(EXAMPLES / name) for name in ("attention.loop", "mlp_trace.json.gz", "cpu.toml"))
HW = ("--hw", "h100-sxm")
MARKUP = "</script><b>"
NAMES = [MARKUP, "%{x} &amp; <br>", "<a href='#'>$x$</a>", "{{ 7 * 7 }} <!--"]
SYSTEM = """
version = 1
[processors.cpu]
device = "l4"
[stages.filter]
rate = "1 kHz"
work = "900 GFLOP"
dtype = "fp32"
on = "cpu"
"""
PATIENCE_MS = 120_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the pages' tests need chromium on PATH")
    # A kiosk has no toolbar, whose animations would take more time than the pages.
    options = ["--disable-gpu", "--kiosk"]
    with sync_playwright() as driver, driver.chromium.launch(executable_path=chromium, args=options) as made:
        yield made


@pytest.fixture(scope="module")
def opened(browser, tmp_path_factory):
    """Opens a page from a file, in the one tab. It must log nothing and ask for nothing, also while it is used."""
    tab, requests = browser.new_page(offline=True), []
    tab.set_default_timeout(PATIENCE_MS)
    tab.complaints, size = [], tab.viewport_size
    tab.on("console", lambda message: tab.complaints.append(message.text))
    tab.on("pageerror", lambda error: tab.complaints.append(error.message))
    tab.on("request", lambda request: requests.append(request.url))

    @contextlib.contextmanager
    def open_page(html):
        file = tmp_path_factory.mktemp("page") / "report.html"
        file.write_text(html, encoding="utf-8")
        tab.set_viewport_size(size)
        tab.emulate_media(media="screen", color_scheme="light")
        tab.complaints[:] = requests[:] = []
        tab.goto(file.as_uri())
        tab.locator("[aria-busy]").last.wait_for(state="detached")
        yield tab
        assert (tab.complaints, requests) == ([], [file.as_uri()])

    return open_page


def part(tab, title):
    return tab.locator("section", has=tab.get_by_role("heading", name=title, exact=True))


def column(section, heading):
    position = section.locator("th").all_text_contents().index(heading) + 1
    return section.locator(f"td:nth-child({position})").all_text_contents()


def hovered(section, mark):
    """Plotly lays one sheet over its marks, so the mouse goes to a place: the rim, clear of smaller marks."""
    mark.scroll_into_view_if_needed()
    box = mark.bounding_box()
    section.page.mouse.move(box["x"] + box["width"] / 10, box["y"] + box["height"] / 2)
    return section.locator(".hovertext")


def figure(html, title):
    """What Plotly is given in a section."""
    after = html.partition(f">{title}</div>")[2].partition('<script type="application/json">')[2]
    return json.loads(after.partition("</script>")[0])


def products(write, modules, widths, name="layers.loop"):
    """A product with 16 rows in each module. One of width W has 16 W^2 MACs."""
    lines = ["version 1"]
    for k, (module, width) in enumerate(zip(modules, widths, strict=True)):
        lines += [
            f"input x{k}: bf16[16, {width}]\nweight w{k}: bf16[{width}, {width}]\noutput y{k}: bf16[16, {width}]",
            f'kernel product{k} in "{module}" at "folder/model.py:{k + 1}" {{',
            f"for i < 16, j < {width}, reduce d < {width}: y{k}[i, j] += x{k}[i, d] * w{k}[d, j]\n}}",
        ]
    return write(name, "\n".join(lines))


@pytest.mark.parametrize(
    ("command", "charts", "sections"),
    [
        (["analyze", ATTENTION, *HW, "--devices", "4", "--parallel", "data"], 2, "Several devices, Devices, Kernels"),
        (["curve", ATTENTION, *HW], 1, "Traffic, Points"),
        (["headroom", ATTENTION, *HW, "--measured", "400us"], 2, "Bounds, Headroom, Roofline, Traffic, Devices"),
        (["trace", TRACE, "--hw", CPU], 2, "Gap, Roofline, Modules, Most to win, Details, Operators"),
        (["diff", "before.json", "after.json"], 0, "Kernels, All kernels"),
        (["power", "watts.csv"], 0, "Power, Power log"),
        (["advise", ATTENTION, *HW], 0, "Savings, Exact changes, Notes"),
        (["compare", ATTENTION, "--hw", "all", "--price", "l4=0.40/h"], 0, "Devices, Ceilings, Notes"),
        (["sweep", ATTENTION, *HW, "--vary", "S=128..8192:x2", "--vary", "dtype=bf16,fp8"], 1, "Bound, Points, Flips"),
        (["provision", ATTENTION, "--target", "1ms"], 1, "Frontier, Required, Devices, Notes"),
        (["system", "system.toml"], 0, "Checks, Timeline, Stages, Floors, Resources, Assumptions"),
        (["batch", ATTENTION, TRACE, "broken.loop", "--hw", CPU], 0, "Gap, Models, Traces, Failures"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_every_command_has_a_page(opened, run, write, tmp_path, monkeypatch, command, charts, sections):
    monkeypatch.chdir(tmp_path)
    for name, hw in (("before.json", "l4"), ("after.json", "b200")):
        write(name, solbound.analyze(ATTENTION, hw=hw).to_json())
    write("watts.csv", "time_s,watts\n" + "".join(f"{k},{5 if k < 10 else 40}\n" for k in range(30)))
    write("broken.loop", "version 1\nnonsense")
    write("system.toml", SYSTEM)
    run(*command, "--html", "report.html", "--markdown", "report.md")
    answer = Path("report.md").read_text().partition("\n")[0].lstrip("# ").replace("\\", "")
    with opened(Path("report.html").read_text(encoding="utf-8")) as tab:
        assert tab.locator("h1").inner_text() == answer
        assert set(sections.split(", ")) <= set(tab.locator("section > .title").all_inner_texts())
        assert tab.locator(".chart:has(.point, .slice)").count() == tab.locator(".chart").count() == charts


def test_hover_sort_filter_and_paging(opened, write):
    widths = [64 * (k + 1) for k in range(39)] + [8192]
    report = solbound.analyze(products(write, [f"layers.{k}" for k in range(40)], widths), hw="h100-sxm")
    with opened(report.to_html()) as tab:
        kernels, roofline, modules = (part(tab, title) for title in ("Kernels", "Roofline", "Modules"))
        # 8,192^2 weights and 2 x 16 x 8,192 activations, of 2 bytes each, at 3.35 TB/s.
        label = hovered(roofline, roofline.locator(".point").first)
        expect(label).to_contain_text("product39layers.39 at model.py:4040.2 us, 53.4 TFLOP/s at 15.9 FLOP/B")
        expect(hovered(modules, modules.locator(".slice", has_text="layers.39"))).to_contain_text("layers.3940.2 us")

        assert column(kernels, "unfused")[0] == "40.2 us"
        kernels.get_by_role("button", name="MACs").click()
        assert column(kernels, "MACs")[:2] == ["1.07 G", "99.7 M"]
        kernels.get_by_role("button", name="MACs").click()
        assert column(kernels, "MACs")[:4] == ["65.5 k", "262 k", "590 k", "1.05 M"]
        kernels.get_by_role("button", name="module").click()
        assert column(kernels, "module") == [f"layers.{k}" for k in range(15)]
        for _ in range(2):
            kernels.get_by_role("button", name="Next").click()
        assert column(kernels, "source") == [f"model.py:{k}" for k in range(31, 41)]
        expect(kernels.get_by_role("button", name="Next")).to_be_disabled()
        kernels.get_by_role("searchbox").fill("LAYERS.1 py:2")
        assert column(kernels, "module") == ["layers.1", "layers.19"]
        kernels.get_by_role("searchbox").fill("absent")
        expect(kernels.locator(".count")).to_have_text("No row matches")

        tab.set_viewport_size({"width": 360, "height": 700})
        expect(roofline.locator(".main-svg").first).to_have_attribute("width", "328")
        expect(tab.locator("html")).to_have_js_property("scrollWidth", 360)
        tab.emulate_media(color_scheme="dark")
        expect(tab.locator("html")).to_have_css("background-color", "rgb(21, 24, 29)")
        tab.emulate_media(media="print")
        expect(tab.locator("html")).to_have_css("background-color", "rgb(255, 255, 255)")


@pytest.mark.parametrize("width", [360, 1280])
def test_the_toolbar_and_the_legend_cover_nothing(opened, width):
    with opened(solbound.provision(ATTENTION, target="1ms").to_html()) as tab:
        tab.set_viewport_size({"width": width, "height": 700})
        chart = tab.locator(".chart")
        expect(chart.locator(".main-svg").first).to_have_attribute("width", str(round(chart.bounding_box()["width"])))
        from_the_top = [chart.locator(each).bounding_box() for each in (".modebar", ".nsewdrag", ".xtitle", ".legend")]
        assert all(above["y"] + above["height"] <= below["y"] + 1 for above, below in pairwise(from_the_top))


def test_names_are_shown_as_typed(opened, write):
    device = write("chip.toml", (EXAMPLES / "edge-chip.toml").read_text().replace("edge-chip", "<i>chip"))
    report = solbound.analyze(products(write, NAMES, [4096, 4000, 3900, 3800], "<u>&lt;.loop"), hw=device)
    with opened(report.to_html()) as tab:
        roofline, modules = part(tab, "Roofline"), part(tab, "Modules")
        assert column(part(tab, "Kernels"), "module") == NAMES
        assert "<u>&lt;.loop takes at least" in tab.title() == tab.locator("h1").text_content()
        for name in NAMES:
            box = modules.locator(".slice", has_text=name)
            assert box.locator("tspan.line").first.text_content() == name
            expect(hovered(modules, box).locator("tspan.line").first).to_have_text(name)
        expect(hovered(roofline, roofline.locator(".point").first)).to_contain_text(f"{MARKUP} at model.py:1")
        expect(part(tab, "Traffic").locator(".annotation")).to_contain_text("<i>chip, ")
        assert "<i>chip" in part(tab, "Devices").locator(".strong").text_content()
        assert tab.locator("main").locator("b, i, u, a, br").count() == 0


def test_names_in_a_trace_are_shown_as_typed(opened, tmp_path):
    events = gzip.decompress(Path(TRACE).read_bytes()).decode()
    trace = tmp_path / "trace.json"
    trace.write_text(events.replace("nn.Module: Linear_", f"nn.Module: {MARKUP}_").replace("aten::gelu", NAMES[1]))
    with opened(solbound.trace(trace, hw=CPU).to_html()) as tab:
        assert NAMES[1] in column(part(tab, "Operators"), "operator")
        assert MARKUP in part(tab, "Modules").locator("tspan.line").all_text_contents()
        assert tab.locator("main b").count() == 0


def test_the_policy_forbids_the_network_and_other_scripts(opened):
    html = solbound.compare(ATTENTION, hw=["l4"]).to_html()
    with opened(html.replace("<main>", "<main><script>document.title = 'ran'</script>")) as tab:
        assert tab.title() != "ran"
        # Even an address that needs no network is refused.
        assert tab.evaluate("fetch('data:,x').then(() => 'fetched', () => 'refused')") == "refused"
        assert any("default-src 'none'" in each for each in tab.complaints)
        tab.complaints[:] = [each for each in tab.complaints if "Content Security Policy" not in each]


def test_the_waterfall_runs_from_the_bound_to_the_measured_time(opened):
    gap = {"bound_seconds": 1, "measured_seconds": 10, "causes": {"synchronisation": 3, "waiting_for_input": 6}}
    fields = solbound.trace(TRACE).to_dict()
    fields["gap"] |= gap | {"causes": dict.fromkeys(fields["gap"]["causes"], 0) | gap["causes"]}
    with opened(as_fragment("trace", fields).replace("<style>", "<link rel=icon href=data:,><style>")) as tab:
        bars = part(tab, "Gap")
        spans = bars.locator(".fill").evaluate_all("all => all.map(({style}) => [style.left, style.width])")
        assert spans == [["0%", "10%"], ["10%", "60%"], ["70%", "30%"], ["0%", "100%"]]
        assert bars.locator(".value").all_inner_texts() == ["1 s", "+6 s", "+3 s", "10 s"]


def test_opaque_operators_and_assumptions_are_in_plain_view(opened, write):
    text = """version 1
        input x: f32[64]
        output y: f32[64]
        kernel mystery in "head" at "m.py:3" { call opaque "mystery"(x) -> (y) }
    """
    report = solbound.analyze(write("opaque.loop", text), hw="h100-sxm")
    fields = report.to_dict()
    with opened(as_page("analyze", fields)) as tab:
        assert "leaving out 1 opaque operator" in tab.title()
        expect(tab.locator(".alert").get_by_text(report.warnings[0])).to_be_in_viewport()
        assert column(part(tab, "Opaque operators"), "source") == ["m.py:3"]
        listed = part(tab, "Assumptions").locator("li").all_inner_texts()
        assert listed == [f"{each['text']} errs {each['errs']}" for each in fields["assumptions"]] != []


def test_a_notebook_gets_a_small_fragment_that_styles_only_itself(opened, write):
    fragment = solbound.analyze(products(write, [MARKUP], [64]), hw="h100-sxm")._repr_html_()
    assert len(fragment) < 15_000
    host = "<!doctype html><link rel=icon href=data:,><div id=host class='title bar'><p>a<table><td>b</table></div>"
    styles = "all => all.map(each => [...each.computedStyleMap()].join())"
    with opened(host + fragment) as tab:
        assert tab.locator(".solbound").locator("script, [id], b").count() == 0
        assert "takes at least" in tab.locator(".answer").inner_text()
        beside = tab.locator("#host, #host *").evaluate_all(styles)
        tab.locator("style").evaluate("sheet => sheet.remove()")
        assert tab.locator("#host, #host *").evaluate_all(styles) == beside


def test_the_roofs_are_the_peaks_that_price_the_workload():
    fields = solbound.analyze(ATTENTION, hw="h100-sxm").to_dict()
    matrix = {"unit": "matrix", "format": "bf16", "ops_per_second": pytest.approx(989e12, rel=1e-3)}
    assert [each for each in fields["hardware"]["peaks"] if each["unit"] == "matrix"] == [matrix]
    slope, *others = figure(as_page("analyze", fields), "Roofline")["data"]
    assert [y / x for x, y in zip(slope["x"], slope["y"], strict=True)] == pytest.approx([3.35232e12] * 2)
    [kernels] = [each for each in others if each["name"] == "memory-bound"]
    assert sorted(kernels["x"]) == pytest.approx(sorted(k["unfused"]["flops_per_byte"] for k in fields["kernels"]))
    assert kernels["y"] == pytest.approx([3.35232e12 * x for x in kernels["x"]])


def test_equal_layers_share_a_box_and_areas_add_up(write):
    modules = [f"layers.{k}.{name}" for k in range(6) for name in ("up", "down")] + ["layers.5", "head", ""]
    fields = solbound.analyze(products(write, modules, [512] * 15), hw="h100-sxm").to_dict()
    [boxes] = figure(as_page("analyze", fields), "Modules")["data"]
    areas = sorted((name, round(15 * area, 6)) for name, area in zip(boxes["labels"], boxes["values"], strict=True))
    leaves = [("(own)", 1), ("(own)", 1), ("down", 1), ("down", 5), ("head", 1), ("up", 1), ("up", 5)]
    assert [each for each in areas if each[1]] == leaves
    assert [name for name, area in areas if not area] == ["0, 1 ... 4", "all", "layers", "layers.5"]


def test_a_large_report_draws_a_bounded_number_of_marks_and_lists_every_kernel(opened, write):
    fields = solbound.analyze(products(write, ["m"], [64]), hw="h100-sxm").to_dict()
    [kernel], chance, count = fields["kernels"], random.Random(0), 10_000
    fields["kernels"] = fields["modules"] = [
        kernel | {"name": f"m{k}", "module": f"m{k}", "unfused": kernel["unfused"] | figures}
        for k in range(count)
        for figures in [{"macs": chance.randrange(1, 10**9), "seconds": chance.uniform(1e-6, 1e-3)}]
    ]
    fields["bounds"]["unfused"]["seconds"] = sum(each["unfused"]["seconds"] for each in fields["kernels"])
    html = as_page("analyze", fields)
    [texts] = [each["hovertext"] for each in figure(html, "Roofline")["data"] if each["name"] == "memory-bound"]
    assert sum(1 + int(text.partition("<br>and ")[2].partition(" ")[0] or 0) for text in texts) == count
    assert MOST_POINTS / 4 < len(texts) <= MOST_POINTS
    assert len(figure(html, "Modules")["data"][0]["ids"]) == MOST_BOXES + 1
    with opened(html) as tab:
        kernels = part(tab, "Kernels")
        expect(kernels.locator(".count")).to_have_text("1 to 15 of 10,000")
        kernels.get_by_role("searchbox").fill("m9999")
        assert column(kernels, "#") == ["10000"]


def test_nothing_of_pages_is_imported_unless_one_is_asked_for():
    code = f"import sys, solbound; str(solbound.analyze({ATTENTION!r}, hw='l4')); print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "solbound.views.writers.terminal" in modules
    assert not modules & {"solbound.views.writers.html", "jinja2", "plotly"}
