"""Speech to text on this machine: Whisper on CTranslate2."""

import io
import threading
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from itertools import chain, groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gofer._core.model import Model, Prompt
from gofer._local.whisper_files import model_folder
from gofer._util.threads import in_thread
from gofer.errors import UsageError
from gofer.messages import Media, Reply

Samples = NDArray[np.float32]
# What Whisper was trained on: 30 seconds at 16 kHz, in frames of 25 ms that begin every 10 ms.
_RATE, _WINDOW, _FRAME, _HOP = 16_000, 480_000, 400, 160
_TIMESTAMP_STEP = _RATE // 50
_LONGEST_MINUTES = 30
_SILENCE = 0.002  # of full scale; Whisper makes up words for silence
# No playlists, which would have FFmpeg open the files and addresses that they name.
_FORMATS = "aac,aiff,amr,caf,flac,matroska,mov,mp3,ogg,wav"


class Whisper(Model):
    """A Whisper model of the hub or in a folder. It is loaded at the first recording."""

    def __init__(self, source: str) -> None:
        self.name = f"local:{source}"
        self._source = source
        self._engine: _Engine | None = None
        self._lock = threading.Lock()  # one recording at a time, since each takes every core

    async def complete(self, prompt: Prompt) -> Reply:
        raise UsageError(f"{self.name} only transcribes speech. Name a chat model here.")

    async def transcribe(self, audio: Media) -> str:
        if not isinstance(audio, Media) or not audio.data:
            raise UsageError('transcribe takes a recording, such as Media.from_file("note.ogg").')
        return await in_thread(self._transcribe, audio.data)

    def _transcribe(self, data: bytes) -> str:
        with self._lock:
            samples = _decode(data)
            self._engine = self._engine or _Engine(model_folder(self._source))
            return " ".join(filter(None, map(self._engine.words, _windows(samples))))


class _Engine:
    def __init__(self, folder: Path) -> None:
        self._runtime = import_module("ctranslate2")
        try:
            self._model = self._runtime.models.Whisper(str(folder), compute_type="auto")
            tokenizer = import_module("tokenizers").Tokenizer
            self._tokenizer = tokenizer.from_file(str(folder / "tokenizer.json")).compile()
            # The timestamps are the tokens after this one.
            self._time_zero: int = self._tokenizer.token_to_id("<|notimestamps|>") + 1
        except Exception as error:  # neither library has a base class for its errors
            raise UsageError(f"Cannot load {folder}: {error}. Delete it, and try again.") from None

    def words(self, samples: Samples) -> str:
        if np.abs(samples).max() < _SILENCE:
            return ""
        features = self._runtime.StorageView.from_array(_log_mel(samples, self._model.n_mels))
        encoded, prompt = self._model.encode(features), ["<|startoftranscript|>"]
        if self._model.is_multilingual:
            [[(language, _), *_]] = self._model.detect_language(encoded)
            prompt += [language, "<|transcribe|>"]
        # Asked for no timestamps, it is quicker to skip words or to stop after one sentence.
        [result] = self._model.generate(encoded, [prompt])
        ids = result.sequences_ids[0]
        heard = str(self._tokenizer.decode([id for id in ids if id < self._time_zero])).strip()
        # Two timestamps at the end say that speech goes on which it has not written down.
        if len(ids) > 2 and min(ids[-2:]) > self._time_zero:
            if len(rest := samples[(ids[-2] - self._time_zero) * _TIMESTAMP_STEP :]) > _RATE // 2:
                return f"{heard} {self.words(rest)}".strip()
        return heard


def _decode(data: bytes) -> Samples:
    av = import_module("av")
    pieces, length = [np.zeros(0, np.float32)], 0
    options = {"format_whitelist": _FORMATS}
    try:
        with av.open(io.BytesIO(data), container_options=options, metadata_errors="ignore") as file:
            for frame in _resampled(file.decode(audio=0)):
                pieces.append(frame.to_ndarray()[0])
                length += frame.samples
                if length > _LONGEST_MINUTES * 60 * _RATE:
                    raise UsageError(f"It is longer than the limit of {_LONGEST_MINUTES} minutes.")
    except (av.FFmpegError, IndexError):
        problem = "It is damaged, or holds no sound that can be read. Try Ogg, MP3, M4A or WAV."
        raise UsageError(problem) from None
    # One wild sample in a file of floats would turn its whole window into nonsense.
    return np.nan_to_num(np.concatenate(pieces)).clip(-1, 1)


def _resampled(frames: Iterator[Any]) -> Iterator[Any]:
    """Recordings that were joined may differ in format, and a resampler takes only one."""
    for _, alike in groupby(frames, attrgetter("format.name", "layout.name", "sample_rate")):
        resampler = import_module("av").AudioResampler("flt", "mono", _RATE)
        for frame in chain(alike, [None]):  # None flushes the resampler
            yield from resampler.resample(frame)


def _windows(samples: Samples) -> Iterator[Samples]:
    """Each ends in the quietest fifth of a second of its last eight, so as not to cut a word."""
    step, searched = _RATE // 5, 8 * _RATE
    while len(samples) > _WINDOW:
        loudness = np.abs(samples[_WINDOW - searched : _WINDOW]).reshape(-1, step).sum(axis=1)
        end = _WINDOW - searched + int(loudness.argmin()) * step + step // 2
        yield samples[:end]
        samples = samples[end:]
    if len(samples):
        yield samples


def _log_mel(samples: Samples, bands: int) -> Samples:
    """The model's input: the power in each band and frame, in a range of 80 decibels."""
    padded = np.pad(np.pad(samples, (0, _WINDOW - len(samples))), _FRAME // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, _FRAME)[:_WINDOW:_HOP]
    power = np.abs(np.fft.rfft(frames * np.hanning(_FRAME + 1)[:-1])) ** 2
    levels = np.log10(np.maximum(_mel_filters(bands) @ power.T, 1e-10))
    levels = (np.maximum(levels, levels.max() - 8) + 4) / 4
    return np.ascontiguousarray(levels[None], np.float32)


@cache
def _mel_filters(bands: int) -> NDArray[np.float64]:
    """Triangles of equal area on Slaney's scale, which is linear up to 1,000 Hz (15 mel)."""
    growth = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(_RATE / 2 / 1000) / growth, bands + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp(growth * (mels - 15)))
    hertz = np.fft.rfftfreq(_FRAME, 1 / _RATE)
    corners = (edges[band : band + 3] for band in range(bands))
    return np.array([np.interp(hertz, x, [0, 2 / (x[2] - x[0]), 0]) for x in corners])
