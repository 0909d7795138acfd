import re

import pytest

from test.helpers import ROOT, has, run_script

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
NEEDS = {
    "Evaluator": "torchrl.collectors:Evaluator",
    "stable_baselines3": "stable_baselines3",
    "InvertedPendulum": "mujoco",
    "import jax": "jax",
    "Resize": "torchvision",
    "to_minari": "minari",
}
EXAMPLES = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_examples_run(code, request):
    if "s3://bucket/" in code:
        code = code.replace("s3://bucket/", f"{request.getfixturevalue('s3').url}/")
    for word, name in NEEDS.items():
        if word in code and not has(name):
            pytest.skip(f"this stack has no {name}")
    # Gymnasium's MuJoCo envs need imageio, which is hidden here. JAX's threads would spoil a fork.
    if "InvertedPendulum" in code or "import jax" in code:
        run_script(code, fresh=True)
    else:
        exec(code, {"__name__": "example"})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
