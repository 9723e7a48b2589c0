"""A real ComfyUI process with the pack installed, and a client for its HTTP and WebSocket API."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
import uuid
from contextlib import closing, contextmanager

import numpy as np
import pytest
import torch
import websocket
from PIL import Image

from scripts.install_browser import FRONTEND_ROOT
from scripts.install_comfyui import COMFYUI_DIRECTORY
from tests.support.paths import REPOSITORY_ROOT

STARTUP_TIMEOUT_SECONDS = 180
requires_gguf = pytest.mark.skipif("COMFYUI_GGUF_DIR" not in os.environ, reason="needs ComfyUI-GGUF")


class NodeError(Exception):
    """ComfyUI rejected a request, or a node failed."""


class Graph(dict):
    """A prompt in ComfyUI's API format."""

    def add(self, class_type, **inputs):
        """Add a node, and return the link to its first output."""
        node_id = str(max(map(int, self), default=0) + 1)
        self[node_id] = {"class_type": class_type, "inputs": inputs}
        return [node_id, 0]

    def add_klein_loaders(self, unet="klein.safetensors", stock_vae=False, full_size=False):
        loader_type = "UnetLoaderGGUF" if unet.endswith(".gguf") else "UNETLoader"
        model = self.add(loader_type, unet_name=unet, weight_dtype="default")
        if full_size:
            clip = self.add("CLIPLoader", clip_name="qwen_3_4b.safetensors", type="flux2")
        else:
            clip = self.add("SmallCLIP", clip_name="qwen_3_4b.safetensors")
        has_stock_vae = stock_vae or full_size
        vae = self.add("VAELoader", vae_name="flux2-vae.safetensors") if has_stock_vae else self.add("SmallVAE")
        return {"model": model, "clip": clip, "vae": vae}

    def add_reference_edit(self, model, clip, vae, image, text, size, seed=0):
        """Add the nodes of ComfyUI's own Klein template."""
        conditioning = self.add_reference_conditioning(clip, vae, image, text)
        return self.add_reference_sampler(model, vae, conditioning, size, seed)

    def add_reference_conditioning(self, clip, vae, image, text):
        source_latents = self.add("VAEEncode", pixels=image, vae=vae)
        prompt_embeds = self.add("CLIPTextEncode", clip=clip, text=text)
        return self.add("ReferenceLatent", conditioning=prompt_embeds, latent=source_latents)

    def add_reference_sampler(self, model, vae, positive, size, seed):
        height, width = size
        latents = self.add(
            "SamplerCustomAdvanced",
            noise=self.add("RandomNoise", noise_seed=seed),
            guider=self.add("CFGGuider", model=model, positive=positive, negative=positive, cfg=1),
            sampler=self.add("KSamplerSelect", sampler_name="euler"),
            sigmas=self.add("Flux2Scheduler", steps=4, height=height, width=width),
            latent_image=self.add("EmptyFlux2LatentImage", batch_size=1, height=height, width=width),
        )
        return self.add("VAEDecode", samples=latents, vae=vae)


