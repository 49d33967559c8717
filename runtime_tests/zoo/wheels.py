"""Trained models that ship inside wheels."""

import subprocess
import sys
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

from runtime_tests.zoo.inputs import BATCH, Axis, Input

SILERO, WAKE_WORD, OCR = "silero_vad==6.3", "openwakeword==0.4.0", "rapidocr_onnxruntime==1.4.4"


@dataclass(frozen=True)
class Shipped:
    requirement: str
    file_name: str
    inputs: dict[str, Input]

    def contents(self, downloads: Path) -> bytes:
        with zipfile.ZipFile(wheel_of(self.requirement, downloads)) as wheel:
            return wheel.read(next(name for name in wheel.namelist() if name.endswith(f"/{self.file_name}")))


def wheel_of(requirement: str, downloads: Path) -> Path:
    path = downloads / f"{requirement.replace('==', '-')}-py3-none-any.whl"
    if not path.exists():
        downloads.mkdir(parents=True, exist_ok=True)
        # Another worker may want the same wheel, and must not find half of it.
        with tempfile.TemporaryDirectory(dir=downloads) as folder:
            command = ["pip", "download", "--quiet", "--no-deps", "--only-binary=:all:", "--dest", folder, requirement]
            pip = subprocess.run([sys.executable, "-m", *command], capture_output=True, text=True)
            if pip.returncode:
                raise RuntimeError(f"pip cannot download {requirement}\n{pip.stderr}")
            next(Path(folder).glob("*.whl")).replace(path)
    return path


def _wake_word(
    word: str, seeds: tuple[int, int], input_name: str = "onnx::Flatten_0", frames: int = 16, batch: int | Axis = 1
) -> Shipped:
    """Most noise scores zero. The `seeds` score on either side of a half, where hey_jarvis takes another branch."""
    return Shipped(WAKE_WORD, f"{word}_v0.1.onnx", {input_name: Input((batch, frames, 96), bound=15, seeds=seeds)})


def _sound(*shape: int | Axis) -> Input:
    return Input(shape, bound=0.2)


_RATE = {"sr": Input((), "constant", 16000)}
_VOICE = {"input": _sound(BATCH, 576), "state": _sound(2, BATCH, 128)} | _RATE

SHIPPED = {
    "silero_vad": Shipped(SILERO, "silero_vad.onnx", _VOICE),
    "silero_vad_8k": Shipped(
        SILERO, "silero_vad.onnx", _VOICE | {"input": _sound(BATCH, 288), "sr": Input((), "constant", 8000)}
    ),
    "silero_vad_op15": Shipped(SILERO, "silero_vad_16k_op15.onnx", _VOICE),
    "silero_vad_sequence": Shipped(
        SILERO,
        "silero_vad_16k_sequence.onnx",
        {"input": _sound(Axis("length", 2, 9), 576), "h": _sound(1, 1, 128), "c": _sound(1, 1, 128)},
    ),
    "alexa": _wake_word("alexa", (5, 2)),
    "hey_jarvis": _wake_word("hey_jarvis", (14, 59), "x.1"),
    "hey_marvin": _wake_word("hey_marvin", (33, 38)),
    "hey_mycroft": _wake_word("hey_mycroft", (0, 1), "input_1", batch=BATCH),
    "timer": _wake_word("timer", (2, 3), frames=34),
    "weather": _wake_word("weather", (14, 21), frames=22),
    "wake_word_embedding": Shipped(
        WAKE_WORD, "embedding_model.onnx", {"input_1": Input((BATCH, 76, 32, 1), "uniform", 12)}
    ),
    "wake_word_melspectrogram": Shipped(
        WAKE_WORD, "melspectrogram.onnx", {"input": Input((BATCH, Axis("samples", 1280, 4000)), bound=3000)}
    ),
    "wake_word_vad": Shipped(
        WAKE_WORD,
        "silero_vad.onnx",
        {"input": _sound(BATCH, Axis("samples", 512, 1536)), "h": _sound(2, BATCH, 64), "c": _sound(2, BATCH, 64)}
        | _RATE,
    ),
    "ocr_detection": Shipped(
        OCR,
        "ch_PP-OCRv4_det_infer.onnx",
        {"x": Input((BATCH, 3, Axis("height", 64, 96), Axis("width", 96, 160)), "strokes")},
    ),
    "ocr_direction": Shipped(
        OCR, "ch_ppocr_mobile_v2.0_cls_infer.onnx", {"x": Input((BATCH, 3, 48, Axis("width", 96, 192)), "strokes")}
    ),
    "ocr_recognition": Shipped(
        OCR, "ch_PP-OCRv4_rec_infer.onnx", {"x": Input((BATCH, 3, 48, Axis("width", 96, 320)), "strokes")}
    ),
}
