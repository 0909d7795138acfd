import re

from test.helpers import ROOT

IMAGES = ROOT / "docs/images"


def test_each_picture_is_shown_by_a_page_and_made_by_a_script():
    shown = {
        (page.parent / target).resolve()
        for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"))
        for target in re.findall(r"!\[[^\]]*\]\(([^)]+)\)", page.read_text("utf-8"))
    }
    made = {
        (IMAGES / name).resolve()
        for script in IMAGES.glob("*.py")
        for name in re.findall(r'with_name\("([^"]+)"\)', script.read_text("utf-8"))
    }
    stored = {path.resolve() for path in IMAGES.glob("[!.]*.*") if path.suffix != ".py"}
    assert shown == made == stored
