"""The exports of a mixture of experts: what each calls the tensors, how it stores them, and its config."""

import functools
import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from bench.blocks import Config, Tensor
from bench.draws import Module
from bench.safetensors_writer import Stored
from bench.schemes import BLOCK, Scheme
from bench.storage import Fp8, Mxfp4, Nvfp4, Storage
from bench.tensors import with_defaults

# From transformers' module names to DeepSeek's, in order, for what follows a layer's prefix.
DEEPSEEK_NAMES = {
    r"^(attn|ffn)_hc\.": r"hc_\1_",
    r"^hc_head\.hc_": "hc_head_",
    r"^embed_tokens": "embed",
    r"^lm_head": "head",
    r"^input_layernorm": "attn_norm",
    r"^post_attention_layernorm": "ffn_norm",
    r"^self_attn": "attn",
    r"^mlp": "ffn",
    r"compressor\.indexer\.(?:scorer\.)?(q_b_proj|weights_proj)": r"indexer.\1",
    r"compressor\.indexer": "indexer.compressor",
    r"compressor\.kv_norm": "compressor.norm",
    r"compressor\.gate_proj": "compressor.wgate",
    r"position_bias": "ape",
    r"sinks": "attn_sink",
    r"q_a_norm": "q_norm",
    r"\.(q_a|q_b|kv|o_a|o_b)_proj": r".w\1",
    r"e_score_correction_bias": "bias",
    r"gate_proj": "w1",
    r"down_proj": "w2",
    r"up_proj": "w3",
}
LAYER = re.compile(r"(?:model\.)?((?:layers|mtp)\.\d+\.|)(.*)")
EXPERT = re.compile(r"(.*\.experts)\.\d+\.(gate|up|down)_proj\.weight")
ROUTED = r".*\.experts\.\d+\..*"
DENSE_FP8 = r".*(self_attn\.\w+|indexer\.q_b|shared_experts\.\w+|\.[eh])_proj"
TORCH_DTYPES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}


@functools.cache
def name_within_layer(name: str) -> str:
    for pattern, replacement in DEEPSEEK_NAMES.items():
        name = re.sub(pattern, replacement, name)
    return name


def deepseek_name(name: str) -> str:
    return LAYER.sub(lambda match: match[1] + name_within_layer(match[2]), name, count=1)


def saved_name(name: str) -> str:
    """save_pretrained undoes only some of the renaming that loading does, and overdoes one."""
    if name.startswith("model.layers."):
        return "model." + deepseek_name(name).replace("attn.kv_norm", "attn.norm")
    return name.removeprefix("lm_")


