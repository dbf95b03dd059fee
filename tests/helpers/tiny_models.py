"""Chat models with random weights and a small tokenizer, which need no download."""

import os
import signal

import tokenizers
import torch
import transformers

import herdlab
from herdlab.llm.embedded import chat_model, throughput

CHAT_TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
CORPUS = """You are a trader. The price is rising, falling or flat. What do you do? Most other
traders are buying and selling. Reply with one JSON object, and nothing else, at each step.
{"reason": "why", "action": "hold", "size": 0.1, "limit_price": null, "cancel": true} note"""
ARCHITECTURES = {
    "llama": {},
    "phi": {},
    "smollm3": {"no_rope_layer_interval": 2},
    "mistral": {"sliding_window": 9},
    "gemma2": {"sliding_window": 9, "attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 4},
    "gpt_oss": {"sliding_window": 9, "num_local_experts": 4, "num_experts_per_tok": 2},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
}


def build_tokenizer(chat_template=CHAT_TEMPLATE):
    backend = tokenizers.ByteLevelBPETokenizer()
    texts = [CORPUS, "buy", "sell", "hold"]
    backend.train_from_iterator(texts, 500, 1, False, special_tokens=["<|start|>", "<|end|>"])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(backend.to_str()),
        eos_token="<|end|>",
        chat_template=chat_template,
    )


def save_tiny_model(directory, architecture="phi", dtype=torch.bfloat16):
    """Save a model in `directory`. The default, `phi`, is biased to answer in choice mode."""
    tokenizer = build_tokenizer()
    config = transformers.AutoConfig.for_model(
        architecture,
        vocab_size=512,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=8,
        max_position_embeddings=4096,
        initializer_range=0.2,
        bos_token_id=0,
        pad_token_id=0,
        eos_token_id=tokenizer.eos_token_id,
        **ARCHITECTURES[architecture],
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_config(config)
    if architecture == "phi":
        model.lm_head.bias.data[tokenizer.convert_tokens_to_ids(["buy", "sell", "hold", '"'])] = 9
    model.to(dtype).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return str(directory)


def run_until_killed(scenario, path, pass_count):
    """Run `scenario` in batches of four, and kill this process after `pass_count` passes."""
    record_tokens = throughput.ThroughputMeter.record_tokens
    remaining = iter(range(pass_count))

    def count_pass(self, count):
        if next(remaining, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)
        record_tokens(self, count)

    throughput.ThroughputMeter.record_tokens = count_pass
    chat_model.CPU_LIMITS = chat_model.GPU_LIMITS = chat_model.BatchLimits(4, 600, 6)
    herdlab.run(scenario, path)
