"""What the page says of sweeps, success and unfinished episodes."""

import shutil

import pytest
from playwright.sync_api import expect
from torchrl.envs import StepCounter

from test.envs import PaintedEnv, reward_of
from test.gallery.screen import cards, files, hover_plot, plays
from test.helpers import record_outcomes, record_run
from torchrl_video import VideoRecorder, list_clips

pytestmark = pytest.mark.slow


def colours(page, selector):
    pairs = page.locator(selector).evaluate_all(
        "all => all.map(e => [e.textContent, getComputedStyle(e.firstChild).backgroundColor])"
    )
    return set(map(tuple, pairs))


def test_a_sweep_has_names_colours_and_means_over_seeds(page, open_gallery, tmp_path):
    last = {"lr1_seed0": "ssss", "lr1_seed1": "sf", "lr2_seed0": "ff"}
    for name, letters in last.items():
        record_outcomes(tmp_path / "day" / f"ppo_{name}" / "logs", {0: "f", 1000: letters})
    open_gallery(tmp_path, view="#min-step=0&sort=step")
    page.click("#across-runs")
    expect(page.locator("#legend .run")).to_have_text(list(last))
    legend = colours(page, "#legend .run")
    assert len({colour for _, colour in legend}) == 3
    assert colours(page, ".card .run") == colours(page, ".pane .run") == legend
    page.check("#group")
    expect(page.locator("#legend .run")).to_have_text(["lr1 (2)", "lr2 (1)"])
    assert len({colour for _, colour in colours(page, ".card .run")}) == 2
    hover_plot(page, 1, 0.75)
    expect(page.locator("#tooltip")).to_have_text(
        "lr1 (2) · step 1,000 · 75% ± 35.36% over 2 seeds"
    )


def test_success_rate_and_a_whole_evaluation(page, open_gallery, run):
    clips = record_outcomes(run, {0: "ff", 1000: "ssfsssfs"})
    open_gallery(run)
    hover_plot(page, 1, 0.75)
    expect(page.locator("#tooltip")).to_contain_text("75% of 8 episodes")
    page.mouse.down()
    page.mouse.up()
    expect(page.locator("#note")).to_contain_text("6 of 8 episodes succeeded")
    expect(page.locator(".pane .badge:visible")).to_have_text(["failure"] * 2 + ["success"] * 6)
    expect(page.locator(".pane video").last).to_be_in_viewport()
    page.select_option("[name=success]", "failure")
    page.select_option("[name=sort]", "info.gap")
    assert cards(page) == files(clips[n] for n in (0, 1, 4, 8))
    page.locator(".card .open").first.click()
    page.click("#evaluation")
    expect(page.locator("#note")).to_contain_text("0 of 2 episodes succeeded")
    page.select_option("#measure", "info.gap")
    hover_plot(page, 1, 0)
    expect(page.locator("#tooltip")).to_contain_text("step 1,000 · gap 0.1111")


def test_curves_follow_the_player(page, open_gallery, run):
    record_outcomes(run, {0: "ff"})
    open_gallery(run)
    for frame, shown in [("2", ["gap0.5", "force2-2"]), ("0", ["gap9", "force--"])]:
        page.locator("#scrubber").fill(frame)
        expect(page.locator(".curve:not(.rewards) output")).to_have_text(shown)


@pytest.mark.parametrize("terminates", [True, False])
def test_an_episode_that_a_dump_split(page, open_gallery, run, terminates):
    env = PaintedEnv([[6, 9 if terminates else 99]]).append_transform(StepCounter(9))
    env = env.append_transform(recorder := VideoRecorder(run, "t", per_env=True))
    td = env.reset()
    for step in range(1, 18):
        _, td = env.step_and_maybe_reset(env.rand_action(td))
        if step in (8, 17):
            recorder.dump(step=step)
    whole, start, rest, stub = list_clips(run)
    open_gallery(run, view="#sort=return&order=ascending")
    assert cards(page)[:2] == files([whole, rest])
    assert set(cards(page)[2:]) == set(files([start, stub]))
    expect(page.locator(".pane .badge")).to_have_text("terminated" if terminates else "truncated")
    page.locator("#scrubber").fill(str(rest.num_frames - 1))
    earned = sum(reward_of(0, 1, step) for step in range(1, 10))
    expect(page.locator(".rewards output")).to_contain_text(f"return so far {earned:.4g}")


def test_comparisons_are_of_like_with_like_or_say_why_not(page, open_gallery, tmp_path):
    runs = [tmp_path / name for name in "ab"]
    for run in runs:
        env = PaintedEnv([9, 12], (2,)).append_transform(grid := VideoRecorder(run, "grid"))
        env.append_transform(each := VideoRecorder(run, "each", per_env=True))
        for step in (10, 20):
            env.rollout(20, break_when_any_done=False)
            grid.dump(step=step)
            each.dump(step=step)
    stub = next(clip for clip in list_clips(runs[1]) if clip.episode_length == 2)
    open_gallery(*runs, view=f"#clip=b/videos/{stub.path.name}")
    page.click("#across-runs")
    expect(page.locator(".pane .badge")).to_have_text(["terminated"] * 2)
    expect(page.locator(".facts")).to_contain_text(["length 9"] * 2)
    page.select_option("[name=tag]", "grid")
    page.locator(".card .open").first.click()
    page.click("#across-runs")
    expect(page.locator(".facts")).to_have_text(["step 20"] * 2)
    page.click("#across-steps")
    expect(page.locator(".facts")).to_have_text(["step 10", "step 20"])
    page.fill("[name=min-step]", "20")
    page.click("#across-steps")
    expect(page.locator("#note")).to_contain_text("at 1 step. A comparison needs two")


def test_a_page_that_is_sent_without_one_run_names_it(page, cli, tmp_path):
    page.expects_failures = True
    for name in "ab":
        record_run(tmp_path / name, steps=[0], stretch=5)
    cli("gallery", tmp_path / "a", tmp_path / "b")
    sent = shutil.copytree(tmp_path / "a", tmp_path / "sent" / "a")
    page.goto((sent / "gallery.html").as_uri())
    for part in (".stage", "#problems summary"):
        expect(page.locator(part)).to_contain_text("The run b is missing. Copy it to ../b")
    expect(page.locator(".thumbnail")).to_have_text(["run is missing"] * 2 + [""] * 2)
    page.locator(".card .open").last.click()
    plays(page)


def test_index_files_that_cannot_be_read_are_named(page, open_gallery, cli, run):
    record_run(run, steps=[0])
    (run / "index/newer.jsonl").write_text('{"version": 99}\n')
    (run / "index/dangling.jsonl").symlink_to(run / "nowhere")
    listing = cli("ls", run)
    assert len(listing.out.splitlines()) == 3
    open_gallery(run)
    expect(page.locator(".card")).to_have_count(2)
    for words in ("newer.jsonl has format version 99", "dangling.jsonl is a link"):
        assert words in listing.err
        expect(page.locator("#problems")).to_contain_text(words)
