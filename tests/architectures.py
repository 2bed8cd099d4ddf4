"""Tiny `transformers` models with random weights, each with the keywords that its docs use."""

import torch
import transformers as hf

SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
TEXT = SMALL | {"vocab_size": 99, "intermediate_size": 48}
DECODER = TEXT | {"num_key_value_heads": 2, "pad_token_id": 0}
IMAGE = SMALL | {"intermediate_size": 48, "image_size": 16, "patch_size": 4}
PAIR = {"vocab_size": 99, "d_model": 32, "encoder_layers": 1, "decoder_layers": 1}
PAIR |= {f"{side}_attention_heads": 4 for side in ("encoder", "decoder")}
PAIR |= {"encoder_ffn_dim": 48, "decoder_ffn_dim": 48}
T5 = {"vocab_size": 99, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 4}
TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}
SOUND = {"conv_dim": (8, 8), "conv_stride": (4, 2), "conv_kernel": (8, 4)}
SOUND |= {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}


def text():
    mask = (torch.arange(7) < torch.tensor([[7], [5]])).long()
    return {"input_ids": torch.randint(3, 99, (2, 7)), "attention_mask": mask}


def pair():
    return text() | {"decoder_input_ids": torch.randint(3, 99, (2, 4))}


def image():
    return {"pixel_values": torch.randn(2, 3, 16, 16)}


def spectrum():
    return {"input_features": torch.randn(2, 8, 20), "decoder_input_ids": torch.randint(99, (2, 4))}


def sound():
    return {"input_values": torch.randn(2, 200)}


# By class: the settings of its configuration, and its inputs.
MODELS = {
    "GPT2LMHeadModel": ({"vocab_size": 99, "n_embd": 32, "n_layer": 2, "n_head": 4} | TOKENS, text),
    "LlamaForCausalLM": (DECODER, text),
    "MistralForCausalLM": (DECODER | {"sliding_window": 4}, text),
    "Qwen2ForCausalLM": (DECODER, text),
    "Gemma2ForCausalLM": (DECODER | {"head_dim": 8, "sliding_window": 4}, text),
    "MixtralForCausalLM": (DECODER | {"num_local_experts": 4}, text),
    "MambaForCausalLM": ({"vocab_size": 99, "hidden_size": 16, "num_hidden_layers": 2}, text),
    "BertForMaskedLM": (TEXT, text),
    "T5ForConditionalGeneration": (T5, pair),
    "BartForConditionalGeneration": (PAIR, pair),
    "ViTForImageClassification": (IMAGE, image),
    "ResNetForImageClassification": (
        {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]},
        image,
    ),
    "SwinForImageClassification": (
        {"image_size": 16, "patch_size": 2, "embed_dim": 8, "window_size": 4}
        | {"depths": [2, 1], "num_heads": [2, 2]},
        image,
    ),
    "WhisperForConditionalGeneration": (
        PAIR | TOKENS | {"num_mel_bins": 8, "max_source_positions": 10},
        spectrum,
    ),
    "Wav2Vec2ForCTC": (TEXT | SOUND, sound),
    "Qwen3MoeForCausalLM": (
        DECODER | {"moe_intermediate_size": 16, "num_experts": 4, "num_experts_per_tok": 2},
        text,
    ),
    "DebertaV2ForMaskedLM": (
        TEXT | {"relative_attention": True, "pos_att_type": ["c2p", "p2c"], "position_buckets": 8},
        text,
    ),
    "CLIPModel": ({"text_config": TEXT | TOKENS, "vision_config": IMAGE}, lambda: text() | image()),
    "SegformerForImageClassification": (
        {"depths": [1] * 4, "hidden_sizes": [8, 16, 40, 64]},
        lambda: {"pixel_values": torch.randn(2, 3, 64, 64)},
    ),
    "Mamba2ForCausalLM": (
        {"vocab_size": 99, "hidden_size": 16, "num_hidden_layers": 2, "num_heads": 4}
        | {"head_dim": 8, "state_size": 4, "n_groups": 1, "chunk_size": 4},
        text,
    ),
}


def built(name):
    """The model, and its keyword arguments."""
    torch.manual_seed(0)
    settings, inputs = MODELS[name]
    kind = getattr(hf, name)
    return kind(kind.config_class(**settings)).eval(), inputs()
