"""Writes made-up data for the three jobs of this folder, and copies those beside it."""

import argparse
import csv
import json
import random
import shutil
from pathlib import Path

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
    for job in Path(__file__).parent.glob("*.yaml"):
        shutil.copyfile(job, folder / job.name)
    print(f"Next: muster train {folder / 'chats.yaml'}, or tickets.yaml or dates.yaml")


if __name__ == "__main__":
    main()
