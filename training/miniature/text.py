"""The miniature's tokenizer and text encoder: Qwen3, very narrow, random and frozen."""

import torch
from transformers import Qwen2Tokenizer, Qwen3Config, Qwen3ForCausalLM

from training.miniature.edits import EDITS
from unislider_core.backbones.klein.ops import PROMPT_FORMAT

HIDDEN_SIZE = 16


def build_text_components() -> tuple[Qwen2Tokenizer, Qwen3ForCausalLM]:
    special_tokens = ["<|im_start|>", "<|im_end|>", "<think>", "</think>"]
    tokenizer = Qwen2Tokenizer().train_new_from_iterator(
        [*EDITS, "user assistant"], 512, new_special_tokens=special_tokens
    )
    tokenizer.chat_template = PROMPT_FORMAT.format("{{ messages[0].content }}") + "{# keeps the line ends #}"
    config = Qwen3Config(
        vocab_size=len(tokenizer),
        hidden_size=HIDDEN_SIZE,
        intermediate_size=HIDDEN_SIZE,
        num_hidden_layers=28,
        num_attention_heads=1,
        num_key_value_heads=1,
        head_dim=HIDDEN_SIZE,
        initializer_range=0.15,
        tie_word_embeddings=True,
    )
    encoder = Qwen3ForCausalLM(config).eval().requires_grad_(False)
    # With zero embeddings for the template and the padding, all 512 positions encode only the instruction.
    zeroed_token_ids = [*tokenizer(PROMPT_FORMAT.format("Make it")).input_ids, tokenizer.pad_token_id]
    encoder.get_input_embeddings().weight[torch.tensor(zeroed_token_ids)] = 0
    return tokenizer, encoder