class Server:
    def __init__(self, base_directory, port, process):
        self.base_directory = base_directory
        self.port = port
        self.process = process
        self.url = f"http://127.0.0.1:{port}"
        self.events = []  # the WebSocket events of the latest run
        self.outputs = {}  # the UI outputs of the latest successful run, by node id

    def request_json(self, route, body=None):
        """GET `route`, or POST `body` to it, and return the decoded response."""
        data = None if body is None else json.dumps(body).encode()
        try:
            with urllib.request.urlopen(f"{self.url}/api{route}", data, timeout=60) as response:
                return json.loads(response.read() or "null")
        except urllib.error.HTTPError as error:
            raise NodeError(error.read().decode()) from None

    def call_later(self, delay_seconds, route):
        threading.Timer(delay_seconds, self.request_json, (route, {})).start()

    def run(self, graph, on_event=None):
        """Execute `graph`, and return its UI outputs by node id. Raise `NodeError` if a node fails."""
        client_id = uuid.uuid4().hex
        self.events = []
        socket_url = f"ws://127.0.0.1:{self.port}/ws?clientId={client_id}"
        with closing(websocket.create_connection(socket_url, timeout=600)) as connection:
            response = self.request_json("/prompt", {"prompt": graph, "client_id": client_id})
            assert not response["node_errors"], response["node_errors"]
            while True:
                message = connection.recv()
                event = json.loads(message) if isinstance(message, str) else {"type": "preview", "data": {}}
                self.events.append(event)
                if on_event:
                    on_event(event)
                if event["type"] == "executing" and event["data"]["node"] is None:
                    break
        for event in self.events:
            if event["type"] in ("execution_error", "execution_interrupted"):
                error = NodeError(event["data"].get("exception_message", "interrupted").strip())
                error.add_note("".join(event["data"].get("traceback", [])[-4:]))
                raise error
        prompt_id = response["prompt_id"]
        self.outputs = self.request_json(f"/history/{prompt_id}")[prompt_id]["outputs"]
        return self.outputs

    def compute_tensors(self, graph, *links):
        """Execute `graph`, and return the tensor at each of `links`."""
        paths = [self.base_directory / f"{uuid.uuid4().hex}.npy" for _ in links]
        graph = Graph(graph)
        for link, path in zip(links, paths, strict=True):
            graph.add("SaveTensor", tensor=link, path=str(path))
        self.run(graph)
        tensors = [torch.from_numpy(np.load(path)) for path in paths]
        for path in paths:
            path.unlink()
        return tensors

    def add_tensor_input(self, graph, tensor):
        path = self.base_directory / f"{uuid.uuid4().hex}.npy"
        np.save(path, tensor.numpy())
        return graph.add("LoadTensor", path=str(path))

    def add_image_input(self, graph, *images):
        """Add `images`, each [C, H, W], as one IMAGE batch."""
        return self.add_tensor_input(graph, torch.stack(images).movedim(1, -1))

    def get_file_path(self, file_record):
        """Return the path of a UI output's {filename, subfolder, type} record."""
        return self.base_directory / file_record["type"] / file_record["subfolder"] / file_record["filename"]


@contextmanager
def start_comfyui(base_directory, *flags, pack=REPOSITORY_ROOT, extra_packs=(), python=sys.executable, use_gpu=False):
    """Run ComfyUI on a free port, with `pack` and the test nodes installed, and yield its `Server`."""
    assert COMFYUI_DIRECTORY.is_dir(), f"{COMFYUI_DIRECTORY} does not exist: run `make test`, or set COMFYUI_DIR."
    _link_node_packs(base_directory / "custom_nodes", pack, extra_packs)
    _copy_input_images(base_directory / "input")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [python, "main.py", "--listen", "127.0.0.1", "--port", str(port), "--base-directory", str(base_directory)]
    command += ["--disable-api-nodes", "--disable-auto-launch", "--database-url", "sqlite:///:memory:"]
    command += ["--use-pytorch-cross-attention", *flags]
    if not use_gpu:
        command.append("--cpu")
    if FRONTEND_ROOT.is_dir():
        command += ["--front-end-root", str(FRONTEND_ROOT)]
    with (
        (base_directory / "log.txt").open("w") as log,
        subprocess.Popen(command, cwd=COMFYUI_DIRECTORY, stdout=log, stderr=log) as process,
    ):
        try:
            yield wait_until_listening(Server(base_directory, port, process))
        finally:
            process.kill()


def _link_node_packs(custom_nodes_directory, pack, extra_packs):
    custom_nodes_directory.mkdir(parents=True, exist_ok=True)
    # A browser's second download of a ZIP gets such a name, which is not a Python identifier.
    directories_by_name = {"Uni.Slider-main (1)": pack, "host_nodes": REPOSITORY_ROOT / "tests/host_nodes"}
    directories_by_name |= {directory.name: directory for directory in extra_packs}
    for name, directory in directories_by_name.items():
        (custom_nodes_directory / name).unlink(missing_ok=True)
        (custom_nodes_directory / name).symlink_to(directory, target_is_directory=True)


def _copy_input_images(input_directory):
    (input_directory / "photos").mkdir(parents=True, exist_ok=True)
    shutil.copy(COMFYUI_DIRECTORY / "input/example.png", input_directory)
    shutil.copy(REPOSITORY_ROOT / "photos/cat.jpg", input_directory)
    for name in ("cat.jpg", "rocket.jpg"):
        Image.open(REPOSITORY_ROOT / "photos" / name).reduce(4).save(input_directory / "photos" / name)


def wait_until_listening(server):
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while server.process.poll() is None and time.monotonic() < deadline:
        try:
            server.request_json("/queue")
            return server
        except OSError:
            time.sleep(0.1)
    raise RuntimeError((server.base_directory / "log.txt").read_text())
