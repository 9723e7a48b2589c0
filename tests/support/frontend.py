"""ComfyUI's real front end, in Chromium."""

import json
import time
import uuid
from contextlib import contextmanager

from scripts.install_browser import FRONTEND_ROOT
from tests.support.paths import REPOSITORY_ROOT
from tests.support.scrubber import read_displayed_image

TEMPLATE_DIRECTORY = REPOSITORY_ROOT / "example_workflows"
TIMEOUT_MS = 60_000
SETTINGS = {
    "Comfy.TutorialCompleted": True,
    "Comfy.OnboardingCoachmarks.Seen": ["appMode"],
    "Comfy.VersionCompatibility.DisableWarnings": True,
    "Comfy.Minimap.Visible": False,
    "Comfy.ColorPalette": "dark",
    # Chromium draws on the CPU here, so every animation frame is expensive.
    "Comfy.Appearance.DisableAnimations": True,
    "Comfy.Graph.CanvasInfo": False,
    "LiteGraph.Canvas.MaximumFps": 15,
}
# The scripts that tests evaluate use these functions. `findNode` also searches subgraphs.
PAGE_FUNCTIONS = """
    window.findNode = (type) =>
        [app.rootGraph, ...app.rootGraph.subgraphs.values()].flatMap((graph) => graph.nodes)
            .find((node) => node.type === type);
    window.findWidget = (type, name) => findNode(type).widgets.find((widget) => widget.name === name);
"""


class Frontend:
    """One browser tab with ComfyUI in it. Nodes are addressed by type."""

    def __init__(self, page, server):
        self.page = page
        self.server = server

    def wait_until_ready(self):
        self.page.wait_for_function(
            "window.app?.extensionManager?.workflow?.activeWorkflow && !document.querySelector('#splash-loader')"
        )

    def set_setting(self, name, value):
        self.page.evaluate("([name, value]) => app.extensionManager.setting.set(name, value)", [name, value])

    def execute_command(self, command_id):
        self.page.evaluate("async (id) => void (await app.extensionManager.command.execute(id))", command_id)

    def open_workflow(self, workflow):
        """Open `workflow`, a dictionary, in a new tab, close all other tabs, and return the tab's name."""
        name = uuid.uuid4().hex[:8]
        script = """async ([workflow, name]) => {
            await app.loadGraphData(workflow, true, true, name);
            const store = app.extensionManager.workflow;
            for (const other of [...store.openWorkflows]) if (!store.isActive(other)) await store.closeWorkflow(other);
        }"""
        self.page.evaluate(script, [workflow, name])
        self.page.keyboard.press("Escape")  # closes the dialog about missing models
        return name

    def get_api_graph(self):
        return json.loads(self.page.evaluate("async () => JSON.stringify((await app.graphToPrompt()).output)"))

    def get_widget_value(self, node_type, name):
        return self.page.evaluate("([type, name]) => findWidget(type, name).value", [node_type, name])

    def set_widget_value(self, node_type, name, value):
        """Change a widget as the front end does for user input: call its callback, and record an undo step."""
        script = """([type, name, value]) => {
            const widget = findWidget(type, name);
            widget.value = value;
            widget.callback?.(value);
            app.extensionManager.workflow.activeWorkflow.changeTracker.captureCanvasState();
        }"""
        self.page.evaluate(script, [node_type, name, value])

    def queue_prompt(self):
        script = """() => {
            window.runEndEvent = null;
            for (const type of ["execution_success", "execution_error", "execution_interrupted"]) {
                app.api.addEventListener(type, ({ detail }) => (window.runEndEvent = detail), { once: true });
            }
            app.queuePrompt(0);
        }"""
        self.page.evaluate(script)

    def wait_for_run_end(self):
        detail = self.page.wait_for_function("window.runEndEvent", polling=100).json_value()
        assert "exception_message" not in detail, detail["exception_message"]
        while not self.server.request_json(f"/history/{detail['prompt_id']}"):  # it is stored after the event
            time.sleep(0.01)
        self.wait_for_redraw()

    def run_workflow(self):
        self.queue_prompt()
        self.wait_for_run_end()

    def wait_for_redraw(self):
        self.page.evaluate("new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)))")

    def locate_scrubber(self, node_type="UniSliderPick"):
        return self.page.locator(f".unislider-scrubber[data-node={node_type}]").filter(visible=True)

    def read_displayed_image(self, node_type="UniSliderPick"):
        self.wait_for_redraw()
        return read_displayed_image(self.locate_scrubber(node_type))

    def get_saved_image_path(self):
        """Return the path of the only file that Save Image wrote in the latest run."""
        prompt_id, node_id = self.page.evaluate("[runEndEvent.prompt_id, String(findNode('SaveImage').id)]")
        (file_record,) = self.server.request_json(f"/history/{prompt_id}")[prompt_id]["outputs"][node_id]["images"]
        return self.server.get_file_path(file_record)

    def add_node(self, node_type, position):
        script = "([type, pos]) => void app.rootGraph.add(Object.assign(LiteGraph.createNode(type), { pos }))"
        self.page.evaluate(script, [node_type, position])

    def connect_nodes(self, origin_type, target_type, input_name):
        script = "([origin, target, name]) => void findNode(origin).connect(0, findNode(target), name)"
        self.page.evaluate(script, [origin_type, target_type, input_name])


@contextmanager
def open_frontend(browser, server):
    assert FRONTEND_ROOT.is_dir(), f"{FRONTEND_ROOT} does not exist: run scripts/install_browser.py."
    server.request_json("/settings", SETTINGS)
    with browser.new_context(
        viewport={"width": 1400, "height": 900}, device_scale_factor=0.5, reduced_motion="reduce"
    ) as context:
        context.set_default_timeout(TIMEOUT_MS)
        context.add_init_script(PAGE_FUNCTIONS)
        frontend = Frontend(context.new_page(), server)
        frontend.page.goto(server.url)
        frontend.wait_until_ready()
        yield frontend
