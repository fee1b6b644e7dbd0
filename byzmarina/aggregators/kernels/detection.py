"""The two passes of `recognition` over a round's rows. `detectors.py` gives their formulas.

Both work on tiles: a run of columns of all rows, copied so that it lies in the cache whatever the
mask, and padded with rows of zeros to a multiple of four.
"""

import numpy as np

from byzmarina.aggregators.kernels import helper, kernel
from byzmarina.arrays import Array

COLUMNS = 1024
STRIDE = COLUMNS + 16
"""The padding keeps a tile's rows out of one another's cache sets."""
BUCKETS = 2039
"""The length of a sketch. It is prime, so that a block of any stride fills all of it."""


def secret_signs(coordinates: Array, secret: int) -> Array:
    """1 or −1 for a 64-bit integer, or a tensor of them. No product overflows, as LLVM assumes."""
    low = 2**31 - 1
    mixed = ((coordinates ^ secret) & low) * 0x2545F491
    mixed = ((mixed ^ (mixed >> 29) ^ (secret >> 31)) & low) * 0x5851F42D
    return 1 - ((mixed >> 30) & 2)


_secret_sign = helper()(secret_signs)


@helper()
def _tile(block: Array) -> Array:
    return np.zeros((-(-len(block) // 4) * 4, STRIDE), block.dtype)


@helper()
def _read(matrix: Array, row: int, coordinates: Array, begin: int, end: int, out: Array) -> None:
    """Without coordinates, the columns are the matrix's own.

    It takes a row's number rather than a view, which would make the threads count references.
    """
    if len(coordinates):
        for k in range(np.uintp(end - begin)):
            out[k] = matrix[row, np.uintp(coordinates[np.uintp(begin) + k])]
    else:
        for k in range(np.uintp(end - begin)):
            out[k] = matrix[row, np.uintp(begin) + k]


@helper()
def _add(matrix: Array, row: int, coordinates: Array, begin: int, end: int, change: Array) -> None:
    if len(coordinates):
        for k in range(np.uintp(end - begin)):
            matrix[row, np.uintp(coordinates[np.uintp(begin) + k])] += change[k]
    else:
        for k in range(np.uintp(end - begin)):
            matrix[row, np.uintp(begin) + k] += change[k]


@helper()
def _deviate(block: Array, begin: int, end: int, centre: Array, scales: Array, out: Array) -> None:
    # The difference of two halves cannot overflow.
    half, source = block.dtype.type(0.5), np.uintp(begin)
    for i in range(len(block)):
        scale = scales[i] + scales[i]
        for k in range(np.uintp(end - begin)):
            out[i, k] = (half * block[i, source + k] - half * centre[source + k]) * scale


@helper("reassoc", "contract")
def _plus_products(sums: Array, x: float, y: Array) -> Array:
    return sums[0] + x * y[0], sums[1] + x * y[1], sums[2] + x * y[2], sums[3] + x * y[3]


@helper()
def _add_products(a: Array, b: Array, width: int, upper: bool, sums: Array) -> None:
    """sums[i, j] += ⟨a[i], b[j]⟩, four by four in registers; if `upper`, at least for i ≤ j."""
    zero = a.dtype.type(0)
    for i in range(0, len(a), 4):
        for j in range(i if upper else 0, len(b), 4):
            s0 = s1 = s2 = s3 = (zero, zero, zero, zero)
            for k in range(np.uintp(width)):
                y = b[j, k], b[j + 1, k], b[j + 2, k], b[j + 3, k]
                s0 = _plus_products(s0, a[i, k], y)
                s1 = _plus_products(s1, a[i + 1, k], y)
                s2 = _plus_products(s2, a[i + 2, k], y)
                s3 = _plus_products(s3, a[i + 3, k], y)
            found = s0 + s1 + s2 + s3
            for row in range(min(4, len(sums) - i)):
                for column in range(min(4, len(sums) - j)):
                    sums[i + row, j + column] += found[4 * row + column]


@helper("contract")
def _add_sketches(
    tiles: tuple[Array, Array], coordinates: Array, begin: int, end: int, secret: int, sums: Array
) -> None:
    """Of the rows as they are, into `sums[0]`, and whitened, into `sums[1]`.

    Without coordinates, a tile's buckets run on past `BUCKETS`, for the caller to fold back.
    """
    (rows, whitening), width, first = tiles, np.uintp(end - begin), np.uintp(begin % BUCKETS)
    signs = np.empty(end - begin, rows.dtype)
    if len(coordinates):
        buckets = np.empty(end - begin, np.uintp)
        for k in range(width):
            coordinate = coordinates[np.uintp(begin) + k]
            signs[k] = _secret_sign(coordinate, secret)
            buckets[k] = np.uintp(coordinate) % np.uintp(BUCKETS)
        for i in range(sums.shape[1]):
            for k in range(width):
                signed = signs[k] * rows[i, k]
                sums[0, i, buckets[k]] += signed
                sums[1, i, buckets[k]] += signed * whitening[k]
    else:
        for k in range(width):
            signs[k] = _secret_sign(begin + np.intp(k), secret)
        for i in range(sums.shape[1]):
            for k in range(width):
                sums[0, i, first + k] += signs[k] * rows[i, k]
            for k in range(width):
                sums[1, i, first + k] += signs[k] * rows[i, k] * whitening[k]


@kernel("contract")
def respond(
    block: Array,
    first: int,
    last: int,
    deviation: tuple[Array, Array],
    memory: tuple[Array, Array, Array, Array],
    update: tuple[Array, float, float, int],
    sums: Array,
    sketches: Array,
) -> None:
    """Updates the variance, and adds the responses to `sums[0]` and the upper Gram to `sums[1]`."""
    (centre, scales), (detectors, variance, slots, coordinates) = deviation, memory
    shares, rate, floor, secret = update
    real = block.dtype.type
    z, own = _tile(block), _tile(block)
    old, new = np.empty(COLUMNS, block.dtype), np.empty(COLUMNS, block.dtype)
    for begin in range(first, last, COLUMNS):
        end = min(begin + COLUMNS, last)
        width = np.uintp(end - begin)
        _deviate(block, begin, end, centre, scales, z)
        _read(variance, 0, coordinates, begin, end, old)
        for k in range(width):
            new[k] = floor
        for i in range(len(block)):
            share = real(shares[i])
            for k in range(width):
                new[k] += share * z[i, k] * z[i, k]
        for k in range(width):
            new[k] = (new[k] - old[k]) * (real(rate) if old[k] else real(1))
            old[k] = real(1) / np.sqrt(old[k] + new[k])
        _add(variance, 0, coordinates, begin, end, new)
        _add_sketches((z, old), coordinates, begin, end, secret, sketches)
        for i in range(len(block)):
            _read(detectors, slots[i], coordinates, begin, end, own[i])
            for k in range(width):
                z[i, k] *= old[k]
        _add_products(own, z, end - begin, False, sums[0])
        _add_products(z, z, end - begin, True, sums[1])


@kernel()
def grams(matrices: Array) -> Array:
    """Each matrix times its transpose. BLAS would leave its threads spinning on our cores."""
    count, n, width = matrices.shape
    sums, tile, whole = np.zeros((count, n, n)), _tile(matrices[0]), np.empty(0, np.intp)
    for number in range(count):
        for begin in range(0, width, COLUMNS):
            end = min(begin + COLUMNS, width)
            for i in range(n):
                _read(matrices[number], i, whole, begin, end, tile[i])
            _add_products(tile, tile, end - begin, True, sums[number])
        for i in range(n):
            for j in range(i):
                sums[number, i, j] = sums[number, j, i]
    return sums


@helper()
def _four(matrix: Array, i: int, j: int) -> Array:
    return matrix[i, j], matrix[i, j + 1], matrix[i, j + 2], matrix[i, j + 3]


@helper("contract")
def _plus_four(total: float, w: Array, x: Array) -> Array:
    return total + w[0] * x[0] + w[1] * x[1] + w[2] * x[2] + w[3] * x[3]


@kernel()
def learn(
    block: Array,
    first: int,
    last: int,
    deviation: tuple[Array, Array],
    memory: tuple[Array, Array, Array, Array],
    steps: Array,
) -> None:
    """Adds steps @ z to the detectors. Zeros pad `steps` to a multiple of four both ways."""
    (centre, scales), (detectors, variance, slots, coordinates) = deviation, memory
    z, whitening = _tile(block), np.empty(COLUMNS, block.dtype)
    totals = np.empty(4 * STRIDE, block.dtype)
    second, third, fourth = np.uintp(STRIDE), np.uintp(2 * STRIDE), np.uintp(3 * STRIDE)
    for begin in range(first, last, COLUMNS):
        end = min(begin + COLUMNS, last)
        width = np.uintp(end - begin)
        _deviate(block, begin, end, centre, scales, z)
        _read(variance, 0, coordinates, begin, end, whitening)
        for k in range(width):
            whitening[k] = block.dtype.type(1) / np.sqrt(whitening[k])
        for i in range(0, len(z), 4):
            for k in range(width):
                totals[k] = totals[second + k] = totals[third + k] = totals[fourth + k] = 0
            for j in range(0, len(z), 4):
                w0, w1 = _four(steps, i, j), _four(steps, i + 1, j)
                w2, w3 = _four(steps, i + 2, j), _four(steps, i + 3, j)
                for k in range(width):
                    x = z[j, k], z[j + 1, k], z[j + 2, k], z[j + 3, k]
                    totals[k] = _plus_four(totals[k], w0, x)
                    totals[second + k] = _plus_four(totals[second + k], w1, x)
                    totals[third + k] = _plus_four(totals[third + k], w2, x)
                    totals[fourth + k] = _plus_four(totals[fourth + k], w3, x)
            for row in range(i, min(i + 4, len(block))):
                change = totals[(row - i) * STRIDE :]
                for k in range(width):
                    change[k] *= whitening[k]
                _add(detectors, slots[row], coordinates, begin, end, change)
