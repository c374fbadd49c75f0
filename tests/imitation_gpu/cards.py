"""The state of the imitation: cards, their memory, and streams that run only when they are waited for."""

import bisect
import ctypes
import threading
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

# "launches", "products", "sorts", "copies" and "waits" so far, and the launches of each kernel by its name.
counts = Counter()
# One thread at a time queues or runs work.
lock = threading.RLock()

ALIGNMENT = 512
ALL_BITS = 0xFF  # as a float of any width, a NaN
# A real queue is finite too. This one holds each launch's arguments.
LONGEST_QUEUE = 5000


class Position(NamedTuple):
    """The point in a stream after its first `count` pieces of work. An event is one of these."""

    stream: "Stream"
    count: int

    @property
    def reached(self):
        return self.stream.done >= self.count

    def reach(self):
        """Run the stream up to here, and other streams as far as it waits for them."""
        with lock:
            while not self.reached:
                work, prerequisites = self.stream.queue.popleft()
                self.stream.done += 1
                for position in prerequisites:
                    position.reach()
                work()


class Stream:
    """A `blocking` stream and its card's default stream wait for each other, as in CUDA."""

    def __init__(self, card, blocking):
        self.card = card
        self.blocking = blocking
        self.queue = deque()
        self.done = 0
        card.streams.append(self)

    def end(self):
        return Position(self, self.done + len(self.queue))

    def enqueue(self, work=lambda: None):
        with lock:
            default = self.card.default_stream
            if self is default:
                others = [stream for stream in self.card.streams if stream.blocking]
            else:
                others = [default] if self.blocking else []
            self.queue.append((work, [other.end() for other in others]))
            if len(self.queue) > LONGEST_QUEUE:
                Position(self, self.done + LONGEST_QUEUE // 2).reach()
            return self.end()


@dataclass(eq=False)
class Card:
    name: str
    capability: tuple[int, int]
    multiprocessors: int
    kilohertz: int
    float32_per_float64: int
    memory: int = 8 * 2**30
    used: int = 0
    streams: list[Stream] = field(default_factory=list)

    def __post_init__(self):
        self.default_stream = Stream(self, blocking=False)

    def synchronize(self):
        with lock:
            for stream in list(self.streams):
                stream.end().reach()


CARDS = [
    Card("Imitation H100", (9, 0), multiprocessors=132, kilohertz=1_980_000, float32_per_float64=2),
    Card("Imitation L4", (8, 9), multiprocessors=58, kilohertz=2_040_000, float32_per_float64=64),
]


class _PerThread(threading.local):
    card_number = 0


this_thread = _PerThread()


def current_card():
    return CARDS[this_thread.card_number]


class Allocation(NamedTuple):
    buffer: np.ndarray
    size: int
    card: Card | None  # None for pinned host memory


_allocations = {}
_addresses = []  # the keys of those, ascending


def allocate(size, card):
    buffer = np.full(size + ALIGNMENT, ALL_BITS, np.uint8)
    address = -(-buffer.ctypes.data // ALIGNMENT) * ALIGNMENT
    with lock:
        _allocations[address] = Allocation(buffer, size, card)
        bisect.insort(_addresses, address)
        if card is not None:
            card.used += size
    return address


def release(address):
    """Like cudaFree, this waits for whatever may still use the memory."""
    with lock:
        _, size, owner = _allocations[address]
        for card in CARDS if owner is None else [owner]:
            card.synchronize()
        del _allocations[address]
        _addresses.remove(address)
        if owner is not None:
            owner.used -= size


def allocation_at(address):
    """The allocation that holds an address, or None for ordinary host memory."""
    with lock:
        after = bisect.bisect(_addresses, address)
        start = _addresses[after - 1] if after else None
        if start is None or address >= start + _allocations[start].size:
            return None
        return _allocations[start]


def view(address, dtype, shape, steps=None):
    """A NumPy array on this memory. `steps` are its strides in items, by default those of C order."""
    itemsize = np.dtype(dtype).itemsize
    steps = steps or [int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]
    first = np.frombuffer((ctypes.c_char * itemsize).from_address(address), dtype)
    return np.lib.stride_tricks.as_strided(first, shape, [step * itemsize for step in steps])
