"""Libraries that are built on ONNX Runtime give the same results when only their import of it is changed."""

import json
import re
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from runtime_tests.zoo import cache, wheels
from tests.support import ROOT

OCR = """
from PIL import Image, ImageDraw, ImageFont
from rapidocr_onnxruntime import RapidOCR

page = Image.new("RGB", (520, 150), "white")
for line, text in enumerate(["Invoice 2048", "Total due today"]):
    ImageDraw.Draw(page).text((20, 20 + 60 * line), text, "black", ImageFont.load_default(40))
found, _ = RapidOCR()(np.array(page))
words, numbers = [text for _, text, _ in found], [[*np.ravel(box) / 1000, score] for box, _, score in found]
"""
VOICE = """
import silero_vad, torch

time = np.arange(24000) / 16000
pitch = np.cumsum(120 + 30 * np.sin(5 * time)) / 16000
vowel = sum(np.sin(2 * np.pi * n * pitch) / (1 + abs(n - 6 - 3 * np.sin(9 * time))) for n in range(1, 25))
sound = torch.from_numpy(np.float32(0.1 * vowel * (time > 0.5)))
model = silero_vad.load_silero_vad(onnx=True)
words = silero_vad.get_speech_timestamps(sound, model, threshold=model.audio_forward(sound, 16000).max().item() / 2)
numbers = [model.audio_forward(sound, rate).ravel().tolist()[:40] for rate in (16000, 8000)]
"""


def with_our_import(source):
    source = re.sub(r"(?m)^( *)import onnxruntime\b", r"\1from iree_fusion_ext import onnxruntime", source)
    return re.sub(r"(?m)^from onnxruntime import", "from iree_fusion_ext.onnxruntime import", source)


@pytest.mark.parametrize("requirement, script", [(wheels.OCR, OCR), (wheels.SILERO, VOICE)], ids=["RapidOCR", "Silero"])
def test_only_the_import_changes(requirement, script, tmp_path):
    pytest.importorskip("pyclipper", reason="the extra `zoo` is not installed")
    with zipfile.ZipFile(wheels.wheel_of(requirement, cache.ROOT / "wheels")) as wheel:
        wheel.extractall(tmp_path)

    def results():
        start = f"import json, sys, numpy as np; sys.path.insert(0, {str(tmp_path)!r})"
        end = "print(json.dumps([words, np.array(numbers).tolist(), 'onnxruntime' in sys.modules]))"
        return json.loads(subprocess.check_output([sys.executable, "-c", f"{start}\n{script}\n{end}"], cwd=ROOT))

    words, numbers, _ = results()
    for path in tmp_path.rglob("*.py"):
        path.write_text(with_our_import(path.read_text(encoding="utf-8")), encoding="utf-8")
    our_words, our_numbers, used_the_real_one = results()
    assert words and our_words == words and not used_the_real_one
    np.testing.assert_allclose(our_numbers, numbers, atol=1e-4)
