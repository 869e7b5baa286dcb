"""Adjustments that make a control comparable with its treatment run."""

from collections.abc import Mapping
from itertools import groupby, permutations
from typing import Any

import torch
from torch import nn

from modeling_kehrl.model.inputs import HEAD, TAIL


def filter_by_answer_length(model: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """A forward pre-hook that gives a fixed rule the answer's length, which the policies have among their features.

    It removes each candidate whose neighbor differs in token count from every run of masks in its row, unless
    that would leave the row without a candidate.
    """
    if (knowledge := kwargs.get("knowledge")) is None:
        return args, kwargs
    mentions = knowledge["candidate_mentions"]
    neighbor_parts = torch.where(knowledge["candidate_incoming"].bool(), HEAD, TAIL)
    lengths = (knowledge["candidate_parts"] == neighbor_parts[..., None]).sum(-1)
    keep = mentions >= 0
    for row, mask_flags in enumerate(knowledge["is_mask"].tolist()):
        run_lengths = [len(list(run)) for is_mask, run in groupby(mask_flags) if is_mask]
        if (matches := keep[row] & torch.isin(lengths[row], lengths.new_tensor(run_lengths))).any():
            keep[row] = matches
    return args, kwargs | {"knowledge": {**knowledge, "candidate_mentions": mentions.where(keep, -1)}}


def replace_stated_tails(
    record: Mapping[str, Any], new_tails: Mapping[tuple[str, str], str], labels: Mapping[str, str]
) -> dict[str, Any]:
    """Rewrites a linked text so that it states the shuffled graph's triple where it stated the true one.

    Only a row that states a triple of its graph becomes a question, so a control with the true texts would have few.

    Args:
        record: `text` and its `entities`.
        new_tails: The shuffled tail's id, by the ids of a true triple's head and tail.
        labels: The name of each id.
    """
    links = sorted(record["entities"], key=lambda link: (link["start"], link["end"]))
    replacements, heads = dict[str, str](), set[str]()
    for head, tail in permutations(dict.fromkeys(link["id"] for link in links), 2):
        if (head, tail) in new_tails and head not in replacements and tail not in heads:
            replacements.setdefault(tail, new_tails[head, tail])
            heads.add(head)
    text, entities, shift, replaced_end = record["text"], [], 0, 0
    for link in links:
        if link["start"] < replaced_end:  # its characters were replaced
            continue
        start, end = link["start"] + shift, link["end"] + shift
        if (new_id := replacements.get(link["id"])) is not None:
            entities = [entity for entity in entities if entity["end"] <= start]
            text = text[:start] + labels[new_id] + text[end:]
            shift += len(labels[new_id]) - (end - start)
            end, replaced_end = start + len(labels[new_id]), link["end"]
        entities.append({"id": new_id or link["id"], "start": start, "end": end})
    return {"text": text, "entities": entities}
