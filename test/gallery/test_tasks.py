"""The page by task and by seed. Its numbers are those of `summarize`, and its lists those of ls."""

import json
import shlex

import pytest
from playwright.sync_api import expect

from test.cli.runs import write_ledger
from test.envs import paint
from test.gallery.screen import hover_plot
from test.gallery.test_totals import series_of
from torchrl_video import Recorder, Worst, list_clips, list_episodes, summarize
from torchrl_video.cli.main import main
from torchrl_video.gallery.catalogue import Catalogue
from torchrl_video.runs import ledger_reader

pytestmark = pytest.mark.slow

PUSH, STICK, DOOR = "push-v2", "stick-push-v2", "open <b>the</b>  door"
OUTCOMES = {
    100: {PUSH: "sf" * 13, STICK: "ssf", DOOR: "f"},
    200: {PUSH: "s" * 26, STICK: "fsf", DOOR: "s"},
}


def record_tasks(run, outcomes, **options):
    """Each task's n-th episode has the seed n. All returns of successes are tied."""
    with Recorder(run, "eval", per_env=True, info_keys=["task", "why"], **options) as recorder:
        for step, tasks in outcomes.items():
            for task, letters in tasks.items():
                for seed, letter in enumerate(letters):
                    recorder.reset(paint(0, seed, 0), info={"seed": seed, "task": task})
                    info = {"success": letter == "s", "why": "ok" if letter == "s" else "fell"}
                    recorder.step(paint(0, seed, 1), 0.1 * (letter == "s"), True, info=info)
            recorder.dump(step=step)


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    record_tasks(run := tmp_path_factory.mktemp("tasks") / "push-v2", OUTCOMES)
    assert main(["gallery", str(run)]) == 0
    return run


@pytest.fixture
def tab(page, tasks):
    page.goto((tasks / "gallery.html").as_uri())
    return page


def listed(page):
    """Also those whose cards are out of view."""
    return page.evaluate(
        """async () => (await import("#query.js"))
            .filtered((await import("#library.js")).library.clips).map(clip => clip.clip_id)"""
    )


def in_words(row):
    episodes = f"{row['episodes']} episode{'s' * (row['episodes'] > 1)}"
    interval = f"{row['success_low']:.1%} to {row['success_high']:.1%}"
    return f"{100 * row['success_rate']:.4g}% of {episodes} ({interval})"


def test_a_text_is_a_filter_and_splits_the_plot_and_its_summary(tab, tasks):
    assert tab.locator("[name='info.task'] option").all_text_contents() == [
        "all", DOOR, PUSH, STICK
    ]  # fmt: skip
    tab.select_option("#split", "info.task")
    rows = summarize(tasks, by="task")
    for step in (200, 100):
        tab.fill("[name=max-step]", str(step))
        assert tab.locator("#legend > *").all_text_contents() == [
            text
            for row in rows
            if row["step"] == step
            for text in (f"eval: {row['task']}", f"step {step}", in_words(row))
        ]
    tab.click("#clear")
    tab.select_option("#split", "")
    tab.select_option("[name='info.task']", STICK)
    expect(tab.locator("#count")).to_have_text("6 of 60 clips, 3 failures")
    hover_plot(tab, 1, 1 / 3)
    expect(tab.locator("#tooltip")).to_contain_text(in_words(rows[-1]))
    tab.locator(".card .open").first.click()
    tab.click("#evaluation")
    expect(tab.locator("#note")).to_contain_text(f"{STICK}: 1 of 3 episodes succeeded. 3 clips")


def test_search_is_exact_and_takes_the_conditions_of_ls(tab, tasks, cli):
    same = [
        *("task=push-v2", "task~push success=no", "'return>0' step<=100", "return=0.1"),
        *("episode_return!=0.1", "seed>=25", "info.task!=push-v2 terminated=yes", "caption=-"),
        *(f"'task={DOOR}'", f'task="{DOOR}" counted=true', "episode=12", "outcome=truncated"),
    ]
    others = {
        PUSH: "task=push-v2",
        "Push-V2 success = no": "task=push-v2 success=no",
        "--where why=fell": "why=fell",
        DOOR: "task~door",
        "door ok": "task~door why=ok",
        "push": "task=push",
    }
    for search, conditions in (dict(zip(same, same, strict=True)) | others).items():
        tab.fill("[name=search]", search)
        where = [f"--where={condition}" for condition in shlex.split(conditions)]
        wanted = json.loads(cli("ls", tasks, "--json", *where).out)
        assert listed(tab) == [clip["id"] for clip in wanted], search
        expect(tab.locator("#bad-search")).to_be_hidden()
    for search, words in (("tsak=a", 'no field "tsak"'), ("return>high", "with a number")):
        tab.fill("[name=search]", search)
        expect(tab.locator("#bad-search")).to_contain_text(words)


