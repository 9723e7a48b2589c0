"""The node ids and input order, which workflows store, and each node's help."""

import json

import pytest

from tests.support.paths import REPOSITORY_ROOT

PINNED_INPUT_NAMES = json.loads((REPOSITORY_ROOT / "tests/data/node_inputs.json").read_bytes())


@pytest.fixture(scope="module")
def inputs_by_node_id(server):
    schemas = server.request_json("/object_info")
    return {
        node_id: schema["input"]["required"] | schema["input"].get("optional", {})
        for node_id, schema in schemas.items()
        if node_id.startswith("UniSlider")
    }


def test_node_ids_match_pinned_ids(inputs_by_node_id):
    assert inputs_by_node_id.keys() == PINNED_INPUT_NAMES.keys()


@pytest.mark.parametrize("node_id", PINNED_INPUT_NAMES)
def test_new_inputs_are_appended(inputs_by_node_id, node_id):
    expected = PINNED_INPUT_NAMES[node_id]
    assert list(inputs_by_node_id[node_id])[: len(expected)] == expected


@pytest.mark.parametrize("node_id", PINNED_INPUT_NAMES)
def test_every_input_has_tooltip(inputs_by_node_id, node_id):
    assert [name for name, (_, options) in inputs_by_node_id[node_id].items() if not options.get("tooltip")] == []


@pytest.mark.parametrize("node_id", PINNED_INPUT_NAMES)
def test_node_has_help_page(node_id):
    assert (REPOSITORY_ROOT / f"nodes/web/docs/{node_id}.md").is_file()
