"""The plot is of all episodes, as `summarize` is, and the page gets only their totals."""

import json
import shutil
import time

import numpy as np
import pytest
from playwright.sync_api import expect

from test.cli.runs import play, record_troubles, write_ledger
from test.envs import PaintedEnv, reward_of
from test.gallery.screen import hover_plot
from test.helpers import ROOT, record_outcomes, record_run
from torchrl_video import Best, Recorder, VideoRecorder, summarize
from torchrl_video.gallery import catalogue
from torchrl_video.gallery.catalogue import Catalogue
from torchrl_video.runs import ledger_reader
from torchrl_video.runs.ledger_format import dump_line

MEANS = {"success": "success_rate", "return": "return_mean", "length": "length_mean"}


def plotted(page, field):
    """The (step, value, episodes) of each line's points, as the plot gets them."""
    return page.evaluate(
        """async field => {
            const {linesOf} = await import("#series.js");
            const {chosenSeries} = await import("#totals.js");
            return linesOf(chosenSeries(), field, 40)
                .flatMap(line => line.points.map(p => [p.step, p.value, p.count]));
        }""",
        field,
    )


def check_against_summarize(page, run):
    rows = [row for row in summarize(run) if row["step"] is not None]
    for field, name in MEANS.items():
        wanted = [[r["step"], r[name], r["episodes"]] for r in rows if r[name] is not None]
        assert np.array(plotted(page, field)) == pytest.approx(np.array(wanted))


def series_of(run):
    [totals] = Catalogue([run]).data()["totals"]
    [series] = totals["series"]
    return series


@pytest.mark.slow
def test_episodes_that_keep_dropped_or_a_grid_showed_are_in_the_plot(page, open_gallery, run):
    env = PaintedEnv([3, 5, 9], (3,)).append_transform(grid := VideoRecorder(run, "grid"))
    env.append_transform(best := VideoRecorder(run, "best", per_env=True, keep=Best(1)))
    for step in (10, 20):
        env.rollout(99, break_when_all_done=True)
        for recorder in (grid, best):
            recorder.dump(step=step)
    open_gallery(run)
    check_against_summarize(page, run)
    returns = [sum(reward_of(i, 1, t + 1) for t in range(n)) for i, n in enumerate((3, 5, 9))]
    page.select_option("[name=tag]", "grid")
    assert plotted(page, "return")[1] == pytest.approx([20, np.mean(returns), 3])
    hover_plot(page, 1, 1)
    expect(page.locator("#tooltip")).to_contain_text(f"{np.mean(returns):.4g} over 3 episodes")
    page.select_option("[name=tag]", "best")
    page.fill("[name=min-step]", "20")
    page.fill("[name=search]", "eval")
    expect(page.locator("#basis")).to_have_text(
        "Means of all 3 episodes, filmed or not. Only the run, tag and step filters apply to them."
    )


@pytest.mark.slow
def test_a_loop_that_breaks_on_success(page, open_gallery, run):
    with Recorder(run, "eval", per_env=True, keep=Best(2, by="success")) as recorder:
        for step, letters in ((0, "ff"), (1000, "ssfsssfs")):
            play(recorder, letters, ends=False)
            recorder.dump(step=step)
    open_gallery(run)
    check_against_summarize(page, run)
    hover_plot(page, 1, 0.75)
    expect(page.locator("#tooltip")).to_have_text(
        "eval · step 1,000 · 75% of 8 episodes (40.9% to 92.9%)"
    )
    page.mouse.down()
    page.mouse.up()
    expect(page.locator("#note")).to_contain_text("6 of 8 episodes succeeded. 2 clips")


@pytest.mark.slow
def test_pending_leftover_and_replaced_episodes_are_marked(page, open_gallery, run):
    record_troubles(run)
    open_gallery(run)
    check_against_summarize(page, run)
    assert plotted(page, "success") == [[100, 0, 2], [200, 0.5, 2]]
    expect(page.locator("#pending")).to_contain_text("2 episodes")
    for word, count in (("pending", 2), ("leftover", 1), ("replaced", 2)):
        expect(page.locator(f".card .badge.{word}")).to_have_count(count)
    page.select_option("#measure", "length")
    expect(page.locator("#basis")).to_contain_text("7 listed clips")
    page.click("#evaluation")
    expect(page.locator("#note")).to_contain_text("1 of 2 episodes succeeded. 2 clips")
    page.select_option("[name=standing]", "pending")
    page.locator(".card .open").first.click()
    page.click("#evaluation")
    expect(page.locator(".pane .badge.pending")).to_have_count(2)


