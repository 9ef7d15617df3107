"""Times unmodified `transformers` models under the backend, in turns with Inductor.

python benchmarks/models.py > results/models-h100.csv
python benchmarks/models.py bert-base gpt2 --layers 4 --seconds 0    # while you work

The weights are random. Each side is one CUDA graph. `untuned_us` is ours before `tune_model`, which
gets `--seconds` for each model. Start with an empty AUTOTUNE_DB.
"""

import argparse
import csv
import sys
from contextlib import nullcontext
from functools import partial

import torch
import transformers
from graph_timing import capture, in_turns

import autotune

CACHE_LENGTH, PROMPT_LENGTH = 512, 256
LLAMA = {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256}
LLAMA_1B = {"hidden_size": 2048, "intermediate_size": 8192, "tie_word_embeddings": True}
LLAMA_8B = {"hidden_size": 4096, "intermediate_size": 14336}
QWEN_7B = {"hidden_size": 3584, "intermediate_size": 18944, "vocab_size": 152064}
QWEN_7B |= {"num_attention_heads": 28, "num_key_value_heads": 4}
DECODING = ["decode 1", "decode 16"]
MODELS = {
    "llama-3.2-1b": ("LlamaForCausalLM", 16, LLAMA | LLAMA_1B, [*DECODING, "prefill 2048"]),
    "llama-3-8b": ("LlamaForCausalLM", 32, LLAMA | LLAMA_8B, DECODING),
    "qwen2.5-7b": ("Qwen2ForCausalLM", 28, QWEN_7B, DECODING),
    "bert-base": ("BertModel", 12, {}, ["encode 1", "encode 32"]),
    "vit-b": ("ViTModel", 12, {}, ["images 32"]),
    "gpt2": ("GPT2LMHeadModel", 12, {}, ["train 8"]),
}


def build(name, layers):
    class_name, all_layers, sizes, cases = MODELS[name]
    model_type, is_trained = getattr(transformers, class_name), cases[0].startswith("train")
    config = model_type.config_class(**sizes, num_hidden_layers=layers or all_layers)
    torch.set_default_dtype(torch.float32 if is_trained else torch.bfloat16)
    with torch.device("cuda"):
        model = model_type(config).train(is_trained)
    torch.set_default_dtype(torch.float32)
    return model


def inputs_of(model, case):
    kind, size = case.split()[0], int(case.split()[1])

    def tokens(*shape):
        return torch.randint(0, 1000, shape, device="cuda")

    if kind == "decode":
        cache = transformers.StaticCache(config=model.config, max_cache_len=CACHE_LENGTH)
        model(tokens(size, PROMPT_LENGTH), past_key_values=cache, logits_to_keep=1)
        return {"input_ids": tokens(size, 1), "past_key_values": cache}
    if kind == "prefill":
        return {"input_ids": tokens(1, size), "use_cache": False, "logits_to_keep": 1}
    if kind == "encode":
        return {"input_ids": tokens(size, 128)}
    if kind == "images":
        return {"pixel_values": torch.randn(size, 3, 224, 224, device="cuda", dtype=model.dtype)}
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


def graph_of(model, inputs, backend):
    torch.compiler.reset()
    options = {"autotune.graphs": True} if backend == "autotune" else None
    compiled = torch.compile(model, backend=backend, dynamic=False, options=options)
    return capture(partial(step, model, compiled, inputs))


def measure(model, cases, seconds):
    inputs = {case: inputs_of(model, case) for case in cases}
    untuned = {case: graph_of(model, inputs[case], "autotune") for case in cases}
    for case in cases if seconds else ():
        with precision(model):
            autotune.tune_model(model, seconds=seconds / len(cases), **inputs[case])
    for case in cases:
        ours = graph_of(model, inputs[case], "autotune") if seconds else untuned[case]
        peer = graph_of(model, inputs[case], "inductor")
        yield case, in_turns({"time_us": ours, "peer_us": peer, "untuned_us": untuned[case]})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[*MODELS])
    parser.add_argument("--layers", type=int)
    parser.add_argument("--seconds", type=float, default=120)
    given = parser.parse_args()
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(["model", "case", "time_us", "peer_us", "untuned_us"])
    for name in given.models:
        model = build(name, given.layers)
        with torch.set_grad_enabled(model.training):
            for case, times in measure(model, MODELS[name][-1], given.seconds):
                table.writerow([name, case, *(f"{us:.1f}" for us in times.values())])
                sys.stdout.flush()


if __name__ == "__main__":
    main()
