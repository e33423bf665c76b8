"""Record what a release stores, for test_released.py to open in every later one.

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/released/record.py EMPTY_FOLDER format-N.tar.xz

It uses only the commands and the Python names that the release documents. All data is made up.
"""

import json
import os
import socket
import subprocess
import sys
import tarfile
import wave
from pathlib import Path

import numpy as np
from PIL import Image

from server_runtime.process import server_process
from train import load_fleet

SMALL = "--effort quick --hidden 16 --widths"
FLEETS = {
    "plain": f"--data data/table.csv --d 2 4 5 --bits 8 3 8 --raw {SMALL} 16",
    "spectrum": f"--data data/sounds --window 96 --spectrum --d 3 {SMALL} 16",
    "cnn": f"--data data/pictures --d 4 --raw --classifier rp-cnn --n 3 {SMALL} 4 4",
    "devices": f"--device wrist data/wrist d3 --device hip-1 data/hip d4b4 --window 32 {SMALL} 16",
}
INPUTS = {  # by fleet, or by device
    "plain": "table.csv",
    "spectrum": "sound.wav",
    "cnn": "picture.png",
    "wrist": "wrist.csv",
    "hip-1": "hip.csv",
}
CLASSES = ("idle", "worn", "café")
rng = np.random.default_rng(0)


def run(command, check=True):
    words = [sys.executable, "-m", *command.split()]
    return subprocess.run(words, check=check, stdout=subprocess.PIPE, text=True).stdout


def place(name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    return Path(name)


def write_table(name, rows):
    lines = ["id,speed,heat,load,flow,state"]
    for row in range(rows):
        values = rng.normal(np.roll([3, 0, 0, 0], row % 3), 0.7) * [100, 1, 0.01, 5]
        lines.append(",".join([str(row), *(f"{v:.4f}" for v in values), CLASSES[row % 3]]))
    place(name).write_text("\n".join(lines) + "\n", encoding="utf-8")


def tone(label, count):
    return np.sin((0.3 + 0.5 * label) * np.arange(count) + rng.uniform(0, 6))


def write_sound(name, label):
    with wave.open(str(place(name)), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes((4000 * tone(label, 480) + rng.normal(0, 300, 480)).astype("<i2"))


def write_picture(name, label):
    pixels = rng.integers(0, 80, (8, 8, 3), np.uint8)
    pixels[2:6, 2:6, label] += 150
    Image.fromarray(pixels).save(place(name))


def write_motion(name, label, axes):
    readings = rng.normal(label, 0.2, (128, len(axes))) + tone(label, 128)[:, None]
    rows = [",".join([str(20 * t), *(f"{v:.2f}" for v in r)]) for t, r in enumerate(readings)]
    place(name).write_text("\n".join([",".join(["timestamp", *axes]), *rows]) + "\n")


def write_data():
    write_table("data/table.csv", 120)
    for label, name in enumerate(CLASSES):
        for take in range(4):
            write_sound(f"data/sounds/{name}/{take}.wav", label)
            write_motion(f"data/wrist/{name}/{take}.csv", label, "xyz")
            write_motion(f"data/hip/{name}/{take}.csv", label, "xy")
        for take in range(12):
            write_picture(f"data/pictures/{name}/{take}.png", label)
    write_table("inputs/table.csv", 9)
    write_sound("inputs/sound.wav", 1)
    write_picture("inputs/picture.png", 2)
    write_motion("inputs/wrist.csv", 2, "xyz")
    write_motion("inputs/hip.csv", 0, "xy")


def answers_of(name, url):
    fleet, answers = load_fleet(name), {}
    for profile in fleet.profiles:
        x, file = fleet.test_of(profile).x, INPUTS.get(name) or INPUTS[profile.name]
        model = f"{name}/device/{profile.name}"
        run(f"export.device --fleet {name} --profile {profile.name}")
        printed = run(f"edge_runtime --model {model} --server {url} --jsonl inputs/{file}")
        records = [json.loads(line) for line in printed.splitlines()]
        answers[profile.name] = {
            "tag": profile.encoder.tag,
            "test_payloads": profile.encoder.payloads(x).tobytes().hex(),
            "test_labels": fleet.predict(x, profile.name).tolist(),
            "input": f"inputs/{file}",
            "input_labels": [record["label"] for record in records],
            "input_confidences": [record["confidence"] for record in records],
        }
    return answers


def main():
    folder, archive = (Path(argument).resolve() for argument in sys.argv[1:])
    os.chdir(folder)
    write_data()
    answers = {}
    for name, options in FLEETS.items():
        run(f"train --fleet {name} {options}")
        if name == "plain":
            run("train.profiles --fleet plain --retire d5")
        run(f"export.server --fleet {name}")
        with server_process(f"{name}/server") as server:
            answers[name] = answers_of(name, server.url)
    with socket.socket() as closed:  # bound and not listening, so the packets stay in the spool
        closed.bind(("127.0.0.1", 0))
        options = f"--server tcp://127.0.0.1:{closed.getsockname()[1]} --patience 1 --spool spool"
        run(f"edge_runtime --model plain/device/d2 {options} inputs/table.csv", check=False)
    Path("answers.json").write_text(json.dumps(answers))
    with tarfile.open(archive, "w:xz") as tar:
        for path in sorted(Path().iterdir()):
            tar.add(
                path, filter=lambda member: member.replace(uname="", gname="", mtime=0, deep=False)
            )


if __name__ == "__main__":
    main()
