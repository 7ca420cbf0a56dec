"""Converts between the API's messages and plain Python values."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from google.protobuf import json_format
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp
from torch import Tensor

from muster.v1.job_service_pb2 import UpdateJobRequest
from muster.v1.parameter_service_pb2 import GetParametersResponse

from ._errors import Error
from ._job_source import to_json

_DTYPES = {
    "BOOL": "bool",
    "U8": "uint8",
    "I8": "int8",
    "U16": "uint16",
    "I16": "int16",
    "U32": "uint32",
    "I32": "int32",
    "U64": "uint64",
    "I64": "int64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F16": "float16",
    "BF16": "bfloat16",
    "F32": "float32",
    "F64": "float64",
    "C64": "complex64",
}


def to_dict(message: Message) -> dict[str, Any]:
    """As `--json` prints it. Protobuf's own conversion would make text of 64-bit integers."""
    fields = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.is_repeated:
            fields[field.name] = [_plain_value(field, item) for item in value]
        elif not field.has_presence or message.HasField(field.name):
            fields[field.name] = _plain_value(field, value)
    return fields


def _plain_value(field: Any, value: Any) -> Any:
    if isinstance(value, Timestamp):
        return value.ToJsonString()
    if isinstance(value, Message):
        return to_dict(value)
    # A newer coordinator may have values that this package has no name for.
    if field.enum_type is not None and value in field.enum_type.values_by_number:
        return field.enum_type.values_by_number[value].name
    return value


def update_request(name: str, settings: Mapping[str, Any], mix_sources: int) -> UpdateJobRequest:
    """Takes values by their dotted paths. None clears a field."""
    request = UpdateJobRequest(name=name)
    # A source that stays empty keeps its weight.
    values: dict[str, Any] = {"data": {"mix": [{} for _ in range(mix_sources)]}}
    for path, value in _leaves(settings):
        names = path.split(".")
        place = values
        if names[:2] == ["data", "mix"] and len(names) > 3:
            if not names[2].isdecimal() or int(names[2]) >= mix_sources:
                raise Error(f"data.mix: has no entry {names[2]}; it has {mix_sources}, from 0")
            place, names, path = values["data"]["mix"][int(names[2])], names[3:], "data.mix"
        request.update_mask.paths.append(path)
        if value is None:
            continue
        for parent in names[:-1]:
            place = place.setdefault(parent, {})
        place[names[-1]] = value
    if not request.update_mask.paths:
        raise Error("name the fields to change")
    try:
        json_format.ParseDict(json.loads(to_json(values)), request.spec)
    except json_format.ParseError as error:
        raise Error(str(error).partition("\n")[0], "INVALID_ARGUMENT") from None
    return request


def _leaves(settings: Mapping[str, Any], prefix: str = "") -> Iterable[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping) and value:
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def state_dict(chunks: Iterable[GetParametersResponse]) -> dict[str, Tensor]:
    """Each chunk goes straight into its tensor, so the weights are in memory only once."""
    tensors: dict[str, Tensor] = {}
    for chunk in chunks:
        for parameter in chunk.parameters:
            dtype = getattr(torch, _DTYPES[parameter.dtype])
            tensors[parameter.name] = torch.empty(list(parameter.shape), dtype=dtype, device="cpu")
        if data := chunk.data:
            target = tensors[chunk.parameter].view(-1).view(torch.uint8).numpy()
            target.data[chunk.offset : chunk.offset + len(data)] = data
    return tensors
