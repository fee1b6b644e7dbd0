"""The operations on a torch tensor, on its own device. Only n × n numbers reach the host."""

from collections.abc import Iterator

import torch
from torch import Tensor

from byzmarina.aggregators.kernels.distance import UNIT
from byzmarina.aggregators.rows import Mix, NotFinite, Rows
from byzmarina.arrays import DEVICE_PIECE, Array, Floats, beside, to_host


def _lengths(a: Tensor, b: Tensor) -> Tensor:
    """‖a − b‖ along the last axis, in UNIT, scaled so that no square overflows or vanishes."""
    gaps = a / 2 - b / 2
    peak = gaps.abs().amax(dim=-1, keepdim=True).clamp_min(torch.finfo(gaps.dtype).tiny)
    lengths: Tensor = torch.linalg.vector_norm(gaps / peak, dim=-1) * (peak[..., 0] * (2 / UNIT))
    return lengths


class DeviceRows(Rows):
    """Rows in a torch tensor."""

    __slots__ = ()

    def combine(self, mix: Mix, base: Array = None, kept: float = 0.0) -> Tensor:
        out: Tensor = self.data.new_empty(self.data.shape[1])
        weights = self._product(mix, self.count)[0]
        for columns, block in self._chunks():
            total = weights @ block
            out[columns] = self._clamped(total + kept * base[columns].double() if kept else total)
        return out

    def ranked_mean(self, keep: int, nearest: bool = False) -> Tensor:
        n = self.count
        out: Tensor = self.data.new_empty(self.data.shape[1])
        for columns, block in self._chunks():
            ranked = block.sort(dim=0).values
            if nearest:
                median = ranked[(n - 1) // 2] / 2 + ranked[n // 2] / 2
                lowest = (median - ranked[: n - keep] > ranked[keep:] - median).sum(dim=0)
                chosen = ranked.gather(0, lowest + torch.arange(keep, device=out.device)[:, None])
            else:
                chosen = ranked[(n - keep) // 2 : (n + keep) // 2]
            out[columns] = self._clamped((chosen / keep).sum(dim=0))
        return out

    def distances(self) -> Floats:
        upper = self.data.new_zeros((self.count, self.count), dtype=torch.float64)
        for _, block in self._chunks():
            if self.data.dtype == torch.float32:
                # In float64 their squares are safe, so one fused kernel will do.
                part = torch.cdist(block, block, compute_mode="donot_use_mm_for_euclid_dist")
                upper = upper.hypot(part.triu(1) / UNIT)
                continue
            for i in range(self.count - 1):
                upper[i, i + 1 :] = upper[i, i + 1 :].hypot(_lengths(block[i + 1 :], block[i]))
        return to_host(upper + upper.T)

    def distances_to(self, point: Array = None) -> Floats:
        total = self.data.new_zeros(self.count, dtype=torch.float64)
        for columns, block in self._chunks():
            other = block.new_zeros(1) if point is None else point[columns].double()
            total = total.hypot(_lengths(block, other))
        return to_host(total)

    def matrix(self) -> Tensor:
        return torch.cat([block.to(self.data.dtype) for _, block in self._chunks()], dim=1)

    def finite(self) -> Array:
        return to_host(self.data.isfinite().all(dim=1))

    def adopt(self, values: Array) -> Tensor:
        return torch.as_tensor(values, dtype=self.data.dtype, device=self.data.device).detach()

    def _clamped(self, values: Tensor) -> Tensor:
        largest = torch.finfo(self.data.dtype).max
        return values.clamp(-largest, largest)

    def _product(self, mix: Mix, inputs: int) -> Tensor:
        """`mix` as a matrix on the device."""
        members, weights = (beside(self.data, part) for part in mix)
        matrix: Tensor = weights.new_zeros((len(members), inputs)).scatter_add(1, members, weights)
        return matrix

    def _chunks(self) -> Iterator[tuple[slice, Tensor]]:
        """The mixed rows in float64, some columns at a time."""
        products = [self._product(mix, inputs) for mix, inputs in self._stages()]
        width = max(DEVICE_PIECE // len(self.data), 1)
        for first in range(0, self.data.shape[1], width):
            columns = slice(first, first + width)
            if not self.data[:, columns].isfinite().all():
                raise NotFinite
            block = self.data[:, columns].double()
            for product in products:
                block = self._clamped(product @ block)
            yield columns, block
