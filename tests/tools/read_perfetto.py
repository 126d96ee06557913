"""Decodes a trace with Perfetto's own schema, checks it, and prints what it holds as JSON."""

import json
import sys
from collections import Counter, defaultdict
from pathlib import Path

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent


def main(path: Path) -> None:
    trace = Trace.FromString(path.read_bytes())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size, "some fields are not in the schema"
    tracks: set[int] = set()
    for packet in trace.packet:
        if packet.HasField("track_descriptor"):
            tracks.add(packet.track_descriptor.uuid)
        else:
            assert packet.track_event.track_uuid in tracks, "a track is used before it is described"

    open_slices: dict[int, list[tuple[str, int]]] = defaultdict(list)
    slices: Counter[str] = Counter()
    durations_ns: Counter[str] = Counter()
    flows: set[int] = set()
    arrows = 0
    events = [packet for packet in trace.packet if packet.HasField("track_event")]
    # The viewer sorts in the same way.
    for packet in sorted(events, key=lambda packet: packet.timestamp):
        event = packet.track_event
        stack = open_slices[event.track_uuid]
        if event.type == TrackEvent.TYPE_SLICE_BEGIN:
            stack.append((event.name, packet.timestamp))
        elif event.type == TrackEvent.TYPE_SLICE_END:
            names = ">".join(name for name, _ in stack)
            slices[names] += 1
            durations_ns[names] += packet.timestamp - stack.pop()[1]
        flows.update(event.flow_ids)
        assert flows.issuperset(event.terminating_flow_ids), "an arrow ends before it begins"
        arrows += len(event.terminating_flow_ids)
    assert not any(open_slices.values()), "a slice never ends"
    json.dump({"slices": slices, "durations_ns": durations_ns, "arrows": arrows}, sys.stdout)


main(Path(sys.argv[1]))
