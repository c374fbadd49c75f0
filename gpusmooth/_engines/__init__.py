"""Engines: ways to compute the smoother matrix of `_local.pipeline` and its products, all with one result.

`matrix.SmootherMatrix` runs the pipeline itself, and supports everything. The others replace parts of it.
"""

from .compressed import CompressedOwn, CompressedShared
from .cuda import CudaLoops, CudaProducts
from .neighborhoods import SparseNeighborhoods
from .numba import NumbaLoops, NumbaOwnTiles, NumbaSharedTiles
from .protocol import Engine
from .running_sums import RunningSums
from .sparse import SparseProducts
from .tiles import OwnTiles, SharedTiles

# Of two with the same estimate, the first is chosen.
ENGINES: tuple[Engine, ...] = (
    SharedTiles,
    NumbaSharedTiles,
    CompressedShared,
    SparseProducts,
    SparseNeighborhoods,
    CudaProducts,
    OwnTiles,
    NumbaOwnTiles,
    RunningSums,
    CompressedOwn,
    NumbaLoops,
    CudaLoops,
)
