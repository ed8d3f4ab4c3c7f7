import pickle
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import eggfuse

COPY = "Xenova/all-MiniLM-L6-v2"
TEXTS = ["A cat sat on the mat.", "", "编译器 🦀", "Invoice 7 is due, and has been for some time."]


def hidden_states(minilm, **options):
    tokenizer = Tokenizer.from_file(hf_hub_download(COPY, "tokenizer.json"))
    tokenizer.enable_padding()
    encodings = tokenizer.encode_batch(TEXTS)
    ids, mask = np.array([e.ids for e in encodings]), np.array([e.attention_mask for e in encodings])
    session = (eggfuse if options else onnxruntime).InferenceSession(minilm, **options)
    feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    return session.run(None, feed)[0], mask[..., None]


def test_safetensors_and_onnx_give_the_mean_of_onnx_runtimes_states(minilm, tmp_path):
    states, mask = hidden_states(minilm)
    mean = (states * mask).sum(1) / mask.sum(1)
    found = eggfuse.Embedder("hf:sentence-transformers/all-MiniLM-L6-v2").embed(TEXTS)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, mean / np.linalg.norm(mean, axis=1, keepdims=True), atol=1e-5)

    folder = tmp_path / "model"
    for name in ["config.json", "tokenizer.json", "tokenizer_config.json", "onnx/model.onnx"]:
        Path(folder, name).parent.mkdir(exist_ok=True)
        shutil.copy(hf_hub_download(COPY, name), folder / name)
    pickled = pickle.dumps(eggfuse.Embedder(folder))
    shutil.rmtree(folder)
    embedder = pickle.loads(pickled)
    np.testing.assert_allclose(embedder.embed(iter(TEXTS)), mean, atol=1e-4)
    assert embedder.embed([]).shape == (0, embedder.width)
    with pytest.raises(TypeError, match="list of strings"):
        embedder.embed("one text")


def test_skipped_padding_is_zero(minilm, layer):
    states, mask = hidden_states(minilm)
    np.testing.assert_allclose(hidden_states(minilm, skip_padding=True)[0], states * mask, atol=1e-4)
    with pytest.warns(UserWarning, match="no effect"):
        eggfuse.InferenceSession(layer.SerializeToString(), skip_padding=True)


def test_the_passage_that_answers_scores_highest():
    scores = eggfuse.Reranker("hf:cross-encoder/ms-marco-MiniLM-L6-v2").score("Where did the cat sit?", TEXTS)
    assert (scores.dtype, scores.shape, scores.argmax()) == (np.float32, (4,), 0)
