"""The CUDA runtime and driver, under the names and signatures of CuPy's bindings."""

import ctypes
import itertools
import math
from typing import NamedTuple

from cupy_backends.cuda.api import runtime as cuda

from . import cards, compiler
from .cards import CARDS, Stream, allocation_at, counts, current_card

VERSION = 13_000
OUT_OF_MEMORY, INVALID_DEVICE, NOT_READY = 2, 101, 600
MOST_THREADS, MOST_SHARED_BYTES = 1024, 48 * 1024
CAPABILITY_MAJOR, CAPABILITY_MINOR = 75, 76  # attributes for which CuPy has no names

# Streams, events, modules and kernels by their handles. Lower numbers mean the default stream.
FIRST_HANDLE = 16
_objects = {}
_handles = itertools.count(FIRST_HANDLE)


def _handle_for(thing):
    handle = next(_handles)
    _objects[handle] = thing
    return handle


def _stream(handle):
    return current_card().default_stream if handle < FIRST_HANDLE else _objects[handle]


def current_stream():
    import cupy

    return _stream(cupy.cuda.get_current_stream().ptr)


def allocate_nan(size):
    """CuPy's pool, but spoiling memory that it hands out again."""
    import cupy

    memory = cupy.get_default_memory_pool().malloc(size)
    address = memory.ptr
    if size:
        current_stream().enqueue(lambda: ctypes.memset(address, cards.ALL_BITS, size))
    return memory


