"""Write a SmolLM2 model as an 8-bit GGUF file for llama-server. Needs `pip install gguf`.

python examples/to_gguf.py HuggingFaceTB/SmolLM2-360M-Instruct smollm2.gguf
"""

import json
import sys
from pathlib import Path

import gguf
from huggingface_hub import hf_hub_download
from safetensors import safe_open


def convert_model(name: str, target: Path) -> None:
    config, tokenizer, chat = (
        json.loads(Path(hf_hub_download(name, file)).read_text("utf-8"))
        for file in ("config.json", "tokenizer.json", "tokenizer_config.json")
    )
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    out = gguf.GGUFWriter(target, "llama")
    out.add_block_count(config["num_hidden_layers"])
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(heads["q_proj"])
    out.add_head_count_kv(heads["k_proj"])
    out.add_rope_freq_base(config["rope_theta"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])

    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    kinds = gguf.TokenType
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(tokens)
    out.add_token_types([kinds.CONTROL if t in special else kinds.NORMAL for t in tokens])
    merges = tokenizer["model"]["merges"]
    out.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    out.add_bos_token_id(config["bos_token_id"])
    out.add_eos_token_id(config["eos_token_id"])
    out.add_add_bos_token(False)
    out.add_chat_template(chat["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    eight_bit = gguf.GGMLQuantizationType.Q8_0
    with safe_open(hf_hub_download(name, "model.safetensors"), "pt") as weights:
        for key in weights.keys():  # noqa: SIM118 (it is not a dict)
            tensor = weights.get_tensor(key).float().numpy()
            if count := heads.get(key.split(".")[-2]):
                # llama.cpp rotates neighbouring rows where transformers rotates halves.
                tensor = (
                    tensor.reshape(count, 2, -1, tensor.shape[1])
                    .swapaxes(1, 2)
                    .reshape(tensor.shape)
                )
            stored = names.get_name(key, try_suffixes=(".weight",))
            if tensor.ndim == 1:
                out.add_tensor(stored, tensor)
            else:
                out.add_tensor(stored, gguf.quantize(tensor, eight_bit), raw_dtype=eight_bit)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


if __name__ == "__main__":
    convert_model(sys.argv[1], Path(sys.argv[2]))
