"""A pick never renders the slider again, in ComfyUI's default cache with less free RAM than its headroom."""

import copy

import pytest

from tests.support.comfy_server import Graph
from tests.support.graphs import add_comfy_backbone, add_miniature_backbone, add_slider, get_output_link


def replace_cache(server, cache_type, headroom_gigabytes):
    graph = Graph()
    graph.add("ReplaceCache", cache_type=cache_type, headroom_gigabytes=headroom_gigabytes)
    server.run(graph)


def list_executed_types(server, graph):
    server.run(graph)
    node_ids = [event["data"]["node"] for event in server.events if event["type"] == "executing"]
    return [graph.get(node_id, {"class_type": node_id})["class_type"] for node_id in node_ids if node_id]


@pytest.fixture(scope="module", autouse=True)
def apply_ram_pressure(server):
    replace_cache(server, "RAM_PRESSURE", 100_000)
    yield
    replace_cache(server, "LRU", 0)


@pytest.fixture(scope="module")
def shared_graph(server, small_image):
    graph = Graph()
    slider = add_slider(graph, add_miniature_backbone(graph), server.add_image_input(graph, small_image), frames=2)
    graph.add("UniSliderPick", slider=slider, value=0.3)
    assert list_executed_types(server, graph)[-2:] == ["UniSliderAdaptiveSlider", "UniSliderPick"]
    return graph


@pytest.fixture
def graph(server, shared_graph):
    """A slider whose `images` output is not used, and Pick. It is the latest run."""
    server.run(shared_graph)
    return copy.deepcopy(shared_graph)


def test_only_pick_runs_again(server, graph):
    assert list_executed_types(server, graph) == ["UniSliderPick"]  # its own entry was evicted
    graph["4"]["inputs"]["value"] = 0.8
    assert list_executed_types(server, graph) == ["UniSliderPick"]


def test_images_are_composed_when_connected_without_a_render(server, graph):
    graph.add("PreviewImage", images=get_output_link(graph["4"]["inputs"]["slider"], 1))
    assert set(list_executed_types(server, graph)) == {"3_images", "PreviewImage", "UniSliderPick"}
    assert len(server.outputs["5"]["images"]) == 2


def test_changed_input_renders_again(server, graph):
    graph["3"]["inputs"]["seed"] = 1
    assert "UniSliderAdaptiveSlider" in list_executed_types(server, graph)


def test_free_request_releases_slider_in_the_worker_thread(server, graph):
    """In another thread, its model would leave ComfyUI's list while the worker unloads it, which ends the worker."""
    probed_graph = copy.deepcopy(graph)
    probed_graph.add("RecordReleaseThread", slider=graph["4"]["inputs"]["slider"])
    server.run(probed_graph)
    server.request_json("/free", {"free_memory": True})
    executed_types = list_executed_types(server, graph) + list_executed_types(server, graph)  # it may follow a run
    probe = graph.add("CheckReleaseThreads")
    assert "UniSliderAdaptiveSlider" in executed_types
    assert server.run(graph)[probe[0]]["is_worker_thread"] == [True]


def test_other_workflow_releases_slider(server, graph):
    other_graph = Graph()
    other_graph.add("PreviewImage", images=other_graph.add("LoadImage", image="cat.jpg"))
    server.run(other_graph)
    assert "UniSliderAdaptiveSlider" in list_executed_types(server, graph)


def test_morph_does_not_run_its_upstream_graph_again(server, small_image):
    graph = Graph()
    image = server.add_image_input(graph, small_image)
    slider = graph.add(
        "UniSliderMorph", image=image, edited=server.add_image_input(graph, 0.5 * small_image), distance="rmse"
    )
    graph.add("UniSliderPick", slider=slider, value=0.3)
    server.run(graph)
    assert list_executed_types(server, graph) == ["UniSliderPick"]


def test_only_latest_slider_stays_in_memory(server, small_image, request):
    request.addfinalizer(lambda: replace_cache(server, "RAM_PRESSURE", 100_000))
    replace_cache(server, "CLASSIC", 0)  # it keeps no earlier run's outputs
    graph = Graph()
    backbone = add_comfy_backbone(graph, graph.add_klein_loaders())
    slider = add_slider(graph, backbone, server.add_image_input(graph, small_image), frames=2)
    probe = graph.add("GetSliderCount", after=get_output_link(slider, 1))
    for seed in range(3):
        graph[slider[0]]["inputs"]["seed"] = seed
        assert server.run(graph)[probe[0]]["slider_count"] == [1]
