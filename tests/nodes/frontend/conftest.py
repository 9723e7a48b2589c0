import json

import pytest
from PIL import Image

from tests.support.frontend import open_frontend
from tests.support.paths import REPOSITORY_ROOT
from tests.support.widgets import SLIDER, read_template


@pytest.fixture(scope="package")
def frontend(browser, server):
    """One page for all tests, because loading it takes longer than most of them."""
    for name in ("cat", "coffee"):  # the page lists the input directory when it loads
        image = Image.open(REPOSITORY_ROOT / f"photos/{name}.jpg").resize((144, 96))
        image.save(server.base_directory / f"input/small_{name}.png")
    with open_frontend(browser, server) as opened_frontend:
        yield opened_frontend


@pytest.fixture(scope="module")
def is_vue(request, frontend):
    """Select the node renderer. It is the classic canvas, which is faster, unless `both_renderers` marks the test."""
    is_enabled = getattr(request, "param", False)
    frontend.set_setting("Comfy.VueNodes.Enabled", is_enabled)
    return is_enabled


@pytest.fixture(scope="package")
def workflow(frontend):
    """The miniature's template with small, fast settings and a WaitForFile node."""
    frontend.open_workflow(read_template("miniature"))
    frontend.add_node("WaitForFile", [0, 0])
    frontend.page.evaluate("app.rootGraph.remove(findNode('MarkdownNote'))")
    frontend.connect_nodes("LoadImage", "WaitForFile", "image")
    frontend.connect_nodes("WaitForFile", SLIDER, "image")
    frontend.set_widget_value("WaitForFile", "path", ".")
    frontend.set_widget_value("LoadImage", "image", "small_cat.png")
    for name, value in {"distance": "rmse", "megapixels": 0.006, "frames": 3, "placement": "uniform"}.items():
        frontend.set_widget_value(SLIDER, name, value)
    return json.loads(frontend.page.evaluate("JSON.stringify(app.rootGraph.serialize())"))


@pytest.fixture(scope="class")
def run_workflow_once(frontend, workflow, is_vue):
    frontend.open_workflow(workflow)
    frontend.run_workflow()


@pytest.fixture
def tab_name(frontend, workflow, is_vue):
    return frontend.open_workflow(workflow)


@pytest.fixture
def pick(frontend, tab_name):
    """Pick's scrubber, before any run."""
    return frontend.locate_scrubber()
