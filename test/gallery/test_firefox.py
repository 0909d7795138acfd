"""The main behaviours in a stock Firefox, which Playwright cannot drive."""

import shutil
import socket
import sys

import pytest

from test.gallery.screen import who_is_in
from test.gallery.test_foreign_files import save_foreign
from test.helpers import needs, record_outcomes, wait_until

PROGRAM = shutil.which("firefox-esr") or shutil.which("firefox")

pytestmark = [
    pytest.mark.slow,
    needs("marionette_driver"),
    pytest.mark.skipif(PROGRAM is None or sys.platform != "linux", reason="needs Firefox"),
]


class Tab:
    def __init__(self, driver):
        self.driver = driver

    def all(self, selector):
        return self.driver.find_elements("css selector", selector)

    def __getitem__(self, selector):
        wait_until(lambda: self.all(selector))
        return self.all(selector)[0]

    def reads(self, selector, *texts):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
        wait_until(lambda: self.driver.execute_script(script, [selector]) == list(texts))

    def sees(self, who):
        wait_until(lambda: who_is_in(self.driver.screenshot(self["video"], "binary")) == who)

    def press(self, *keys):
        sequence = self.driver.actions.sequence("key", "keyboard")
        for key in keys:
            sequence.key_down(key).key_up(key)
        sequence.perform()


@pytest.fixture
def tab(tmp_path_factory, unused_port):
    from marionette_driver.marionette import Marionette

    workspace = str(tmp_path_factory.mktemp("firefox"))
    driver = Marionette(
        bin=PROGRAM, headless=True, port=unused_port, workspace=workspace, gecko_log=workspace
    )
    driver.start_session()
    driver.set_window_rect(width=1300, height=950)
    yield Tab(driver)
    driver.cleanup()
    driver.instance.runner.profile.cleanup()


@pytest.fixture
def unused_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.mark.parametrize("is_served", [False, True], ids=["on disk", "served"])
def test_playing_filtering_comparing_and_going_back(tab, cli, serve, run, is_served):
    for seed in range(2):
        record_outcomes(run / f"ppo_seed{seed}", {0: "ff", 200_000: "sfs"}, fps=2)
    cli("gallery", run)
    with serve(run) as address:
        home = address if is_served else (run / "gallery.html").as_uri()
        tab.driver.navigate(f"{home}#clip=ppo_seed0/videos/eval_200000-2.mp4&frame=2")
        tab.sees((0, 2, 2))
        tab.press("\ue014")  # The right arrow.
        tab.sees((0, 2, 3))
        tab.reads(".rewards output", "reward 1return so far 3")
        tab["[name=min-step]"].send_keys("200K")
        tab.reads("#count", "6 of 10 clips, 2 failures")
        tab.driver.navigate("about:blank")
        tab.driver.go_back()
        tab.reads("#count", "6 of 10 clips, 2 failures")
        assert tab["[name=min-step]"].get_property("value") == "200K"
        tab.sees((0, 2, 3))
        wait_until(lambda: len(tab.all(".thumbnail canvas")) == 6)
        tab["#evaluation"].click()
        tab.reads(".pane .badge:is(.success, .failure)", "failure", "success", "success")
        tab["#across-runs"].click()
        tab.reads(".pane .run", "seed0", "seed1")
        tab[".card .open"].send_keys("\ue007")  # Enter.
        wait_until(lambda: tab["video"].get_property("currentTime") > 0.6)
        tab.press(" ")
        assert tab["#play"].get_attribute("aria-label") == "Play"
        tab.sees((0, 2, int(tab["#scrubber"].get_property("value"))))
        assert not tab["#problems"].is_displayed()


@pytest.mark.parametrize("name", ["late.mp4", "sound_first.mp4"])
def test_a_file_that_starts_late_counts_from_its_first_frame(tab, cli, run, name):
    save_foreign(run, name)
    cli("gallery", run)
    tab.driver.navigate(f"{(run / 'gallery.html').as_uri()}#clip=videos/{name}&frame=5")
    tab.sees((0, 0, 5))
