"""Turns records into rows of tokens, in the manner of each task."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from . import JobError, chats
from .records import Reading, Record, normal

IGNORED = -100
CAUSAL, CLASSIFICATION, SEQ2SEQ = "causal_lm", "text_classification", "seq2seq"

Row = dict[str, Any]

_BLANK_LABELS = ("", "na", "n/a", "#n/a", "nan", "null")


@dataclass(frozen=True)
class Columns:
    """The job's data.text and data.label, which may be empty, and its data.csv."""

    text: str
    label: str
    csv: dict[str, Any]

    def texts(self) -> list[str]:
        return [normal(self.text)] if self.text else ["text", "prompt"]

    def labels(self) -> list[str]:
        return [normal(self.label)] if self.label else ["label", "completion"]

    def reading(self, task: str, *, keeps_all: bool = False) -> Reading:
        names = [*self.texts(), *self.labels()]
        return Reading(names, self.csv, names[0], task != CAUSAL, keeps_all)


@dataclass
class Encoded:
    rows: list[Row] = field(default_factory=list)
    # Tokens of running text, which have yet to be cut into rows.
    stream: list[int] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    # Where each of the counted things first happened.
    places: dict[str, str] = field(default_factory=dict)

    def note(self, what: str, place: str) -> None:
        self.counts[what] += 1
        self.places.setdefault(what, place)


def find(record: Record, names: list[str], setting: str) -> Any:
    for name in names:
        if name in record.fields:
            return record.fields[name]
    present = ", ".join(record.fields) or "nothing"
    raise JobError(f"has no {' or '.join(names)}, but {present}; name the column in {setting}")


def class_of(record: Record, columns: Columns) -> str:
    label = find(record, columns.labels(), "data.label")
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    if not isinstance(label, str | int):
        raise JobError(f"its label is {label!r}; a class is a text or a whole number")
    name = re.sub(r'^"(.*)"$', r"\1", str(label).strip())
    if name.casefold() in _BLANK_LABELS:
        raise JobError(f"its label {label!r} is blank; give it a class, or remove the record")
    return re.sub(r"^(-?[0-9]+)\.0+$", r"\1", name)


def _text(value: Any, name: str) -> str:
    if not isinstance(value, str):
        raise JobError(f"its {name} is not a text, but {type(value).__name__}")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise JobError(f"its {name} has half of an escaped character, such as \\ud83d") from None
    return value


@dataclass(frozen=True)
class Encoder:
    tokenizer: Any
    task: str
    max_length: int
    columns: Columns
    classes: dict[str, int]
    # Without labels, every record gives a row.
    labelled: bool = True

    def encode(self, records: list[Record]) -> Encoded:
        result = Encoded()
        for record in records:
            try:
                self._add(record, result)
            except JobError as error:
                raise JobError(f"{record.place}: {error}") from None
        return result

    def _add(self, record: Record, result: Encoded) -> None:
        if record.continues:
            result.stream += self._ids(record.fields[self.columns.texts()[0]], special=False)
            return
        row, cut = self._causal_row(record) if self.task == CAUSAL else self._pair_row(record)
        if cut:
            result.note("cut", record.place)
        # A causal model predicts nothing for its first token.
        labels = row.get("labels", [0, 0])[self.task == CAUSAL :]
        if all(label == IGNORED for label in labels):
            result.note("unlabelled", record.place)
        elif self.labelled and not row["input_ids"]:
            result.note("empty", record.place)
        else:
            result.rows.append(
                row | {"input_ids": row["input_ids"] or [self.tokenizer.pad_token_id]}
            )

    def _ids(self, text: str, *, special: bool = True, **options: Any) -> list[int]:
        return list(self.tokenizer(text, add_special_tokens=special, **options)["input_ids"])

    def _pair_row(self, record: Record) -> tuple[Row, bool]:
        texts = {"input_ids": _text(find(record, self.columns.texts(), "data.text"), "text")}
        row: Row = {}
        if self.labelled and self.task == SEQ2SEQ:
            texts["labels"] = _text(find(record, self.columns.labels(), "data.label"), "target")
        elif self.labelled:
            name = class_of(record, self.columns)
            if name not in self.classes:
                raise JobError(f"its class {name!r} is not among those of the training rows")
            row["y"] = self.classes[name]
        # Special tokens would hide that a text is empty.
        if self.labelled and not all(it.strip() for it in texts.values()):
            return {"input_ids": []}, False
        cut = False
        for name, text in texts.items():
            given = {"text_target" if name == "labels" else "text": text}
            row[name] = self.tokenizer(**given)["input_ids"]
            if len(row[name]) > self.max_length:
                # The tokenizer keeps the special tokens at the end.
                short = self.tokenizer(**given, truncation=True, max_length=self.max_length)
                row[name], cut = short["input_ids"], True
        return row, cut

    def _causal_row(self, record: Record) -> tuple[Row, bool]:
        text, spans, is_chat = self._causal_text(record)
        tokens = self.tokenizer(text, add_special_tokens=not is_chat, return_offsets_mapping=True)
        ids = list(tokens["input_ids"])
        labels = [
            token if any(a < max(last, first + 1) and first < b for a, b in spans) else IGNORED
            for token, (first, last) in zip(ids, tokens["offset_mapping"], strict=True)
        ]
        end = self.tokenizer.eos_token_id
        if not is_chat and end is not None and any(a < b for a, b in spans):
            if ids[-1:] != [end]:
                ids.append(end)
                labels.append(end)
            labels[-1] = end
        most = self.max_length
        return {"input_ids": ids[:most], "labels": labels[:most]}, len(ids) > most

    def _causal_text(self, record: Record) -> tuple[str, list[chats.Span], bool]:
        """Returns the text, the characters to learn, and whether a template has made it."""
        fields, columns = record.fields, self.columns
        tools = fields.get("tools")
        chat = normal(columns.text) or "messages"
        is_pair = bool(columns.label) or "completion" in fields
        is_named_chat = isinstance(fields.get(chat), list) and not is_pair
        if is_named_chat or (not columns.text and chat in fields):
            messages = chats.messages_of(fields[chat], chat)
            text, spans = chats.render(self.tokenizer, messages, tools, 0)
            return _text(text, "chat"), spans, True
        if not columns.text and not any(name in fields for name in columns.texts()):
            raise JobError(
                f"has no messages, text, or prompt and completion, but {', '.join(fields)}; "
                "name the columns in data.text and data.label"
            )
        if not is_pair and (columns.text or "prompt" not in fields):
            text = _text(find(record, columns.texts(), "data.text"), "text")
            return text, [(0, len(text))], False
        prompt = find(record, columns.texts()[::-1], "data.text")
        completion = find(record, columns.labels()[::-1], "data.label")
        if isinstance(prompt, list):
            asked = chats.messages_of(prompt, "prompt")
            messages = asked + chats.messages_of(completion, "completion")
            text, spans = chats.render(self.tokenizer, messages, tools, len(asked))
            return _text(text, "chat"), spans, True
        text = _text(prompt, "prompt") + _text(completion, "completion")
        return text, [(len(prompt), len(text))], False
