"""What the plot says, and what it and the comparisons play, with a mouse and by touch."""

import json
import shlex

import pytest
import torch
from playwright.sync_api import expect
from torchrl.record import CSVLogger as TorchRLLogger

from test.cli.runs import write_ledger
from test.envs import paint
from test.gallery.screen import hover_plot
from test.gallery.test_tasks import in_words, record_tasks
from test.helpers import record_outcomes
from torchrl_video import CSVLogger, Recorder, list_clips, summarize
from torchrl_video.cli import choosing
from torchrl_video.cli.main import main
from torchrl_video.gallery.catalogue import Catalogue

pytestmark = pytest.mark.slow

LONG = "algorithm.optimizer.learning_rate=0.0003,environment.name=HalfCheetah,model.width=1024"


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """Seed 2 has stopped at step 0, where all fail. Seed 0 has a second tag."""
    top = tmp_path_factory.mktemp("sweep")
    for seed, last in enumerate(("ssf", "sff", "")):
        record_tasks(top / f"{LONG},seed={seed}", {0: {"a": "f"}, 50: {}, 100: {"a": last}})
    record_tasks(top / "other,seed=0", {0: {"a": "s"}, 100: {"a": "s"}})
    with Recorder(top / f"{LONG},seed=0", "train", per_env=True, step_fn=lambda: 50) as recorder:
        recorder.reset(paint(0, 0, 0))
        recorder.step(paint(0, 0, 1), 1.0, True, info={"success": True})
    assert main(["gallery", str(top)]) == 0
    return top


@pytest.fixture
def phone(browser):
    page = browser.new_page(viewport={"width": 390, "height": 720}, has_touch=True, is_mobile=True)
    yield page
    page.close()


def tap_plot(page, x, y):
    box = page.locator("#plot canvas").bounding_box()
    position = {"x": 50 + x * (box["width"] - 70), "y": 12 + (1 - y) * (box["height"] - 40)}
    page.locator("#plot canvas").tap(position=position)


def playing(page):
    return page.evaluate("new URLSearchParams(location.hash.slice(1)).getAll('clip')")


@pytest.mark.parametrize("width", [1280, 390])
def test_the_last_of_60_evaluations_is_a_point_of_its_own(page, open_gallery, run, width):
    steps = [10_000 * step for step in range(60) for _ in range(4)]
    write_ledger(run, [*steps, 600_000], is_given=True)
    page.set_viewport_size({"width": width, "height": 800})
    open_gallery(run)
    hover_plot(page, 1, 0)
    last = in_words(summarize(run)[-1])
    assert last.startswith("0% of 1 ")
    expect(page.locator("#tooltip")).to_have_text(f"train · step 600,000 · {last}")


def test_all_runs_on_one_point_are_named_and_can_be_reached(page, sweep):
    page.goto((sweep / "gallery.html").as_uri())
    hover_plot(page, 0, 0)
    expect(page.locator("#tooltip .run")).to_have_count(3)
    for seed in (2, 1, 0, 2):
        expect(page.locator("#tooltip .run").first).to_contain_text(f"seed={seed}")
        named = page.locator("#tooltip i").first.evaluate("e => getComputedStyle(e).background")
        page.mouse.down()
        page.mouse.up()
        expect(page.locator(".pane .run")).to_contain_text(f"seed={seed}")
        assert page.locator(".pane i").evaluate("e => getComputedStyle(e).background") == named


def test_the_legend_tells_tags_apart(page, sweep):
    page.goto((sweep / "gallery.html").as_uri())
    looks = page.locator("#legend i").evaluate_all(
        "all => all.map(getComputedStyle).map(style => style.backgroundColor + style.maskImage)"
    )
    assert len(set(looks)) == len(looks) == 5


def test_compare_runs_follows_the_filters_and_waits_for_no_run_that_stopped(page, sweep, cli):
    page.goto((sweep / "gallery.html").as_uri() + "#tag=eval")
    page.click("#across-runs")
    expect(page.locator(".facts")).to_contain_text(["step 100"] * 3)
    expect(page.locator("#note")).to_contain_text("seed=2 (step 0)")
    output = cli("reel", sweep, "--tag=eval", "--clips=1", "-o", "film.mp4")
    assert "3 clips of 'eval', steps 100 to 100" in output.out
    assert "seed=2 ends at step 0, and is left out" in output.err
    page.select_option("[name=success]", "success")
    page.click("#across-runs")
    expect(page.locator(".pane .badge.success")).to_have_count(3)


def test_a_pane_of_all_episodes_opens_and_a_card_says_what_it_is_sorted_by(page, open_gallery, run):
    clips = record_outcomes(run, {0: "sfsss"})
    open_gallery(run, view="#sort=info.gap")
    expect(page.locator(".sorted")).to_have_text([f"gap {c.info['gap']:.4g}" for c in clips])
    page.click("#evaluation")
    page.locator(".pane .alone").first.click()
    expect(page.locator(".facts")).to_be_visible()
    assert playing(page) == [clips[1].id]
    page.go_back()
    expect(page.locator(".pane")).to_have_count(5)


