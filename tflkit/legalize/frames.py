"""TensorFlow 1's control flow, which steers tensors with Switch and Merge, seen as While and If records."""

from collections import ChainMap, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tflkit.errors import SourceError
from tflkit.readers.records import Function, Port, Record

Guard = frozenset[tuple[Port, int]]
"""The predicates that a node runs under, each with the value that it must have."""


class _Variable(NamedTuple):
    enter: Record
    merge: Record
    next: Port


def structured(function: Function) -> Function:
    """The same function, in which each Exit and each branch's Merge reads a new While or If record."""
    return replace(function, records=_Structure(function.records).records)


def origin(records: Mapping[str, Record], port: Port) -> Port:
    """The tensor that `port` is a copy of."""
    seen = set()
    while port not in seen and (record := records.get(port.node)) and record.op == "Identity":
        seen.add(port)
        port = record.inputs[0]
    return port


def _kind(record: Record) -> str:
    return record.op.removeprefix("Ref")


def _identity(name: str, port: Port) -> Record:
    return Record(name, "RefIdentity", [port], (), {})


def _needs(record: Record) -> list[str]:
    return [*(port.node for port in record.inputs), *record.after]


def _two_ways_only(records: Mapping[str, Record]) -> dict[str, Record]:
    """Freezing turns a Case into _SwitchN and Merge nodes with many ways. These become chains of ones with two."""
    result = dict(records)
    ways: dict[Port, Port] = {}
    for switch in (record for record in records.values() if record.op == "_SwitchN"):
        rest, index = switch.inputs[0], origin(records, switch.inputs[1])
        last = switch.attrs["num_outs"] - 1
        if last >= len(records):
            raise SourceError(f"The node {switch.name!r} has more branches than its graph has nodes. Export it again.")
        for way in range(last):
            number, test, step = f"{index}:way:{way}", f"{index}:is:{way}", f"{switch.name}:way:{way}:switch"
            result[number] = Record(number, "Const", [], (), {"value": np.array(way, np.int32)})
            result[test] = Record(test, "Equal", [index, Port(number)], (), {})
            result[step] = Record(step, "Switch", [rest, Port(test)], switch.after, {})
            ways[Port(switch.name, way)], rest = Port(step, 1), Port(step, 0)
        ways[Port(switch.name, last)] = rest
    for name, record in list(result.items()) if ways else ():
        inputs = [ways.get(port, port) for port in record.inputs]
        while record.op == "Merge" and len(inputs) > 2:
            inner = f"{name}:way:{len(inputs)}"
            result[inner] = Record(inner, "Merge", inputs[-2:], (), {})
            inputs[-2:] = [Port(inner)]
        result[name] = Record(name, record.op, inputs, record.after, record.attrs)
    return result


