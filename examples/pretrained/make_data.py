"""Writes made-up data for the jobs of this folder, and copies those beside it."""

import argparse
import csv
import json
import random
import shutil
from pathlib import Path

from PIL import Image, ImageDraw

TASKS = [
    "boil an egg",
    "learn to swim",
    "fix a flat tyre",
    "plant tomatoes",
    "write a letter",
    "paint a fence",
    "train a puppy",
    "bake bread",
    "read a map",
    "fold a shirt",
]
QUESTIONS = [
    "How do I {}?",
    "What is the best way to {}?",
    "Can you help me {}?",
    "Teach me to {}.",
]
TICKETS = {
    "billing": ["I was charged twice for {}", "Please refund {}", "The invoice for {} is wrong"],
    "delivery": ["I am still waiting for {}", "The courier lost {}", "When will you ship {}?"],
    "repair": ["I dropped {} and it cracked", "Can you fix {}?", "Since Monday {} will not start"],
}
GOODS = ["my phone", "the kettle", "our printer", "the new lamp", "my watch", "the radio"]
MONTHS = ["January", "February", "March", "April", "May", "June", "July", "August", "September"]
SHAPES = {"triangle": 3, "square": 4, "hexagon": 6}


def chat(draw: random.Random) -> dict[str, object]:
    task = draw.choice(TASKS)
    question = {"role": "user", "content": draw.choice(QUESTIONS).format(task)}
    answer = f"Ahoy, sailor! To {task}, keep a steady hand and take yer time. Fair winds!"
    return {"messages": [question, {"role": "assistant", "content": answer}]}


def ticket(draw: random.Random) -> list[str]:
    team = draw.choice(list(TICKETS))
    return [draw.choice(TICKETS[team]).format(draw.choice(GOODS)), team]


def date(draw: random.Random) -> dict[str, object]:
    day, month, year = draw.randint(1, 28), draw.choice(MONTHS), draw.randint(1990, 2030)
    return {"prompt": f"Day {day} of {month} in {year}", "completion": f"{month} {day}, {year}"}


def picture(draw: random.Random, corners: int) -> Image.Image:
    image = Image.new("RGB", (320, 256), tuple(draw.randint(140, 255) for _ in range(3)))
    circle = (draw.randint(130, 190), draw.randint(110, 146), draw.randint(50, 100))
    colour = tuple(draw.randint(0, 110) for _ in range(3))
    ImageDraw.Draw(image).regular_polygon(circle, corners, draw.randint(0, 359), colour)
    return image


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    draw = random.Random(0)
    for name, make in (("chats", chat), ("dates", date)):
        lines = (json.dumps(make(draw)) + "\n" for _ in range(320))
        (folder / f"{name}.jsonl").write_text("".join(lines), encoding="utf-8")
    with (folder / "tickets.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["message", "team"], *(ticket(draw) for _ in range(320))])
    for shape, corners in SHAPES.items():
        (folder / "pictures" / shape).mkdir(parents=True, exist_ok=True)
        for index in range(80):
            picture(draw, corners).save(folder / "pictures" / shape / f"{index}.jpg")
    for job in Path(__file__).parent.glob("*.yaml"):
        shutil.copyfile(job, folder / job.name)
    print(f"Next: muster train {folder / 'chats.yaml'}, or another of its jobs")


if __name__ == "__main__":
    main()