@pytest.mark.parametrize("is_training", [False, True])
def test_compare_steps_and_its_film_break_ties_alike(
    page, open_gallery, cli, run, monkeypatch, is_training
):
    with Recorder(run, "eval", per_env=True, num_envs=4) as recorder:
        frames = torch.stack([paint(env, 0, 0) for env in range(4)])
        for step in range(6):
            recorder.reset(frames)
            recorder.step(frames, torch.ones(4), torch.ones(4, dtype=torch.bool))
            is_training or recorder.dump(step=step)
    picks, pick = [], choosing._pick
    monkeypatch.setattr(choosing, "_pick", lambda *a: picks.append(pick(*a)) or picks[-1])
    open_gallery(run)
    page.fill("[name=search]", "env!=3 step<1K")
    page.select_option("[name=outcome]", "terminated")
    page.click("#across-steps")
    page.click("#show-commands")
    cli(*shlex.split(page.locator("#commands").get_by_text("training.mp4").text_content())[1:])
    assert len(picks) == 4
    for order in ("ascending", ""):
        page.select_option("[name=order]", order)
        page.click("#across-steps")
        assert playing(page) == [clip.id for clip in picks]


def test_on_a_phone_points_can_be_read_and_what_plays_is_on_the_screen(phone, sweep, cli):
    phone.goto((sweep / "gallery.html").as_uri() + "#group=seeds&tag=eval")
    tap_plot(phone, 1, 0.5)
    rows = json.loads(cli("summary", sweep, "--tag=eval", "--json").out)
    [row] = [row for row in rows if (row["step"], row["seeds"]) == (100, 2)]
    numbers = f"{row['success_rate']:.0%} ± {row['success_spread']:.2%} over 2 seeds"
    tooltip = phone.locator("#tooltip")
    expect(tooltip).to_contain_text(numbers)
    expect(tooltip).to_be_in_viewport(ratio=1)
    assert tooltip.evaluate("e => e.scrollWidth <= e.clientWidth")
    phone.tap("#group")
    expect(tooltip).to_be_hidden()
    for act in (lambda: tap_plot(phone, 1, 2 / 3), lambda: phone.tap("#across-runs")):
        phone.evaluate("document.getElementById('extras').scrollIntoView()")
        act()
        expect(phone.locator(".stage").first).to_be_in_viewport(ratio=1)
        expect(phone.locator(".alone").first).to_have_css("opacity", "1")


def test_the_buttons_stand_still_while_clips_play(phone, sweep):
    phone.goto((sweep / "gallery.html").as_uri() + "#tag=eval")
    tap_plot(phone, 1, 2 / 3)
    heights = """async () => {
        const seen = new Set();
        for (let n = 0; n < 90; n++) {
            await new Promise(requestAnimationFrame);
            seen.add(document.getElementById("panes").offsetHeight);
        }
        return [...seen];
    }"""
    readouts = "[...document.querySelectorAll('.rewards output')]"
    phone.wait_for_function(f"{readouts}.every((each) => each.innerText)")
    assert len(phone.evaluate(heights)) == 1


def test_the_plot_offers_the_scalars_and_follows_them(page, run, address):
    clips = record_outcomes(run, {0: "f", 100: "s"})
    logger = CSVLogger(run.name, run.parent)
    for step, loss in ((0, 4.0), (90, 1.0)):
        logger.log_scalar("train/loss", loss, step)
    page.goto(f"{address}#clip={clips[0].id}&tag=eval")
    page.select_option("#measure", "scalars/train/loss")
    hover_plot(page, 1, 0)
    expect(page.locator("#tooltip")).to_have_text("scalars/train/loss · step 90 · 1 over 1 value")
    page.mouse.down()
    page.mouse.up()
    assert playing(page) == [list_clips(run)[1].id]
    logger.log_scalar("lr", 0.5, 0)
    expect(page.locator("#measure option", has_text="scalars/lr")).to_have_count(1)


def test_scalars_of_torchrl_s_logger_long_ones_and_damaged_ones(run):
    logger = TorchRLLogger(run.name, str(run.parent))
    logger.log_scalar("a", torch.tensor(1.5), 3)
    logger.log_scalar("a", -2e-9, 4)
    (run / "scalars/b.csv").write_text("".join(f"{n},{n}\n" for n in range(9000)) + "9000,1")
    (run / "scalars/c.csv").write_text("1,tensor(2., device='cuda:0')\r\n2,x\n3,nan\n4,1,2\n")
    data = Catalogue([run]).data()
    a, b, c = data["totals"][0]["scalars"]
    assert (a["first"], a["sums"]) == ([3, 4], {"scalars/a": [[1, 1], [1.5, -2e-9]]})
    assert len(b["first"]) <= 512
    assert [*map(sum, b["sums"]["scalars/b"])] == [9000, sum(range(9000))]
    assert c["sums"] == {"scalars/c": [[1, 1], [2, None]]}
    assert ["2 line(s)" in problem for problem in data["problems"]] == [True]


def test_the_scalars_of_two_writers_in_a_bucket_are_one_line(s3, cli, tmp_path):
    for step in (1, 2):
        logger = CSVLogger("run", s3.url)
        logger.log_scalar("train/loss", 10.0 * step, step)
        logger.close()
    cli("gallery", f"{s3.url}/run", "-o", tmp_path)
    assert '{"scalars/train/loss":[[1,1],[10,20]]}' in (tmp_path / "gallery.html").read_text()
