"""Every number that decides how fast a call is, and none that decides its result.

A name ends in its unit. Times (`_NS`, `_SECONDS`) are for one CPU core or, after `GPU_`, for an H100.
A pair is one entry of the (targets × rows) matrix, and a cell is one value of y.
`python benchmarks/tuning.py` measures these numbers. The estimates need only rank the engines.
"""

from ._config import MIB

# Estimates for array code on the CPU

CELL_NS = 2.0  # reading or writing a cell, or giving it a robust weight
BLEND_CELL_NS = 8.0  # the extra, for the interpolated surface
GATHERS_PER_CELL = 4.0  # how many times as long that takes when each feature has its own rows
SEARCH_ROW_NS = 10.0  # for a target's neighbours in several predictors, for each row
SEARCH_TARGET_NS = 8000.0  # the most that this takes, since tiles discard far rows
SEARCHED_CELLS = 4e6  # shared tiles search again for each block of features, which holds about this many
SHARED_SETUP_NS = 2e5  # for each matrix product that a pass needs
TILE_TARGET_NS = 1000.0  # NumPy's overheads for a tile in one predictor, shared by its targets
SHARED_WEIGHT_NS = 4.0  # making one pair of one of those matrices
SHARED_PREDICTOR_NS = 1.5  # and more for each predictor after the first
PRODUCT_PAIR_NS = 0.035  # multiplying it by one float64 column
SOLVE_PRODUCT_NS = 2.0  # for each product beyond the first, in solving for one cell
TILE_MARGIN_ROWS = 32.0  # by which a tile is wider than a window
OWN_TERM_NS = 60.0  # in a feature's own tiles, for each target and polynomial term
OWN_PAIR_NS = 2.0  # and for each pair
OWN_PREDICTOR_NS = 1.0  # and for each pair and predictor
RUNNING_TARGET_NS = 500.0
RUNNING_GROUP_NS = 4e6  # NumPy's overheads, for each window's length of targets
COMPRESSED_SETUP_NS = 2e6  # planning a compressed matrix
COMPRESSED_WEIGHT_NS = 5.0  # making one of its pairs
COMPRESSED_PAIR_NS = 0.03  # multiplying that by one column
COMPRESSED_CELL_NS = 6.5  # the gathers and running sums of that product
SQUARES_PAIR_NS = 8.0  # for what standard errors and statistics need of each pair
DENSIFY_CELL_NS = 0.25
DENSIFY_STORED_NS = 20.0  # moving a stored value into a dense block of features
SPARSE_STORED_NS = 8.0  # gathering it for a sparse product
SPARSE_PAIR_NS = 0.33  # multiplying it for one target
SPARSE_CELL_NS = 10.0  # summing a cell of that product's result
NEIGHBORHOODS_SETUP_NS = 3e6  # for a sparse L, so that small jobs do not wait for SciPy's import
TREE_TARGET_NS = 1000.0  # building a k-d tree and descending it
TREE_NEIGHBOR_NS = 50.0  # finding one neighbour in a k-d tree of two predictors
PRODUCT_SEARCH_PAIR_NS = 0.5  # selecting among distances from a matrix product
NEIGHBOR_NS = 4.0  # weighing a neighbour, for each predictor
NEIGHBOR_MOMENT_SOLVES = 4.0  # making the matrices for moments takes as long as this many solves
LONG_TILE_SAVED_SHARE = 0.2  # of the time for tiles in several predictors, if they are wide
LONG_TILE_MOST_SAVED_SHARE = 0.6  # and if their rows have many predictors, terms or columns
NEIGHBOR_PRODUCT_NS = 0.2  # multiplying its entry by one float64 column,
NEIGHBOR_CACHED_CELLS = 2**18  # or twice that if a window holds more cells of y than this
SCAN_CELL_NS = 0.5  # looking for gaps

# Estimates for numba