@pytest.mark.slow
def test_a_served_run_without_clips_has_a_plot_that_grows(page, run, address):
    page.goto(address)
    write_ledger(run, np.arange(6000).repeat(2))
    expect(page.locator("#basis")).to_contain_text("all 12,000 episodes")
    expect(page.locator("#player")).to_be_hidden()
    page.fill("[name=max-step]", "40")
    expect(page.locator("#basis")).to_contain_text("all 64 episodes")
    hover_plot(page, 0, 0.5)
    expect(page.locator("#tooltip")).to_have_text("train · steps 0 to 15 · 50% of 32 episodes")
    page.click("#clear")
    write_ledger(run, [6000], name="b")
    expect(page.locator("#basis")).to_contain_text("all 12,001 episodes")


@pytest.mark.slow
def test_a_run_of_the_earlier_release_says_what_it_cannot_know(page, open_gallery, run):
    shutil.copytree(ROOT / "test/fixtures/v2/summaries", run)
    open_gallery(run)
    check_against_summarize(page, run)
    expect(page.locator("#basis")).to_contain_text("only its filmed episodes are known")


@pytest.mark.parametrize("is_given", [False, True])
def test_training_steps_are_taken_together_in_ranges(run, monkeypatch, is_given):
    monkeypatch.setattr(ledger_reader, "_CHUNK_BYTES", 100_000)
    steps = np.arange(20_000).repeat(2) * 7
    write_ledger(run, steps, is_given=is_given, info={"gap": [1, None, "far", 0.5] * 10_000})
    series = series_of(run)
    assert 256 <= len(series["first"]) <= 512
    assert not series["evaluations"]
    within = [
        (a <= steps) & (steps <= b) for a, b in zip(series["first"], series["last"], strict=True)
    ]
    assert (np.sum(within, 0) == 1).all()
    assert series["sums"]["return"] == [[w.sum() for w in within], [steps[w].sum() for w in within]]
    assert np.sum(series["sums"]["info.gap"], 1).tolist() == [20_000, 15_000]


def test_a_run_in_which_all_is_pending_has_no_point(run):
    write_ledger(run, [4, 8])
    with (run / "ledgers/a.txt").open("r+") as file:
        header, rows = file.readlines()
        file.seek(0)
        file.write(f"{header}{dump_line(0, None, False, False)}\n{rows}")
    assert [series_of(run)[name] for name in ("pending", "first", "sums")] == [2, [], {}]


def test_evaluations_are_never_taken_together(run):
    write_ledger(run, np.arange(3000), is_given=True)
    assert series_of(run)["first"] == series_of(run)["last"] == list(range(3000))


def test_ledgers_are_read_only_when_they_have_changed_and_seldom_if_that_is_slow(run, monkeypatch):
    record_outcomes(run, {0: "s"})
    listing = Catalogue([run])
    listing.refresh()
    assert listing.data(reading=(reading := listing.data()["reading"]))["totals"] == []
    monkeypatch.setattr(catalogue, "_QUICK_SECONDS", 0)
    monkeypatch.setattr(catalogue, "_SEARCH_SHARE", 1e-9)
    for step in (1, 2):
        record_outcomes(run, {step: "s"})
        listing.refresh()
    assert listing.data(reading=reading)["totals"][0]["series"][0]["first"] == [0, 1]
    assert [entry["standing"] for entry in listing.entries] == ["counted", "counted", "new"]
    monkeypatch.setattr(time, "monotonic", lambda: 1e18)
    listing.refresh()
    assert (listing.entries[-1]["id"], listing.entries[-1]["standing"]) == (2, "counted")


def test_a_newer_ledger_is_named_and_the_rest_is_shown(run, cli):
    record_run(run, steps=[0])
    (run / "ledgers/newer.txt").write_text('{"version": 99}\n')
    for command, code in (("gallery", 0), ("ls", 0), ("strip", 0), ("summary", 1)):
        assert "newer.txt has format version 99" in cli(command, run, code=code).err
    assert series_of(run)["sums"]["length"] == [[2], [5]]


@pytest.mark.slow
def test_a_run_in_a_bucket(s3, cli, tmp_path):
    record_outcomes(url := f"{s3.url}/run", {0: "ssf"}, keep=Best(1))
    cli("gallery", url, "-o", tmp_path)
    assert '"success":[[3],[2]]' in (tmp_path / "gallery.html").read_text()
    assert json.loads(cli("summary", url, "--json").out) == summarize(url)
