"""The layout of a tensor within its storage, and views and copies that reproduce a layout."""

from typing import NamedTuple

import torch


class Layout(NamedTuple):
    """Everything about a strided tensor except its data. The offset is in elements."""

    dtype: torch.dtype
    device: torch.device
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    is_conj: bool = False
    is_neg: bool = False

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Layout":
        """Return a tensor's layout."""
        return cls(
            tensor.dtype,
            tensor.device,
            tuple(tensor.shape),
            tensor.stride(),
            int(tensor.storage_offset()),
            tensor.is_conj(),
            tensor.is_neg(),
        )

    @property
    def extent(self) -> int:
        """The bytes from the start of the storage to the end of the last element."""
        if 0 in self.shape:
            return 0
        last = sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        return (self.offset + last + 1) * self.dtype.itemsize

    def dense(self) -> "Layout":
        """Return the layout that `torch.empty_like` gives, which has no gaps and no overlaps."""
        tensor = torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device="meta")
        return Layout(self.dtype, self.device, self.shape, torch.empty_like(tensor).stride())

    def has_strides(self, strides: tuple[int, ...]) -> bool:
        """Return whether the strides match on every axis that has more than one element."""
        axes = zip(self.shape, self.strides, strides, strict=True)
        return all(size == 1 or one == other for size, one, other in axes)


def view_storage(storage: torch.UntypedStorage, layout: Layout, start: int = 0) -> torch.Tensor:
    """Return a tensor with a given layout, whose offset counts from byte `start` of a storage."""
    offset = start // layout.dtype.itemsize + layout.offset
    tensor = torch.empty(0, dtype=layout.dtype, device=storage.device)
    tensor.set_(storage, offset, layout.shape, layout.strides)
    torch._C._set_conj(tensor, layout.is_conj)
    torch._C._set_neg(tensor, layout.is_neg)
    return tensor


def copy_storage(
    tensor: torch.Tensor, layout: Layout, size: int, device: torch.device
) -> torch.Tensor:
    """Copy the `size` bytes that back a tensor to a device, so that all its views remain valid."""
    start = (int(tensor.storage_offset()) - layout.offset) * layout.dtype.itemsize
    as_bytes = Layout(torch.uint8, tensor.device, (size,), (1,))
    copy = view_storage(tensor.untyped_storage(), as_bytes, start).to(device, copy=True)
    return view_storage(copy.untyped_storage(), layout)