NUMBA_LEAST_SECONDS = 0.02  # jobs that array code finishes sooner do not wait for numba,
NUMBA_REPAID_SECONDS = 0.1  # unless they are single series, and have lost this much in all without it
NUMBA_LEAST_ROWS = 200  # a shorter series gains nothing
LOOP_TARGET_NS = 10.0
LOOP_PAIR_NS = 0.2  # with a polynomial kernel
LOOP_SLOW_PAIR_NS = 0.8  # with any other
COLUMN_TARGET_NS = 28.0  # for a column among others in the vector lanes
COLUMN_RIM_NS = 1.2  # and more for the root of the gaps in its window
COLUMN_LEAST_GAIN_SECONDS = 0.05  # over matrix products, for which a job waits for numba
LOOP_SQUARES_PAIR_NS = 0.5
LOOP_TRACES_PAIR_NS = 2.0
TOP_K_SAVED_SHARE = 0.45  # of the time for tiles in several predictors, which the compiled top-k saves

# Estimates for a GPU

GPU_START_SECONDS = 15.0  # importing CuPy, starting CUDA, and compiling the self-test and a first job
GPU_CALL_SECONDS = 0.01
GPU_COPY_BYTES_PER_SECOND = 10e9
GPU_WORTH_CORES = 30.0  # in plain array code, cautiously
GPU_HOST_CORES = 8.0  # that search a k-d tree for it
GPU_ARRAY_SETUP_NS = 3e6
GPU_KERNEL_SETUP_NS = 1e6
GPU_TARGET_NS = 250.0
GPU_TILE_MARGIN_ROWS = 128.0
GPU_ARRAY_WEIGHT_NS = 0.35
GPU_KERNEL_WEIGHT_NS = 0.02
GPU_PRODUCT_PAIR_NS = 3.6e-5
GPU_COMPRESSED_SETUP_NS = 6e6
GPU_COMPRESSED_PLAN_NS = 30.0  # on the host, for each row of each geometry
GPU_COMPRESSED_WEIGHT_NS = 0.1
GPU_COMPRESSED_PAIR_NS = 3e-4
GPU_SHARED_CELL_SHARE = 0.004  # of the CPU's time for a cell, for each product
GPU_OWN_CELL_SHARE = 0.05
GPU_OWN_PAIR_NS = 0.2  # in a feature's own tiles, for each pair and term
GPU_LOOP_PAIR_NS = 1.3e-3
GPU_SQUARES_PAIR_NS = 0.5
GPU_LOOP_SQUARES_PAIR_NS = 0.005

# Where one way of summing a window overtakes another

PREFIX_SUMS_ROWS = 500  # from this many in a window, compiled prefix sums beat compiled direct sums
PREFIX_SUMS_TARGETS = 32  # and only for groups of at least this many
SINGLE_FIT_ROWS = 100  # a compiled fit of one target, rather than of 32 at once, costs this many more
COMPRESSED_ROWS = 400  # from this many in a window, NumPy is faster on the compressed matrix
LOOP_COMPRESSED_ROWS = 4000  # and so is it than compiled direct sums
FAR_SUMS = 30  # preparing it costs as much as summing all rows this often

# Tiles of the smoother matrix