class _Structure:
    """A region is a function over the same records, in which the nodes at its border read parameters instead."""

    def __init__(self, records: Mapping[str, Record]) -> None:
        self.records = _two_ways_only(records)
        self._guards: dict[str, Guard] = {}
        self._bits: dict[str, int] = {}  # one for each Merge that ends a branch
        self._upstream: dict[str, int] = defaultdict(int)  # the bits of those that a node waits for
        self._of_kind: dict[str, list[Record]] = defaultdict(list)
        for record in self.records.values():
            self._of_kind[_kind(record)].append(record)
        self._loop_merges: set[str] = set()
        self._loop_switches: set[str] = set()
        try:
            self._add_loops()
            self._add_branches()
        except (LookupError, ValueError) as error:
            raise SourceError(f"The graph's loops or branches are incomplete ({error}). Export it again.") from error

    def _add_loops(self) -> None:
        enters: dict[str, list[Record]] = defaultdict(list)
        for enter in self._of_kind["Enter"]:
            enters[enter.attrs["frame_name"]].append(enter)
        variables: dict[str, list[_Variable]] = defaultdict(list)
        for merge in self._of_kind["Merge"]:
            sources = {_kind(self.records[port.node]): port for port in merge.inputs if port.node in self.records}
            if "Enter" in sources and "NextIteration" in sources:
                enter = self.records[sources["Enter"].node]
                variables[enter.attrs["frame_name"]].append(_Variable(enter, merge, sources["NextIteration"]))
                self._loop_merges.add(merge.name)
        readers: dict[str, list[Record]] = defaultdict(list)
        for switch in self._of_kind["Switch"]:
            if (predicate := self.records.get(switch.inputs[1].node)) and predicate.op == "LoopCond":
                readers[origin(self.records, switch.inputs[0]).node].append(switch)
                self._loop_switches.add(switch.name)
        for exit in self._of_kind["Exit"]:
            readers[origin(self.records, exit.inputs[0]).node].append(exit)
        for frame, members in variables.items():
            self._add_loop(f"{frame}:loop", members, enters[frame], readers)

    def _add_loop(
        self, name: str, variables: Sequence[_Variable], enters: Sequence[Record], readers: Mapping[str, list[Record]]
    ) -> None:
        changing = [variable.enter.name for variable in variables]
        entering = list(dict.fromkeys([*changing, *(enter.name for enter in enters)]))
        parameters = [f"{name}:{index}" for index in range(len(entering))]
        border = {enter: _identity(enter, Port(passed)) for enter, passed in zip(entering, parameters, strict=True)}
        predicates = []
        for index, variable in enumerate(variables):
            passed = Port(parameters[index])
            border[variable.merge.name] = _identity(variable.merge.name, passed)
            for switch in readers[variable.merge.name]:
                border[switch.name] = Record(switch.name, "IdentityN", [passed, passed], (), {})
                predicates.append(switch.inputs[1])
                self.records.update(
                    (exit.name, _identity(exit.name, Port(name, index))) for exit in readers[switch.name]
                )
        inside = ChainMap(border, self.records)
        regions = {
            "cond": Function(name, inside, parameters, [predicates[0]]),
            "body": Function(name, inside, parameters, [variable.next for variable in variables]),
        }
        self.records[name] = Record(name, "While", [Port(enter) for enter in entering], (), regions)

    def _add_branches(self) -> None:
        """Merges become one If when they share work, so that it is done once.

        One that also waits for the others, as that of a gradient does, is left as it is, and fails if it is needed.
        """
        groups: dict[str, list[Record]] = {}
        owners: dict[tuple[Port, str], str] = {}
        predicates: dict[str, Port] = {}
        merges = [merge for merge in self._of_kind["Merge"] if merge.name not in self._loop_merges]
        self._bits = {merge.name: 1 << index for index, merge in enumerate(merges)}
        for merge in merges:
            self._guard(merge.name)
        for merge in sorted(merges, key=lambda merge: self._upstream[merge.name].bit_count()):
            if (predicate := self._deciding(merge)) is None:
                continue
            work = [(predicate, name) for name in self._region(merge.inputs, predicate) if self._does_work(name)]
            sharing = {groups[owners[item]][0].name: groups[owners[item]] for item in work if item in owners}
            group = [*(member for earlier in sharing.values() for member in earlier), merge]
            own_bits = sum(self._bits[member.name] for member in group)
            if not any(self._upstream[member.name] & own_bits for member in group):
                predicates[merge.name] = predicate
                groups.update((member.name, group) for member in group)
                owners.update((item, merge.name) for item in work)
        additions: dict[str, Record] = {}
        for name, group in groups.items():
            if group[0].name == name:
                additions.update((record.name, record) for record in self._branch(group, predicates[name]))
        self.records.update(additions)

    def _branch(self, merges: Sequence[Record], predicate: Port) -> list[Record]:
        name = f"{merges[0].name}:branch"
        ends = [port for merge in merges for port in merge.inputs]
        region = self._region(ends, predicate)
        used = [*ends, *(port for member in region for port in self.records[member].inputs)]
        arguments = list(dict.fromkeys(port for port in used if port.node not in region))
        awaited = [node for member in region for node in self.records[member].after if node not in region]
        parameters = [f"{name}:{index}" for index in range(len(arguments))]
        passed: dict[str, dict[int, Port]] = {node: {} for node in awaited}
        for port, parameter in zip(arguments, parameters, strict=True):
            passed.setdefault(port.node, {})[port.result] = Port(parameter)
        border = {node: _stand_in(node, ports) for node, ports in passed.items()}
        inside = ChainMap(border, self.records)
        regions: dict[str, Any] = {}
        for role, value in (("else_branch", 0), ("then_branch", 1)):
            results = [port for port in ends if (predicate, value) in self._port_guard(port)]
            regions[role] = Function(name, inside, parameters, results)
        after = [*awaited, *(node for merge in merges for node in merge.after)]
        results_by_name = (_identity(merge.name, Port(name, index)) for index, merge in enumerate(merges))
        # The user may have pinned a copy of the predicate, so the If reads the same one as a Switch does.
        switch = next(self.records[node] for node in region if self._predicate(self.records[node]) == predicate)
        return [Record(name, "If", [switch.inputs[1], *arguments], after, regions), *results_by_name]

    def _region(self, ends: Iterable[Port], predicate: Port) -> dict[str, None]:
        """The nodes that `ends` need and that `predicate` steers, in a fixed order."""
        sides = {(predicate, 0), (predicate, 1)}
        region: dict[str, None] = {}
        pending = [port.node for port in ends]
        while pending:
            name = pending.pop()
            if name not in region and (record := self.records.get(name)):
                if not sides.isdisjoint(self._guards[name]) or self._predicate(record) == predicate:
                    region[name] = None
                    pending.extend(_needs(record))
        return region

    def _does_work(self, name: str) -> bool:
        return _kind(self.records[name]) not in ("Switch", "Identity", "Const")

    def _guard(self, name: str) -> None:
        """Work out the guards of a node and of all that it needs."""
        pending, entered = [name], set()
        while pending:
            name = pending[-1]
            record = self.records.get(name)
            if name in self._guards or record is None or name in self._loop_merges:
                self._guards.setdefault(pending.pop(), frozenset())
            elif waiting := [need for need in _needs(record) if need not in self._guards]:
                if name in entered:
                    raise ValueError(f"a cycle through {name!r} is no loop")
                entered.add(name)
                pending.extend(waiting)
            else:
                guards = [*map(self._port_guard, record.inputs), *(self._guards[need] for need in record.after)]
                for need in _needs(record):
                    self._upstream[name] |= self._upstream[need] | self._bits.get(need, 0)
                ended = self._deciding(record) if _kind(record) == "Merge" else None
                self._guards[name] = frozenset(term for guard in guards for term in guard if term[0] != ended)

    def _port_guard(self, port: Port) -> Guard:
        predicate = self._predicate(self.records[port.node]) if port.node in self.records else None
        return self._guards[port.node] | ({(predicate, port.result)} if predicate else set())

    def _predicate(self, record: Record) -> Port | None:
        if _kind(record) != "Switch" or record.name in self._loop_switches:
            return None
        return origin(self.records, record.inputs[1])

    def _deciding(self, merge: Record) -> Port | None:
        """The predicate that is true for one input of a Merge and false for the other."""
        if len(merge.inputs) != 2:
            return None
        first, second = map(self._port_guard, merge.inputs)
        return min((predicate for predicate, value in first - second if (predicate, 1 - value) in second), default=None)


def _stand_in(name: str, ports: Mapping[int, Port]) -> Record:
    """A node that has `ports` as its results. Those in between are never read."""
    results = [ports.get(result) or ports[max(ports)] for result in range(max(ports, default=-1) + 1)]
    return Record(name, "IdentityN", results, (), {})
