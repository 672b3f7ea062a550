"""Starts the real servers that scripts/install-servers.sh installs, on loopback."""

import socket
import subprocess
import tempfile
import time
import warnings
from contextlib import contextmanager, suppress
from pathlib import Path

import gguf
import httpx
import torch

TOOLS = Path(__file__).parents[2] / ".tools"


def installed(name):
    return (TOOLS / name / "installed").exists()


class _OneOutput(torch.nn.Module):
    def __init__(self, model, inputs, output):
        super().__init__()
        self.model, self.inputs, self.output = model, inputs, output

    def forward(self, *tensors):
        return self.model(**dict(zip(self.inputs, tensors, strict=True)))[self.output]


def write_onnx(model, path, output="last_hidden_state"):
    """Export a transformers text or image model for batches of any size."""
    if model.main_input_name == "input_ids":
        ids = torch.tensor([[2, 7, 3], [2, 3, 0]])
        example, free = {"input_ids": ids, "attention_mask": (ids > 0).long()}, [0, 1]
    else:
        side = model.config.image_size
        example, free = {"pixel_values": torch.zeros(2, 3, side, side)}, [0]
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _OneOutput(model, list(example), output).eval(),
            tuple(example.values()),
            path,
            input_names=list(example),
            output_names=[output],
            dynamic_axes=dict.fromkeys([*example, output], free),
            dynamo=False,
        )
    return path


def write_gguf(bert, tokenizer, path):
    """Write a transformers BertModel and its vocabulary as llama.cpp reads them."""
    config = bert.config
    writer = gguf.GGUFWriter(path, "bert")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_layer_norm_eps(config.layer_norm_eps)
    writer.add_causal_attention(False)
    _write_vocabulary(writer, tokenizer, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config.num_hidden_layers)
    for key, weight in bert.state_dict().items():
        if not key.startswith("pooler."):
            writer.add_tensor(names.get_name(key, (".weight", ".bias")), weight.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _write_vocabulary(writer, tokenizer, config):
    tokens = tokenizer.convert_ids_to_tokens(list(range(config.vocab_size)))
    special = set(tokenizer.all_special_tokens)
    if tokenizer.backend_tokenizer.model.__class__.__name__ == "Unigram":
        writer.add_tokenizer_model("t5")
        writer.add_add_space_prefix(True)
        writer.add_token_list(tokens)
        writer.add_token_scores([-1.0] * len(tokens))
    else:
        writer.add_tokenizer_model("bert")
        # WordPiece marks a word's later pieces; llama.cpp marks its first.
        writer.add_token_list(
            [t if t in special else t[2:] if t.startswith("##") else f"\u2581{t}" for t in tokens]
        )
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    )
    writer.add_token_type_count(config.type_vocab_size)
    writer.add_bos_token_id(tokenizer.cls_token_id)
    writer.add_sep_token_id(tokenizer.sep_token_id)
    writer.add_unk_token_id(tokenizer.unk_token_id)
    writer.add_pad_token_id(tokenizer.pad_token_id)
    writer.add_mask_token_id(tokenizer.mask_token_id)


def llamacpp(model, pooling, *more):
    """Serve a GGUF file inside a `with` block, which is given the URL."""
    port = free_port()
    command = [TOOLS / "llamacpp/bin/llama-server", "--model", model, "--embeddings"]
    command += ["--pooling", pooling, "--host", "127.0.0.1", "--port", port, "--offline"]
    command += ["--threads", 1, "--poll", 0, "--cache-ram", 0, "--flash-attn", "off", *more]
    return _serving(command, port, "/health")


def kserve(*files):
    """Serve ONNX files inside a `with` block, which is given the URL."""
    port = free_port()
    app = Path(__file__).with_name("kserve_app.py")
    return _serving([TOOLS / "kserve/bin/python", "-P", app, port, *files], port, "/v2")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def _serving(command, port, health):
    url = f"http://127.0.0.1:{port}"
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen([str(part) for part in command], stdout=log, stderr=log) as process,
    ):
        try:
            if not _comes_up(process, url + health):
                log.seek(0)
                raise RuntimeError(f"{command[0]} did not start:\n{log.read()[-2000:]}")
            yield url
        finally:
            process.kill()


def _comes_up(process, url):
    with httpx.Client(trust_env=False) as client:
        for _ in range(1200):
            if process.poll() is not None:
                break
            with suppress(httpx.TransportError):
                if client.get(url).is_success:
                    return True
            time.sleep(0.1)
    return False
