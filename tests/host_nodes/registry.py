"""Registration of a function as a node, and access to modules that ComfyUI cannot import by name."""

import importlib.util
import sys
from pathlib import Path

TESTS_DIRECTORY = Path(__file__).resolve().parents[1]
NODE_CLASS_MAPPINGS = {}


def register_node(*outputs, **inputs):
    def register(function):
        NODE_CLASS_MAPPINGS[function.__name__] = type(
            function.__name__,
            (),
            {
                "INPUT_TYPES": classmethod(lambda _: {"required": {name: (kind,) for name, kind in inputs.items()}}),
                "RETURN_TYPES": outputs,
                "FUNCTION": "run",
                "OUTPUT_NODE": not outputs,
                "run": staticmethod(function),
            },
        )
        return function

    return register


def import_support_module(name):
    """`tests` is not on ComfyUI's sys.path."""
    spec = importlib.util.spec_from_file_location(name, TESTS_DIRECTORY / f"support/{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def find_pack_module(suffix):
    return next(module for name, module in list(sys.modules.items()) if name.endswith(suffix))
