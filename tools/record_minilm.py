"""Writes the generated files of examples/sentence_encoder.

    python tools/record_minilm.py examples/sentence_encoder

`reference.npz` has texts, with the ids and embeddings that the published model gives them, computed
as its model card says. `decompositions.txt` is from the Unicode Character Database, as Python has
it. This needs PyTorch, NumPy and transformers.
"""

import argparse
import sys
import unicodedata
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
HANGUL_SYLLABLES = range(0xAC00, 0xD7A4)
TEXTS = [
    "This is an example sentence",
    "Each sentence is converted",
    "",
    "Don't pay $3.50 for an unaffordable, hyper-caffeinated frappé!",
    "Zoë's naïve cafe\u0301 in İstanbul, ΟΔΟΣ and Straße",
    "東京タワーがすき, 한국어 문장, हिन्दी, বোন, مَرْحَبًا",
    "tab\tand\u00a0space, soft\u00adhyphen, a smile \U0001f642 and x\U0001f642y",
    "z" * 101 + " " + "z" * 100,
    "Tokenisation of interminable paragraphs stops somewhere. " * 40,
]


def decompositions():
    for code in range(sys.maxunicode + 1):
        parts = unicodedata.normalize("NFD", character := chr(code))
        if parts != character and code not in HANGUL_SYLLABLES:
            kept = "".join(part for part in parts if unicodedata.category(part) != "Mn")
            yield from [f"{character}{kept}\n"] if kept.strip() else []


@torch.no_grad()
def reference():
    tokens = AutoTokenizer.from_pretrained(MODEL)(
        TEXTS, padding=True, truncation=True, max_length=256, return_tensors="pt"
    )
    states = AutoModel.from_pretrained(MODEL)(**tokens).last_hidden_state
    mask = tokens["attention_mask"][..., None]
    embedding = torch.nn.functional.normalize((states * mask).sum(1) / mask.sum(1), dim=1)
    return {"text": TEXTS, "ids": tokens["input_ids"].int().numpy(), "embedding": embedding.numpy()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="the example's folder")
    folder = parser.parse_args().folder
    (folder / "decompositions.txt").write_text("".join(decompositions()), "utf-8")
    np.savez_compressed(folder / "reference.npz", **reference())


if __name__ == "__main__":
    main()
