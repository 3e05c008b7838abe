"""python tiny_llm.py hf|gguf PATH: a Llama of two layers with seeded random weights, whose tokens are bytes."""

import string
import sys

import numpy as np

WIDTH, HEADS, LAYERS, CONTEXT = 256, 4, 2, 512
TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", *string.ascii_lowercase]
TEMPLATE = "{% for message in messages %}{{ message.role }}: {{ message.content }} {% endfor %}assistant:"


def hf(path):
    import tokenizers
    import torch
    import transformers

    torch.manual_seed(0)
    shape = {
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_attention_heads": HEADS,
        "num_hidden_layers": LAYERS,
    }
    config = transformers.LlamaConfig(vocab_size=len(TOKENS), max_position_embeddings=CONTEXT, **shape)
    transformers.LlamaForCausalLM(config).save_pretrained(path)
    model = tokenizers.models.BPE({token: at for at, token in enumerate(TOKENS)}, [], byte_fallback=True)
    special = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>", "chat_template": TEMPLATE}
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(model), **special).save_pretrained(path)


def gguf(path):
    from gguf import GGUFWriter, TokenType

    chance, file = np.random.default_rng(0), GGUFWriter(path, "llama")
    file.add_block_count(LAYERS)
    file.add_context_length(CONTEXT)
    file.add_embedding_length(WIDTH)
    file.add_feed_forward_length(WIDTH)
    file.add_head_count(HEADS)
    file.add_layer_norm_rms_eps(1e-5)
    file.add_chat_template(TEMPLATE)
    file.add_tokenizer_model("llama")
    file.add_token_list(TOKENS)
    file.add_token_scores([0.0] * len(TOKENS))
    kinds = [TokenType.UNKNOWN, TokenType.CONTROL, TokenType.CONTROL, *[TokenType.BYTE] * 256]
    file.add_token_types(kinds + [TokenType.NORMAL] * (len(TOKENS) - len(kinds)))
    shapes = {"token_embd": (len(TOKENS), WIDTH), "output": (len(TOKENS), WIDTH), "output_norm": (WIDTH,)}
    for layer in range(LAYERS):
        shapes |= {f"blk.{layer}.{name}_norm": (WIDTH,) for name in ("attn", "ffn")}
        squares = "attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"
        shapes |= {f"blk.{layer}.{name}": (WIDTH, WIDTH) for name in squares}
    for name, shape in shapes.items():
        weights = chance.normal(0, 0.1, shape).astype(np.float32) if len(shape) > 1 else np.ones(shape, np.float32)
        if name == "output":
            weights[: len(kinds)] = 0  # so that it writes letters, and not stray bytes
        file.add_tensor(f"{name}.weight", weights)
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


{"hf": hf, "gguf": gguf}[sys.argv[1]](sys.argv[2])