TILE_PAIRS = 2**19  # stay in cache
TILE_COLUMNS = 16  # for each this many columns of y, a tile may hold that many pairs again
TILE_START_PAIRS = 20_000  # starting a tile costs as much as weighing this many
SPATIAL_TILE_START_PAIRS = 120_000  # the same in several predictors
TOP_K_TILE_START_PAIRS = 600_000  # the same with the compiled top-k
GPU_TILE_START_PAIRS = 3_000_000
GPU_SPATIAL_TILE_START_PAIRS = 20_000_000  # more, since halving such a tile leaves out few rows
GPU_STACKED_START_PAIRS = 120_000  # for a tile in a stack
WEIGHT_COLUMNS = 100  # multiplying this many by a weight costs as much as working it out
GPU_WEIGHT_COLUMNS = 10_000
GPU_KERNEL_WEIGHT_COLUMNS = 600
GPU_LAUNCH_PRODUCTS = 1e9  # launching a matrix product takes as long as this many multiplications
TILE_TARGETS = 64  # the fewest for an efficient product
NEIGHBOR_PAIRS = 2**17  # of a sparse L, weighed at once
FIRST_NEIGHBOR_ROWS = 32  # that are tried for a window that could hold any number
GAUSSIAN_SEARCH_SHARE = 0.02  # by which the first search goes beyond a fixed Gaussian's usual reach
DENSITY_SAMPLE_TARGETS = 128  # one in this many counts the rows in its fixed window beforehand
UNSHARED_MOMENT_COLUMNS = 3  # so few robust columns are solved one by one, sooner than by sparse moments
LONG_TILE_TARGETS = 128  # repay the products of a wide tile's terms
LONG_TILE_LEAST_PAIRS = 2**17  # in so many targets, below which ordinary tiles do as well
LONG_TILE_LEAST_DIFFERENCES = 10**6  # of coordinates, from which their product for distances pays
LONG_TILE_ROW_CELLS = 1e5  # in the coordinates and terms of a tile's rows, from which it has too few targets
WEIGHING_PAIRS = 2**17  # of a long tile at once; with fewer, threads wait for the GIL
MOMENT_ROWS = 4096  # whose products of terms stay in cache
GRAM_SCHMIDT_CELLS = 2**20  # (term, window, row) triples that are orthogonalised at once
NEIGHBOR_SPARSE_SHARE = 0.04  # of cells stored, below which a sparse L multiplies y as it is
MOST_TREE_PREDICTORS = 6  # with more, a matrix product finds neighbours sooner than a k-d tree
MOST_DIFFERENCED_PREDICTORS = 5  # with more, it also gives the distances in wide windows sooner
TREE_LEAF_ROWS = 32
TOP_K_PRODUCT_PAIRS = 2**21  # distances from one such product
TOP_K_GROUP_ROWS = 8  # that are first judged by the nearest of them
MOMENT_TILE_TARGETS = 24  # fewer, since each wasted row costs several products
GPU_TILE_TARGETS = 64  # cuBLAS works in multiples of this
BLEND_PAIRS = 2**15  # of targets and vertices in the interpolated surface, which stay in cache
GPU_BLEND_PAIRS = 2**24
BLEND_TARGETS = 128  # that share one product with their vertices
LEAF_ROWS = 16  # by which a compressed tile's rims are rounded, and its usual number of targets
RIMLESS_LEAF_ROWS = 128  # the most for a wide Gaussian
BATCH_PAIRS = 2**18  # of compressed tiles, weighed at once; with fewer, threads wait for the GIL
BATCH_START_PAIRS = 40_000
GPU_BATCH_START_PAIRS = 10_000_000
SLAB_PADDING = 1.15  # the factor by which cells may grow, to have their running sums taken together
GPU_SLAB_PADDING = 2.5
GATHERED_CELLS = 2**18  # rows and far sums for one product, which stay in cache
GATHERED_ROWS_SHARE = 0.8  # a tile in several predictors that reaches more takes all rows
UNTILED_ROWS = 512  # so few are not worth cutting up in several predictors
IN_PLACE_COLUMNS = 1024  # of a table, in one product with a tile
IN_PLACE_CELLS = 2**18  # that are gathered for it, or that it gives
UNBANDED_ROWS = 40  # so few are not worth cutting into bands
SPARSE_RUN_STORED = 64  # for each feature, in the rows that one sparse product takes

# Blocks of features, and threads

