"""Small models of transformers with random weights. Scripts under PyTorch's Python begin with
this file's text, which support.pytorch.TINY_MODELS has."""

import json
import os

import torch
import transformers

import gdrclient

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# On a GPU a second copy of a model has to stand out from the allocator's smallest blocks.
WIDTH = 512 if DEVICE == "cuda" else 32
DECODER = {
    "vocab_size": 16 * WIDTH,
    "hidden_size": WIDTH,
    "intermediate_size": 2 * WIDTH,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": WIDTH // 4,
    "initializer_range": 0.1,
}
VISION = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 8,
    "patch_size": 4,
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": WIDTH}
MODELS = {
    "llama": ("LlamaForCausalLM", DECODER),
    "llama-tied": ("LlamaForCausalLM", DECODER | {"tie_word_embeddings": True}),
    "mixtral": ("MixtralForCausalLM", DECODER | {"num_local_experts": 4}),
    "qwen3-moe": ("Qwen3MoeForCausalLM", DECODER | EXPERTS),
    "gemma": ("Gemma3ForCausalLM", DECODER),
    "bart": (
        "BartForConditionalGeneration",
        {"vocab_size": 99, "d_model": 32, "encoder_layers": 1, "decoder_layers": 1}
        | {"encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "init_std": 0.2},
    ),
    "llava": (
        "LlavaForConditionalGeneration",
        {"text_config": DECODER, "vision_config": VISION, "image_token_index": 5},
    ),
    "rwkv": (
        "RwkvForCausalLM",
        {"vocab_size": 99, "hidden_size": 32, "num_hidden_layers": 2, "rescale_every": 1},
    ),
    "mamba2": (
        "Mamba2ForCausalLM",
        {"vocab_size": 99, "hidden_size": 32, "num_hidden_layers": 1, "num_heads": 4}
        | {"head_dim": 16, "n_groups": 1, "state_size": 8, "chunk_size": 8},
    ),
}


def make(kind, **changes):
    name, settings = MODELS[kind]
    model_class = getattr(transformers, name)
    torch.manual_seed(1)
    config = model_class.config_class(**json.loads(json.dumps(settings | changes)))
    return model_class(config).eval()


def save(kind, folder):
    """Saves a model in bfloat16, with a generation configuration that shows in its tokens."""
    model = make(kind).to(torch.bfloat16)
    model.generation_config.update(max_new_tokens=8, min_new_tokens=8, repetition_penalty=1.5)
    model.save_pretrained(folder)
    return type(model)


def make_prompt(device=DEVICE):
    return torch.tensor([[9, 5, 5, 5, 5, 7, 8], [3, 5, 5, 5, 5, 6, 4]], device=device)


def tokens_of(model):
    """Returns the tokens, and their last logits, which show a wrong weight that the tokens hide."""
    inputs = {"input_ids": make_prompt(model.device)}
    if hasattr(model.config, "vision_config"):
        inputs["pixel_values"] = torch.linspace(-1, 1, 384).view(2, 3, 8, 8).to(model.device)
    output = model.generate(**inputs, output_logits=True, return_dict_in_generate=True)
    return [output.sequences.tolist(), output.logits[-1][:, :32].tolist()]


attached = []


def attach_and_note(*arguments, attach=gdrclient.Client.attach, **options):
    attached.append(attach(*arguments, **options))
    return attached[-1]


gdrclient.Client.attach = attach_and_note


def find_buffer(tensor):
    return next((b for b in attached if 0 <= tensor.data_ptr() - b.address < b.size), None)


def private_tensors(model):
    """Names the parameters and buffers that do not lie in a read-only mapping of an export."""
    tensors = dict([*model.named_parameters(), *model.named_buffers()])
    buffers = {name: find_buffer(tensor) for name, tensor in tensors.items()}
    return [name for name, buffer in buffers.items() if buffer is None or not buffer.is_read_only]


def report(**facts):
    os.write(1, json.dumps(facts).encode() + b"\n")