def test_a_click_on_a_point_keeps_the_search_and_the_rate(tab, tasks):
    [row] = [r for r in summarize(tasks, by="task") if (r["step"], r["task"]) == (100, PUSH)]
    tab.fill("[name=search]", PUSH)
    hover_plot(tab, 0, 0.5)
    tab.mouse.down()
    tab.mouse.up()
    expect(tab.locator("#note")).to_contain_text("13 of 26 episodes succeeded. 26 clips")
    expect(tab.locator("#tooltip")).to_have_text(f"eval: {PUSH} · step 100 · {in_words(row)}")
    expect(tab.locator("#count")).to_have_text("52 of 60 clips, 13 failures")
    tab.get_by_text("List them").click()
    expect(tab.locator("#count")).to_have_text("26 of 60 clips, 13 failures")
    expect(tab.locator("[name=search]")).to_have_value(PUSH)


def test_a_seed_that_went_from_success_to_failure_is_listed_and_compared(tab):
    tab.select_option("[name=change]", "failure to success")
    assert len(listed(tab)) == 14
    tab.select_option("[name=change]", "success to failure")
    expect(tab.locator(".sorted")).to_have_text(["succeeded at 100"])
    tab.click(".card .open")
    tab.select_option("#same-seed", index=1)
    expect(tab.locator(".pane .info")).to_contain_text([STICK, STICK])
    expect(tab.locator(".facts")).to_contain_text(["step 100", "step 200"])
    expect(tab.locator(".facts")).to_contain_text(["seed 0"] * 2)
    expect(tab.locator(".pane .badge:is(.success, .failure)")).to_have_text(["success", "failure"])


def test_the_same_seed_in_another_run(page, open_gallery, tmp_path):
    record_tasks(tmp_path / "a", {100: {PUSH: "ss"}, 200: {PUSH: "sf"}})
    record_tasks(tmp_path / "b", {200: {PUSH: "sf"}})
    open_gallery(tmp_path)
    options = page.locator("#same-seed option")
    expect(options).to_have_text(["Same seed", "a · step 200 · return 0 · failure"])
    page.select_option("#same-seed", index=1)
    expect(page.locator(".pane .run")).to_have_text(["b", "a"])


def test_a_success_that_was_not_filmed_is_known_to_the_failure_after_it(run):
    record_tasks(run, {1: {PUSH: "sf"}, 2: {PUSH: "fs"}}, keep=Worst(1))
    assert [clip.success for clip in list_clips(run)] == [False, False]
    assert len(list_episodes(run)) == 4
    entries = sorted(Catalogue([run]).entries, key=lambda entry: entry["step"])
    assert [entry.get("before") for entry in entries] == [None, {"step": 1, "success": True}]


def test_parts_add_up_to_the_whole_whenever_a_text_first_appears(run, monkeypatch):
    monkeypatch.setattr(ledger_reader, "_CHUNK_BYTES", 20_000)
    info = {"task": [None] * 3000 + ["a", "b", None] * 1000, "prompt": [*map(str, range(6000))]}
    write_ledger(run, range(6000), info=info)
    series = series_of(run)
    assert series["parts"]["info.prompt"] is None
    parts = {part["text"]: part for part in series["parts"]["info.task"]}
    rows = summarize(run, by="task")
    for text in (None, "a", "b"):
        own = [row["return_mean"] for row in rows if row["task"] == text]
        assert [*map(sum, parts[text]["sums"]["return"])] == [len(own), sum(own)]
        assert len(parts[text]["first"]) <= len(series["first"])