BLOCK_CELLS = 2**16  # stay in cache through all their passes
BLOCK_COLUMNS = 640  # with fewer, a matrix product spends its time on reading the weights
COMPRESSED_BLOCK_COLUMNS = 128
COMPRESSED_THREAD_COLUMNS = 24  # the fewest for which a thread takes a block of its own
MOMENT_BLOCK_COLUMNS = 250  # fewer, since each column then has many arrays
OWN_BLOCK_PAIRS = 2**23  # for features with their own tiles, in one predictor
OWN_SPATIAL_BLOCK_PAIRS = 2**18  # and in several
OWN_TOP_K_BLOCK_PAIRS = 2**22  # and with the compiled top-k
TRACES_BLOCK_PAIRS = 2**20
THREAD_START_SECONDS = 1e-3  # for less work, threads cost more than they save
THREAD_TARGETS = 2000  # the fewest of one series that are worth a thread
GPU_BLOCK_THREADS = 128
GPU_MEDIAN_THREAD_ROWS = 16
GPU_FUSED_SUM_ROWS = 2**14  # a fused sum has one block of threads for each result, too few for longer ones
GPU_RUNNING_COLUMNS = 2048  # so many keep a card busy with a thread for each one's running sum
GPU_PREDICTOR_CELLS = 2**22  # of x, that are scaled at once
GPU_FUSED_COPIES = 8  # CuPy itself joins more arrays than this in one launch
HOST_SORT_ROWS = 2**14  # the host sorts this many in less time than it takes to ask a device
STREAM_BLOCKS = 8  # so that the first upload and the last download, which nothing hides, are a small share
STREAM_BLOCK_BYTES = 64 * MIB  # a smaller block would not repay the fixed costs of its own call
STREAM_PIECE_BYTES = 8 * MIB
STREAM_THREADS = 16
GROUP_ALONE_CELLS = 20_000  # a smaller group of rows is fitted together with others, feature by feature
COUNTS_ALONE_CELLS = 500  # the same for counts, whose features gain more by sharing their windows
COUNTS_NEWTON_CELLS = 2**18  # windows × points × features of a local likelihood, which stay in cache
DASK_CHUNK_FEATURES = 2048  # each chunk works out its windows anew, which costs as much as a thousand

# Regular grids

GRID_CELL_NS = 1.0
GRID_TAP_NS = 0.03
GPU_GRID_WORTH_CORES = 300.0
GRID_BOX_BYTES = 2**21  # stay in cache
GRID_FEWEST_LINES = 16  # with fewer, one product for each piece of an axis is too small to be fast
GRID_MANY_LINES = 2**16  # from here on, those products are not batched
GRID_SHORT_AXIS_CELLS = 128  # up to here, one dense matrix serves the whole axis,
GRID_SHORT_AXIS_PRODUCTS = 2**21  # in grids that need no more multiplications than this
GRID_WIDE_RADIUS_CELLS = 1024  # from here on, the kernel is multiplied as polynomials
GPU_GRID_PIECE_CELLS = 64

# Drift correction and cyclic loess, which `benchmarks/corrections.py` times

DRIFT_CELL_NS = 15.0
DRIFT_ANCHOR_NS = 130.0  # the extra for a cell that trends are fitted to
DENOISE_CELL_NS = 60.0  # the extra with `denoise`
DRIFT_BLOCK_CELLS = 3 * 2**17  # stay in cache,
DRIFT_BLOCK_ANCHOR_CELLS = 2**17  # of which trends are fitted to at most this many
DRIFT_BLOCK_COLUMNS = 32  # with fewer, a block spends its time on calls
DRIFT_TILE_ROWS = 16  # of a banded matrix; longer tiles multiply more zeros, and shorter ones take more calls
DRIFT_STEP_TILE_ROWS = 48  # for the few features that have a step
DRIFT_TILE_KNOTS = 8  # that a tile of interpolation spans
DRIFT_STACK_ROWS = (
    14  # from this many for each stack of equally large groups, vector products sum them faster
)
GPU_DRIFT_TILE_ROWS = 128
GPU_DRIFT_SETUP_SECONDS = 0.1  # starting the kernels, however small the table
CYCLIC_CELL_NS = 13.0  # for each pass of a curve
CYCLIC_BLOCK_CELLS = 2**17  # stay in cache
GPU_CYCLIC_STEP_SECONDS = 0.02  # starting the kernels for one set of curves
