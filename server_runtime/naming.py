"""No device is sent a label that it cannot name.

Names travel with each reply that needs them. Nothing is remembered at either end, so they are
right across a reload, an undone relearning, and replicas.
"""

from struct import iter_unpack, pack_into

from fewbytes.packet import ANSWER, HEADER_BYTES, with_names
from server_runtime.batch import Batch, Labels
from server_runtime.catalog import Route


def fitted_replies(batch: Batch) -> list[bytes]:
    """The batch's replies, where each class that was learned after flashing is named or left out.

    A device that takes no names gets "unknown", with the likeliest of the classes that it has.
    """
    told, unnamed = batch.replies.copy(), dict[Route, list[tuple[int, int]]]()
    for index, (sender, reply) in enumerate(zip(batch.senders, batch.replies, strict=True)):
        if reply[0] or sender.labels is Labels.ANY:
            continue
        route = batch.routes[batch.packets[index][:3]]
        answers = enumerate(iter_unpack(">HB", reply[2:]))
        if not (later := {n: label for n, (label, _) in answers if label >= route.flashed_classes}):
            continue
        if sender.labels is Labels.NAMED:
            told[index] = with_names(reply, {n: route.model.classes[n] for n in later.values()})
        if told[index] is reply:
            unnamed.setdefault(route, []).extend((index, sample) for sample in later)
    for route, places in unnamed.items():
        size = route.payload_bytes
        starts = ((index, HEADER_BYTES + sample * size) for index, sample in places)
        payloads = b"".join([batch.packets[index][at : at + size] for index, at in starts])
        logits = route.model.logits([(route.profile, payloads)])[:, : route.flashed_classes]
        changed = {index: bytearray(told[index]) for index in dict(places)}
        for (index, sample), label in zip(places, logits.argmax(axis=1).tolist(), strict=True):
            pack_into(">HB", changed[index], 2 + sample * ANSWER.itemsize, label, 0)
        for index, copy in changed.items():
            told[index] = bytes(copy)
    return told
