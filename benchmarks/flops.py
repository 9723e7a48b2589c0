"""FLOPs on Klein 4B's shapes: the product runs on the miniature, and each network call is priced on meta tensors."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from diffusers import AutoencoderKLFlux2, Flux2Transformer2DModel
from dreamsim.feature_extraction.vision_transformer import VisionTransformer
from torch.nn.modules.module import register_module_forward_hook
from torch.utils.flop_counter import FlopCounterMode
from transformers import Qwen3Config, Qwen3Model

from benchmarks.inputs import ANIMATION_FRAME_COUNT, FRAME_COUNT, INSTRUCTION, SMALL_PHOTO_PATH
from unislider_core import Settings, animate, eased, edit, load_editor, make_slider, pick, read_photo
from unislider_core.backbones.klein import ops as klein_ops
from unislider_core.model_manager import ModelManager

CONFIG_DIRECTORY = Path(__file__).parents[1] / "tests/data/klein/4b"
DREAMSIM_VIT_COUNT = 3


def build_meta_models() -> tuple[Flux2Transformer2DModel, AutoencoderKLFlux2]:
    transformer_config = Flux2Transformer2DModel.load_config(CONFIG_DIRECTORY / "transformer")
    vae_config = AutoencoderKLFlux2.load_config(CONFIG_DIRECTORY / "vae")
    with torch.device("meta"):
        return Flux2Transformer2DModel.from_config(transformer_config), AutoencoderKLFlux2.from_config(vae_config)


def run_benchmark() -> Iterator[str]:
    teraflops_by_network = _count_teraflops_by_network()

    def sum_teraflops(calls: Mapping[str, int]) -> float:
        return sum(calls.get(name, 0) * teraflops for name, teraflops in teraflops_by_network.items())

    def format_share(name: str, calls: Mapping[str, int], edit_count: int) -> str:
        """A stock graph encodes the prompt and the image once, then takes four passes and a decode for each edit."""
        stock_calls = {"Qwen3Model": 1, "Encoder": 1, "Flux2Transformer2DModel": 4 * edit_count}
        stock_calls["ChannelsLastDecoder"] = edit_count
        share = sum_teraflops(calls) / sum_teraflops(stock_calls)
        return f"  {name}: {calls['Flux2Transformer2DModel']} passes, {share:.3f} of {edit_count} stock edits"

    editor = load_editor("miniature", axis="morph", model_manager=ModelManager("cpu"))  # a GPU has another decoder
    source = read_photo(SMALL_PHOTO_PATH)
    settings = Settings(megapixels=0.012)  # the size changes no count, and the calls are priced at 768 x 512
    yield f"Klein 4B at 768 x 512, counted. A pass is {teraflops_by_network['Flux2Transformer2DModel']:.1f} TFLOP."
    with _count_network_calls() as calls:
        slider = make_slider(editor, source, INSTRUCTION, settings)
    yield format_share("slider, morph", calls, FRAME_COUNT)

    def make_slider_on(axis: str) -> Callable[[], object]:
        return lambda: make_slider(editor.with_axis(axis), source, INSTRUCTION, settings)

    operations: dict[str, tuple[Callable[[], object], int]] = {
        "animation from it": (lambda: animate(slider, eased(ANIMATION_FRAME_COUNT)), ANIMATION_FRAME_COUNT),
        "pick from it": (lambda: pick(slider, 0.65), 1),
        "one value, morph": (lambda: edit(editor, source, INSTRUCTION, 0.6, settings), 1),
        "slider, velocity": (make_slider_on("velocity"), FRAME_COUNT),
        "slider, adapter": (make_slider_on("adapter"), FRAME_COUNT),
    }
    for name, (run, edit_count) in operations.items():
        editor.backbone.prompt_cache.clear()
        with _count_network_calls() as calls:
            run()
        yield format_share(name, calls, edit_count)


@contextmanager
def _count_network_calls() -> Iterator[Counter[str]]:
    calls: Counter[str] = Counter()
    with register_module_forward_hook(lambda module, *_: calls.update([type(module).__name__])):
        yield calls


def _count_teraflops_by_network() -> dict[str, float]:
    """Return the cost of one call, by the class of the miniature's network that stands in for the real one."""
    transformer, vae = build_meta_models()
    vit = VisionTransformer().to("meta")
    with torch.device("meta"):
        text_encoder = Qwen3Model(Qwen3Config.from_pretrained(CONFIG_DIRECTORY / "text_encoder"))
        latents = torch.empty(1, 128, 32, 48)
        prompt_embeds = torch.empty(1, 512, 7680)
        token_ids = torch.zeros(1, 512, dtype=torch.long)
        calls: dict[str, Callable[[], object]] = {
            "Flux2Transformer2DModel": lambda: klein_ops.predict_velocity(
                transformer, prompt_embeds, [latents], latents, torch.empty(())
            ),
            "Qwen3Model": lambda: text_encoder(token_ids, attention_mask={"full_attention": None}, use_cache=False),
            "Encoder": lambda: klein_ops.encode_image(vae, torch.empty(1, 3, 512, 768)),
            # Both sides are priced as the stock decoder, which has more FLOPs.
            "ChannelsLastDecoder": lambda: vae.decode(torch.empty(1, 32, 64, 96)),
            # Every call is priced as DreamSim, which has more FLOPs than DINOv2-small at any size that we use.
            "Dinov2Model": lambda: vit(torch.empty(DREAMSIM_VIT_COUNT, 3, 224, 224)),
        }
        return {name: _count_teraflops(run) for name, run in calls.items()}


def _count_teraflops(run: Callable[[], object]) -> float:
    with FlopCounterMode(display=False) as counter:
        run()
    return counter.get_total_flops() / 1e12
