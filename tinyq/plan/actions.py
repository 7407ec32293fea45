"""Spells out a placed segment as calls and copies."""

from collections.abc import Iterator

from tinyq.graph import RowUse, Tensor
from tinyq.plan.placement import Placement
from tinyq.plan.plan import Action, Allocation, Compute, Move, Operand, Stage, byte_span, reads, writes
from tinyq.plan.segments import Segment
from tinyq.plan.storage import Buffer
from tinyq.plan.streaming import Stream, Workspace


def build_stage(segment: Segment, placement: Placement) -> Stage:
    nodes = segment.chain.nodes
    actions: list[Action] = [Move(nodes[0], *slide) for slide in placement.slides]
    if segment.stream and segment.workspace:
        actions += _rounds(segment, placement, segment.stream, segment.workspace)
    else:
        actions.append(_compute(segment, placement, 0, range(nodes[0].row_count), placement.addresses))
    allocations = [Allocation(buffer.tensor, address, buffer.size) for buffer, address in placement.addresses.items()]
    if segment.work_bytes:
        allocations.append(Allocation(None, placement.work_address, segment.work_bytes))
    return Stage(tuple(nodes), tuple(actions), tuple(allocations), segment.arena_bytes)


def _compute(segment: Segment, placement: Placement, member: int, rows: range, origins: dict[Buffer, int]) -> Compute:
    """`origins` says where byte 0 of each buffer lies, or would lie if the buffer were whole."""
    storage = segment.chain.timeline.storage
    node, kernel = segment.chain.nodes[member], segment.kernels[member]

    def operand(tensor: Tensor, use: RowUse | None) -> Operand:
        span = byte_span(tensor, use, rows)
        if not tensor.is_activation:
            return Operand(tensor, span, None)
        return Operand(tensor, span, origins[storage.buffer[tensor]] + storage.offset[tensor] + span.start)

    scratch = placement.work_address + segment.work_bytes - segment.scratch_bytes
    inputs, outputs = (tuple(operand(*pair) for pair in pairs) for pairs in (reads(node), writes(node)))
    own = range(scratch, scratch + kernel.scratch_bytes(len(rows)))
    is_set_up = segment.sets_up_once and rows.start > 0 and kernel.setup_cycles > 0
    return Compute(node, kernel, rows, inputs, outputs, own, is_set_up)


def _rounds(segment: Segment, placement: Placement, stream: Stream, workspace: Workspace) -> Iterator[Action]:
    homes = {buffer: placement.work_address + offset for buffer, offset in workspace.offsets.items()}
    parking = {buffer: placement.work_address + offset for buffer, offset in workspace.parking.items()}
    bases = {buffer: rows.base.tolist() for buffer, rows in stream.rolling.items()}
    halos = {buffer: [*rows.halo.tolist(), 0] for buffer, rows in stream.rolling.items()}
    done = stream.done.tolist()

    def halo_source(buffer: Buffer, turn: int) -> int:
        """Where the round before `turn` left the rows that `turn` starts with."""
        return homes[buffer] + bases[buffer][turn] - bases[buffer][turn - 1]

    for turn in range(1, len(done[0])):
        origins = placement.addresses | {buffer: home - bases[buffer][turn] for buffer, home in homes.items()}
        for member, node in enumerate(segment.chain.nodes):
            for buffer, rows in stream.rolling.items():
                if rows.members.start == member and halos[buffer][turn]:
                    source = parking.get(buffer, halo_source(buffer, turn))
                    if source != homes[buffer]:
                        yield Move(node, source, homes[buffer], halos[buffer][turn])
            if band := range(done[member][turn - 1], done[member][turn]):
                yield _compute(segment, placement, member, band, origins)
            for buffer, address in parking.items():
                if stream.rolling[buffer].members[-1] == member and halos[buffer][turn + 1]:
                    yield Move(node, halo_source(buffer, turn + 1), address, halos[buffer][turn + 1])
