import pytest


@pytest.fixture
def open_gallery(page, cli):
    def open_page(*runs, view=""):
        cli("gallery", *runs)
        page.goto((runs[0] / "gallery.html").as_uri() + view)

    return open_page


@pytest.fixture
def address(run, serve):
    run.mkdir(exist_ok=True)
    with serve(run) as printed:
        yield printed
