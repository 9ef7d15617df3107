"""The models that `models.py` times, with random weights, and their inputs."""

from contextlib import nullcontext
from typing import NamedTuple

import torch
import transformers

CACHE_LENGTH, PROMPT_LENGTH = 512, 256


class Model(NamedTuple):
    class_name: str
    layers: int
    sizes: dict
    cases: list


def decoder(hidden, inner, heads, shared_heads, vocabulary, **more):
    sizes = {"hidden_size": hidden, "intermediate_size": inner, "vocab_size": vocabulary}
    return sizes | {"num_attention_heads": heads, "num_key_value_heads": shared_heads, **more}


DECODING = ["decode 1", "decode 16"]
EXPERTS = {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
EXPERTS |= {"norm_topk_prob": True, "experts_implementation": "grouped_mm"}
MODELS = {
    "llama-3.2-1b": Model(
        "LlamaForCausalLM",
        16,
        decoder(2048, 8192, 32, 8, 128256, tie_word_embeddings=True),
        [*DECODING, "prefill 2048"],
    ),
    "llama-3-8b": Model("LlamaForCausalLM", 32, decoder(4096, 14336, 32, 8, 128256), DECODING),
    "qwen2.5-7b": Model("Qwen2ForCausalLM", 28, decoder(3584, 18944, 28, 4, 152064), DECODING),
    "qwen3-30b-a3b": Model(
        "Qwen3MoeForCausalLM",
        4,  # Of 48.
        decoder(2048, 6144, 32, 4, 151936, head_dim=128, **EXPERTS),
        ["decode 16", "prefill 2048"],
    ),
    "bert-base": Model("BertModel", 12, {}, ["encode 1", "encode 32"]),
    "vit-b": Model("ViTModel", 12, {}, ["images 32"]),
    "gpt2": Model("GPT2LMHeadModel", 12, {}, ["train 8"]),
}
HELD_OUT = {
    "gemma-2b": Model(
        "GemmaForCausalLM", 18, decoder(2048, 16384, 8, 1, 256000), ["decode 4", "prefill 700"]
    ),
    "phi-3-mini": Model("Phi3ForCausalLM", 32, {}, ["decode 4", "prefill 700"]),
    "pythia-1.4b": Model(
        "GPTNeoXForCausalLM", 24, decoder(2048, 8192, 16, 16, 50304), ["decode 4", "prefill 700"]
    ),
    "t5-small": Model("T5EncoderModel", 6, {}, ["encode 8"]),
    "dinov2-l": Model(
        "Dinov2Model", 24, {"hidden_size": 1024, "num_attention_heads": 16}, ["images 8"]
    ),
    "qwen3-0.6b": Model(
        "Qwen3ForCausalLM", 28, decoder(1024, 3072, 16, 8, 151936), ["decode 4", "prefill 700"]
    ),
}
"""No constant of the cost model or of the backend was set from these."""
ALL = MODELS | HELD_OUT


def build(name, layers=None):
    """In bfloat16, or in float32 to be trained under autocast."""
    class_name, all_layers, sizes, cases = ALL[name]
    model_type, is_trained = getattr(transformers, class_name), cases[0].startswith("train")
    config = model_type.config_class(**sizes, num_hidden_layers=layers or all_layers)
    torch.set_default_dtype(torch.float32 if is_trained else torch.bfloat16)
    with torch.device("cuda"):
        model = model_type(config).train(is_trained)
    torch.set_default_dtype(torch.float32)
    if "num_experts" in sizes:
        # Or attention's average would drown the tokens, and all route alike.
        torch.nn.init.normal_(model.get_input_embeddings().weight, std=4)
    return model


def inputs_of(model, case):
    kind, size = case.split()[0], int(case.split()[1])

    def tokens(*shape):
        return torch.randint(0, 1000, shape, device=model.device)

    if kind == "decode":
        cache = transformers.StaticCache(config=model.config, max_cache_len=CACHE_LENGTH)
        model(tokens(size, PROMPT_LENGTH), past_key_values=cache, logits_to_keep=1)
        return {"input_ids": tokens(size, 1), "past_key_values": cache}
    if kind == "prefill":
        return {"input_ids": tokens(1, size), "use_cache": False, "logits_to_keep": 1}
    if kind == "encode":
        return {"input_ids": tokens(size, 128)}
    if kind == "images":
        pixels = torch.randn(size, 3, 224, 224, device=model.device, dtype=model.dtype)
        return {"pixel_values": pixels}
    ids = tokens(size, 1024)
    return {"input_ids": ids, "labels": ids, "use_cache": False}


def precision(model):
    """A graph cannot keep autocast's copies of the weights from one step to the next."""
    autocast = torch.autocast("cuda", torch.bfloat16, cache_enabled=False)
    return autocast if model.training else nullcontext()


def step(model, compiled, inputs):
    """In training, the forward and the backward pass."""
    with precision(model):
        outputs = compiled(**inputs)
    if model.training:
        torch.autograd.grad(outputs.loss, [*model.parameters()])