class Runtime:
    def runtimeGetVersion():
        return VERSION

    def driverGetVersion():
        return VERSION

    def getDeviceCount():
        return len(CARDS)

    def getDevice():
        return cards.this_thread.card_number

    def setDevice(number):
        if not 0 <= number < len(CARDS):
            raise cuda.CUDARuntimeError(INVALID_DEVICE)
        cards.this_thread.card_number = number

    def deviceGetAttribute(attribute, number):
        card = CARDS[number]
        return {
            CAPABILITY_MAJOR: card.capability[0],
            CAPABILITY_MINOR: card.capability[1],
            cuda.cudaDevAttrMultiProcessorCount: card.multiprocessors,
            cuda.cudaDevAttrClockRate: card.kilohertz,
            cuda.cudaDevAttrSingleToDoublePrecisionPerfRatio: card.float32_per_float64,
            cuda.cudaDevAttrWarpSize: 32,
            cuda.cudaDevAttrMaxThreadsPerBlock: MOST_THREADS,
            cuda.cudaDevAttrMaxThreadsPerMultiProcessor: 2 * MOST_THREADS,
            cuda.cudaDevAttrMaxSharedMemoryPerBlock: MOST_SHARED_BYTES,
        }.get(attribute, 0)

    def getDeviceProperties(number):
        card = CARDS[number]
        major, minor = card.capability
        return {"name": card.name.encode(), "major": major, "minor": minor, "warpSize": 32}

    def deviceCanAccessPeer(number, other):
        return 0

    def deviceSynchronize():
        counts["waits"] += 1
        current_card().synchronize()

    def _ensure_context():
        pass

    # Memory

    def memGetInfo():
        card = current_card()
        return card.memory - card.used, card.memory

    def malloc(size):
        if size > Runtime.memGetInfo()[0]:
            raise cuda.CUDARuntimeError(OUT_OF_MEMORY)
        return cards.allocate(size, current_card())

    def hostAlloc(size, flags):
        return cards.allocate(size, None)

    def free(address):
        cards.release(address)

    def freeHost(address):
        cards.release(address)

    def pointerGetMemoryType(address):
        if (allocation := allocation_at(address)) is None:
            return cuda.memoryTypeUnregistered
        return cuda.memoryTypeHost if allocation.card is None else cuda.memoryTypeDevice

    def pointerGetAttributes(address):
        kind = Runtime.pointerGetMemoryType(address)
        number = CARDS.index(allocation_at(address).card) if kind == cuda.memoryTypeDevice else 0
        return cuda.PointerAttributes(number, address, address, kind)

    def memcpyAsync(target, source, size, kind, stream):
        """Only copies from and to pinned or device memory are still pending when the call returns."""
        counts["copies"] += 1
        if allocation_at(source) is None:
            source = ctypes.string_at(source, size)
        copied = _stream(stream).enqueue(lambda: ctypes.memmove(target, source, size))
        if allocation_at(target) is None:
            copied.reach()

    def memcpy(target, source, size, kind):
        Runtime.memcpyAsync(target, source, size, kind, 0)
        Runtime.streamSynchronize(0)

    def memcpyPeerAsync(target, target_card, source, source_card, size, stream):
        Runtime.memcpyAsync(target, source, size, cuda.memcpyDeviceToDevice, stream)

    def memcpyPeer(target, target_card, source, source_card, size):
        for number in (source_card, target_card):
            CARDS[number].default_stream.enqueue().reach()
        Runtime.memcpy(target, source, size, cuda.memcpyDeviceToDevice)

    def memsetAsync(address, value, size, stream):
        _stream(stream).enqueue(lambda: ctypes.memset(address, value, size))

    def memset(address, value, size):
        Runtime.memsetAsync(address, value, size, 0)

    # Streams and events

    def streamCreateWithPriority(flags, priority=0):
        return _handle_for(Stream(current_card(), blocking=not flags & cuda.streamNonBlocking))

    def streamCreateWithFlags(flags):
        return Runtime.streamCreateWithPriority(flags)

    def streamCreate():
        return Runtime.streamCreateWithPriority(0)

    def streamDestroy(handle):
        """Work that is still queued stays so, for whatever waits for the whole card."""
        stream = _objects.pop(handle)
        if not stream.queue:
            stream.card.streams.remove(stream)

    def streamGetFlags(stream):
        return 0 if stream < FIRST_HANDLE or _stream(stream).blocking else cuda.streamNonBlocking

    def streamGetPriority(stream):
        return 0

    def streamIsCapturing(stream):
        return 0

    def streamQuery(stream):
        return NOT_READY if _stream(stream).queue else 0

    def streamSynchronize(stream):
        counts["waits"] += 1
        _stream(stream).enqueue().reach()

    def streamWaitEvent(stream, event):
        _stream(stream).enqueue(_objects[event].reach)

    def _launchHostFuncUnmanaged(stream, function):
        _stream(stream).enqueue(function)

    def eventCreateWithFlags(flags):
        return _handle_for(cards.Position(_stream(0), 0))

    def eventRecord(event, stream):
        _objects[event] = _stream(stream).enqueue()

    def eventQuery(event):
        return 0 if _objects[event].reached else NOT_READY

    def eventSynchronize(event):
        counts["waits"] += 1
        _objects[event].reach()

    def eventDestroy(event):
        del _objects[event]


class _Loaded(NamedTuple):
    kernel: compiler.Kernel
    card: cards.Card


class Driver:
    def moduleLoadData(source):
        return _handle_for(source)

    def moduleUnload(module):
        pass

    def moduleGetFunction(module, name):
        return _handle_for(_Loaded(compiler.Kernel(_objects[module].decode(), name), current_card()))

    def launchKernel(function, gx, gy, gz, bx, by, bz, shared_bytes, stream, arguments, extra):
        (kernel, card), grid, block = _objects[function], (gx, gy, gz), (bx, by, bz)
        if not card == _stream(stream).card == current_card():
            raise RuntimeError(f"{kernel.name}, its stream and the current card do not belong together")
        grid_fits = 0 < gx < 2**31 and 0 < gy < 2**16 and 0 < gz < 2**16
        if not (grid_fits and 0 < math.prod(block) <= MOST_THREADS and shared_bytes <= MOST_SHARED_BYTES):
            raise RuntimeError(f"{kernel.name} cannot be launched with {grid=}, {block=}, {shared_bytes=}")
        counts.update(["launches", kernel.name])
        _stream(stream).enqueue(kernel.bind(grid, block, arguments))
