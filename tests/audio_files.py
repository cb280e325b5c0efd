"""Small audio files, made on the spot."""

import io
import json

import numpy as np
import soundfile


def voice(length, channels=1, seed=0, rate=16000):
    """Harmonics of a wandering pitch, in syllables, over faint noise."""
    random, time = np.random.default_rng(seed), np.arange(length) / rate
    pitch = random.uniform(100, 220) * (1 + 0.1 * np.sin(2 * np.pi * 0.7 * time))
    phase = 2 * np.pi * np.cumsum(pitch) / rate
    tone = sum(np.sin(number * phase) / number for number in range(1, 20))
    speech = 0.1 * tone * np.sin(2 * np.pi * 1.8 * time) ** 2
    gains = random.uniform(0.8, 1, channels)
    return np.float32(speech[:, np.newaxis] * gains + random.normal(0, 0.002, (length, channels)))


def audio_bytes(samples, kind="FLAC", subtype=None, rate=16000, **options):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=kind, **options)
    return file.getvalue()


def write_speech(folder, count=8):
    """FLAC files of one second in `folder/speaker`, and a manifest of them."""
    (folder / "speaker").mkdir(parents=True)
    with open(folder / "manifest.json", "w") as manifest:
        for number in range(count):
            path = folder / "speaker" / f"{number}.flac"
            path.write_bytes(audio_bytes(voice(16000, seed=number)))
            entry = {"audio_filepath": str(path), "duration": 1.0, "text": f"line {number}"}
            print(json.dumps(entry), file=manifest)