def fused(entries: list[Stored], prefixes: tuple[str, ...] = ("",)) -> list[Stored]:
    """Stacks the experts of each layer under `prefixes`, each one's gate rows before its up rows."""
    stacks: dict[str, list[Stored]] = {}
    result = []
    for entry in entries:
        if entry.name.startswith(prefixes) and (match := EXPERT.fullmatch(entry.name)):
            stacks.setdefault(f"{match[1]}.{'down' if match[2] == 'down' else 'gate_up'}_proj", []).append(
                entry
            )
        else:
            result.append(entry)
    for name, parts in stacks.items():
        each, (rows, columns) = 2 if name.endswith("gate_up_proj") else 1, parts[0].shape
        chunks = itertools.chain.from_iterable(part.chunks for part in parts)
        result.append(Stored(name, parts[0].dtype, (len(parts) // each, each * rows, columns), chunks))
    return result


def respelled(config: Config) -> Config:
    """A published config under the keys that transformers 5 writes. One that has them already is kept."""
    if "rope_parameters" in config:
        return config
    full = with_defaults(config)
    rope = {"rope_type": "default"} | (full.get("rope_scaling") or {})
    rope["rope_type"] = rope.get("type", rope["rope_type"])
    if full["model_type"] == "qwen3_moe":
        gone = ["rope_theta", "num_experts"]
        new = {"num_local_experts": full["num_experts"]}
        new["rope_parameters"] = rope | {"rope_theta": full.get("rope_theta", 10000.0)}
    else:
        gone = ["compress_ratios", "num_hash_layers"]
        share = {"partial_rotary_factor": full["qk_rope_head_dim"] / full["head_dim"]}
        main = {"rope_type": "default", "rope_theta": full["rope_theta"]} | share
        rope |= {"rope_theta": full["compress_rope_theta"]} | share
        rope |= {"attention_factor": 1.0} if rope["rope_type"] == "yarn" else {}
        new = {key: full[key] for key in ("layer_types", "mlp_layer_types", "compress_rates")} | share
        new |= {"rope_parameters": {"main": main, "compress": rope}}
    return {key: config[key] for key in config if key not in (*gone, "rope_scaling", "torch_dtype")} | new


@dataclass(frozen=True)
class NvidiaExpert:
    """NVFP4, with one overall scale for an expert's gate and up matrices."""

    def entries(self, module: Module) -> list[Stored]:
        storage = Nvfp4("modelopt", activations=True)
        entries = storage.entries(module)
        gate = storage.entries(replace(module, name=module.name.replace("up_proj", "gate_proj")))
        return [
            own if own.shape else replace(own, chunks=of.chunks)
            for own, of in zip(entries, gate, strict=True)
        ]


@dataclass(frozen=True)
class Layout:
    rename: Callable[[str], str]  # for deepseek_v4
    scheme: Scheme | None = None  # without one, the layout is save_pretrained's
    expert_dtype: str | None = None
    has_draft: bool = False
    is_fused: bool = False

    @property
    def model_types(self) -> tuple[str, ...]:
        return ("deepseek_v4",) if self.scheme else ("deepseek_v4", "qwen3_moe")

    def dtype_of(self, tensor: Tensor, config: Config, dtype: str) -> str:
        is_widened = not self.scheme and config["model_type"] == "deepseek_v4"
        return "F32" if is_widened and tensor.name.endswith("norm.weight") else dtype

    def arranged(self, entries: list[Stored], config: Config) -> list[Stored]:
        if self.is_fused:
            return fused(entries)
        if config["model_type"] != "deepseek_v4":
            return entries
        return [Stored(self.rename(entry.name), entry.dtype, entry.shape, entry.chunks) for entry in entries]

    def files(self, config: Config, dtype: str) -> dict[str, Config]:
        config = {key: config[key] for key in config if key not in ("quantization_config", "expert_dtype")}
        if not self.scheme:
            return {"config.json": respelled(config) | {"dtype": TORCH_DTYPES[dtype]}}
        config |= {"expert_dtype": self.expert_dtype} if self.expert_dtype else {}
        announced = self.scheme.config
        if "moe_quant_algo" not in announced:
            return {"config.json": config | {"quantization_config": announced}}
        each = {"quant_algo": "NVFP4", "group_size": 16}
        layers = {
            "quantized_layers": {f"layers.{i}.ffn.experts": each for i in range(config["num_hidden_layers"])}
        }
        own = {key: announced[key] for key in ("quant_algo", "kv_cache_quant_algo", "group_size")}
        own |= layers | {"exclude_modules": announced["ignore"]}
        return {
            "config.json": config | {"quantization_config": announced | layers},
            "hf_quant_config.json": {"producer": announced["producer"], "quantization": own},
        }


DEEPSEEK_FP8: Config = {
    "quant_method": "fp8",
    "activation_scheme": "dynamic",
    "fmt": "e4m3",
    "scale_fmt": "ue8m0",
    "weight_block_size": list(BLOCK),
}
FP4_ARGUMENTS: Config = {"dynamic": False, "group_size": 16, "num_bits": 4, "type": "float"}
NVFP4_GROUPS: Config = {
    "config_groups": {
        "group_0": {"targets": ["Linear"], "weights": FP4_ARGUMENTS, "input_activations": FP4_ARGUMENTS}
    }
}
NVIDIA = (
    DEEPSEEK_FP8
    | NVFP4_GROUPS
    | {
        "producer": {"name": "modelopt", "version": "dsv4-nvfp4-experts"},
        "quant_algo": "MIXED_PRECISION",
        "moe_quant_algo": "NVFP4",
        "kv_cache_quant_algo": None,
        "group_size": 16,
        "ignore": ["*.attn.*", "*.ffn.shared_experts.*", "head", "mtp.*"],
    }
)
# This export's config is not known, so it gets the one that ModelOpt writes for any NVFP4 model.
MODELOPT = NVFP4_GROUPS | {"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": ["lm_head"]}

INSTRUCT: dict[str, Storage] = {
    ROUTED: Mxfp4("weight", "I8", "scale", "F8_E8M0"),
    DENSE_FP8: Fp8("scale", "F8_E8M0", block=BLOCK),
}
BASE: dict[str, Storage] = dict.fromkeys(INSTRUCT, Fp8("scale", "F32", block=BLOCK, powers_of_two=True))
TRUNK_EXPERTS: dict[str, Storage] = {f"model{ROUTED}": NvidiaExpert()}


def all_nvfp4(modules: str) -> Layout:
    scheme = Scheme(MODELOPT, {modules: Nvfp4("modelopt", activations=True)})
    return Layout(lambda name: name.replace(".scorer.", "."), scheme)


LAYOUTS = {
    "deepseek": Layout(deepseek_name, Scheme(DEEPSEEK_FP8, INSTRUCT), "fp4", has_draft=True),
    "deepseek-base": Layout(deepseek_name, Scheme(DEEPSEEK_FP8, BASE), "fp8", has_draft=True),
    "nvidia-nvfp4": Layout(deepseek_name, Scheme(NVIDIA, TRUNK_EXPERTS | INSTRUCT), "fp4", has_draft=True),
    "modules-nvfp4": all_nvfp4(r".*(?<!o_a)_proj"),
    "modules-nvfp4-router": all_nvfp4(r".*(?<!o_a)_proj|.*\.mlp\.gate"),
    "saved": Layout(saved_name),
    "saved-fused": Layout(saved_name, is_fused=True),
}
