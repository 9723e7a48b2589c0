"""Downloads, loading and release of models through ComfyUI's model management."""

import pytest

from tests.support.comfy_server import Graph, NodeError
from tests.support.file_server import serve_files
from tests.support.graphs import (
    add_comfy_backbone,
    add_slider,
    get_output_link,
)
from tests.support.random_dreamsim import make_small_downloads


@pytest.fixture(scope="module")
def dreamsim_run(server, small_image):
    """The stops, event types and load requests of a slider with the velocity axis's default distance."""
    graph = Graph()
    graph.add("InstallNarrowDreamSim")
    server.run(graph)
    graph = Graph()
    components = graph.add_klein_loaders()
    components["model"] = graph.add("RecordLoadRequests", model=components["model"])
    backbone = add_comfy_backbone(graph, components | {"axis": "velocity"}, None)
    image_link = server.add_image_input(graph, small_image)
    slider = add_slider(graph, backbone, image_link, distance="auto", spacing="progress", budget=5)
    probe = graph.add("GetLoadRequests", after=get_output_link(slider, 1))
    outputs = server.run(graph)
    return {
        "stops": outputs[slider[0]]["unislider"][0]["stops"],
        "event_types": {event["type"] for event in server.events},
        "load_requests": outputs[probe[0]]["requests"],
    }


def test_dreamsim_places_a_stop_inside_comfyui(dreamsim_run):
    assert dreamsim_run["stops"][1]["progress"] == pytest.approx(0.5, abs=0.05)


def test_slider_updates_the_progress_bar(dreamsim_run):
    assert "progress" in dreamsim_run["event_types"]


def test_dreamsim_is_loaded_once_with_little_working_memory(dreamsim_run):
    (request,) = (request for request in dreamsim_run["load_requests"] if request["class"].endswith("Distance"))
    assert request["memory_required"] < 0.8 * 2**30  # ComfyUI's minimum for any model


def test_dreamsim_download_shows_progress_and_resumes_after_cancel(server, tmp_path):
    def cancel_on_progress(event):
        if event["type"] == "progress":
            server.call_later(0, "/interrupt")

    downloads = make_small_downloads()
    with serve_files(downloads, ["throttle"]) as file_server:
        graph = Graph()
        graph.add("DownloadDreamSim", base_url=file_server.url, models_directory=str(tmp_path))
        with pytest.raises(NodeError, match="interrupted"):
            server.run(graph, cancel_on_progress)
        totals = {event["data"]["max"] for event in server.events if event["type"] == "progress"}
        server.run(graph)
    _, resumed_offset = file_server.requests[1]
    assert totals == {len(downloads["/archive.zip"])}
    assert resumed_offset > 0


def test_released_backbone_leaves_nothing_in_comfyui(server):
    graph = Graph()
    node = graph.add("LoadAndReleaseBackbone")
    assert server.run(graph)[node[0]]["counts"] == [{"added": 3, "stale": 0, "leaked": 0}]
