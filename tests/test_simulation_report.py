"""The page of `hami simulate --html`, in a real browser: on paper, and in a narrow window."""

import base64
import io
import random
from contextlib import AsyncExitStack, asynccontextmanager

import pypdf
import pytest
import pytest_asyncio
from typer.testing import CliRunner

from hami_cli.app import app
from hami_lab.workspace import Workspace
from tests.insight.browser import CHROMIUM, open_page

pytestmark = [pytest.mark.skipif(not CHROMIUM, reason="needs Chromium"), pytest.mark.asyncio(loop_scope="module")]

MODELS = ["NVIDIA A100-SXM4-80GB", "NVIDIA H100 80GB HBM3", "NVIDIA GeForce RTX 4090", "Tesla T4", "NVIDIA L40S"]
A4_WIDTH = 595  # points
WIDEST_OVERHANG = """Math.max(...[...document.querySelectorAll('td, li, p, figure')].map((each) => Math.max(
    each.scrollWidth - each.clientWidth, each.getBoundingClientRect().right - document.documentElement.clientWidth)))"""


def write_report(folder):
    """Three fleets with long names under three policies, with every column that the table can have."""
    rng, arguments = random.Random(1), ["simulate", "--preemption", "--defrag", f"--html={folder}/report.html"]
    for nodes in (5, 7, 9):
        fleet = folder / f"production_europe_west4_inference_fleet_with_{nodes}_nodes.csv"
        rows = (f"n{i},64000,262144,2,{MODELS[i % len(MODELS)]}\n" for i in range(nodes))
        fleet.write_text("sn,cpu_milli,memory_mib,gpu,model\n" + "".join(rows))
        arguments.append(f"--nodes={fleet}")
    pods = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,creation_time,deletion_time,priority\nhuge,1,1,4,1000,0,9,0\n"
    for i in range(100):
        pods += f"p{i},1000,1000,1,{rng.choice([250, 500, 1000])},{i * 60},{i * 60 + rng.randint(600, 4000)},{i % 2}\n"
    (folder / "pods.csv").write_text(pods)
    assert CliRunner().invoke(app, [*arguments, f"--workload={folder}/pods.csv"]).exit_code == 0
    return folder / "report.html"


@asynccontextmanager
async def open_report():
    async with AsyncExitStack() as resources:
        lab = Workspace(resources)
        async with open_page(lab, write_report(lab.folder).as_uri()) as page:
            await page.until_text("h2", "Allocated by model")
            yield page


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def page():
    async with open_report() as opened:
        yield opened


def without_spaces(text):
    return "".join(text.split())


async def test_every_cell_reaches_the_printed_page(page):
    printed = await page.call("Page.printToPDF", preferCSSPageSize=True)
    sheets = pypdf.PdfReader(io.BytesIO(base64.b64decode(printed["data"]))).pages
    assert all(abs(sheet.mediabox.width - A4_WIDTH) < 1 for sheet in sheets)
    text = without_spaces("".join(sheet.extract_text() for sheet in sheets))

    rows, headings = await page.texts("tr"), await page.texts(".summary thead th")
    assert (len(rows), len(headings)) == (2 * (1 + 3 + 9), 12)
    for whole in [*rows, *await page.texts(".key span, ul:not(.key) li, p, figcaption")]:
        assert without_spaces(whole) in text


@pytest.mark.parametrize(("media", "width"), [("screen", 360), ("screen", 820), ("screen", 1440), ("print", 688)])
async def test_nothing_sticks_out_of_its_cell_or_the_window(page, media, width):
    """688 pixels are what A4 leaves between the margins."""
    await page.call("Emulation.setEmulatedMedia", media=media)
    await page.resize(width, 900)
    overhang = await page.value(WIDEST_OVERHANG)
    await page.call("Emulation.setEmulatedMedia", media="")
    assert overhang <= 1


async def test_nine_runs_have_nine_colours_and_no_axis_repeats_a_tick(page):
    lines = "[...document.querySelectorAll('.key [id^=line2d] > path')].map((line) => line.style.stroke)"
    assert len(set(await page.value(lines))) == 9

    ticks = """[...document.querySelectorAll('figure [id^="matplotlib.axis"]')].map(
        (axis) => [...axis.querySelectorAll('[id*=tick] text')].map((tick) => tick.textContent))"""
    axes = await page.value(ticks)
    assert len(axes) == 3 * 3 * 2
    assert all(1 < len(set(labels)) == len(labels) for labels in axes)


async def test_it_loads_nothing(page):
    assert [url.rpartition("/")[2] for url in page.requests] == ["report.html"]
