"""Renders a chat through the model's template, and finds the assistant's turns in it."""

import re
from typing import Any

from . import JobError

Span = tuple[int, int]
Messages = list[dict[str, Any]]

_ROLES = ("user", "assistant", "system", "developer", "tool", "function", "ipython")


def messages_of(value: Any, name: str) -> Messages:
    def is_message(item: Any) -> bool:
        if not isinstance(item, dict) or not isinstance(item.get("role"), str):
            return False
        return isinstance(item.get("content"), str) or bool(item.get("tool_calls"))

    if not isinstance(value, list) or not value or not all(map(is_message, value)):
        raise JobError(f'{name} must be a list such as [{{"role": "user", "content": "Hi"}}, ...]')
    # Parquet gives every message the keys of all.
    messages = [{key: it for key, it in item.items() if it is not None} for item in value]
    for message in messages:
        message["role"] = message["role"].strip().lower()
        message.setdefault("content", "")
        # A template renders any role, but only the assistant's turns are learnt.
        if message["role"] not in _ROLES:
            raise JobError(f"has the role {message['role']!r}; use one of {', '.join(_ROLES)}")
    return messages


def render(tokenizer: Any, messages: Messages, tools: Any, first: int) -> tuple[str, list[Span]]:
    """Returns the text, and the characters of the assistant's turns from message `first` on."""
    if not tokenizer.chat_template:
        raise JobError(
            "is a chat, but the model has no chat template; use an instruction-tuned model, or "
            "records with prompt and completion"
        )

    def text_of(count: int, *, prompt: bool = False) -> str:
        try:
            return str(
                tokenizer.apply_chat_template(
                    messages[:count], tools=tools, tokenize=False, add_generation_prompt=prompt
                )
            )
        except Exception as error:
            raise JobError(f"the model's chat template refuses it: {error}") from None

    text = text_of(len(messages))
    turns = [at for at, it in enumerate(messages) if it["role"] == "assistant" and at >= first]
    if 0 not in turns:
        bounds = [(text_of(at, prompt=True), text_of(at + 1)) for at in turns]
        if all(text.startswith(after) and after.startswith(before) for before, after in bounds):
            return text, [(len(before), len(after)) for before, after in bounds]
    return text, _find_turns(tokenizer, text, messages, turns)


def _find_turns(tokenizer: Any, text: str, messages: Messages, turns: list[int]) -> list[Span]:
    """For a template that renders a turn otherwise once another follows it.

    A turn is what changes with its content, and the special token that ends it.
    """
    special = "|".join(re.escape(str(it)) for it in tokenizer.added_tokens_decoder.values())
    spans = []
    for at in turns:
        marked = [*messages[:at], messages[at] | {"content": "\ue000"}, *messages[at + 1 :]]
        before, mark, _ = tokenizer.apply_chat_template(marked, tokenize=False).partition("\ue000")
        content = messages[at].get("content", "").strip()
        start = text.find(content, len(before)) if mark and text.startswith(before) else -1
        if start < 0 or not content:
            raise JobError(
                f"the model's chat template changes message {at + 1} beyond recognition; render "
                "the chat yourself, as a prompt and a completion"
            )
        end = re.compile(rf"\s*(?:{special})").match(text, start + len(content))
        spans.append((start, end.end() if end else start + len(content)))
    return spans
