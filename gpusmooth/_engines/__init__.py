"""Engines: ways to compute the smoother matrix of `_local.pipeline` and its products, all with one result.

`matrix.SmootherMatrix` runs the pipeline itself, and supports everything. The others replace parts of it.
"""

from .columns import NumbaColumns
from .compressed import CompressedOwn, CompressedShared
from .cuda import CudaLoops, CudaProducts
from .neighborhoods import OwnNeighborhoods, SparseNeighborhoods
from .numba import NumbaLoops, NumbaOwnTiles, NumbaSharedTiles
from .protocol import Engine
from .running_sums import RunningSums
from .sparse import SparseProducts
from .tiles import OwnTiles, SharedTiles
from .wide import WideOwnTiles, WideSharedTiles

# Of two with the same estimate, the first is chosen.
ENGINES: tuple[Engine, ...] = (
    SharedTiles,
    NumbaSharedTiles,
    CompressedShared,
    NumbaColumns,
    SparseProducts,
    WideSharedTiles,
    SparseNeighborhoods,
    CudaProducts,
    OwnTiles,
    NumbaOwnTiles,
    WideOwnTiles,
    OwnNeighborhoods,
    RunningSums,
    CompressedOwn,
    NumbaLoops,
    CudaLoops,
)
