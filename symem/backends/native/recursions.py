"""`forward_backward` and `gaussian_chain`, with their loops over the rows in machine code."""

import numpy as np

from ...runtime.schema import Array
from ...runtime.solvers.chain_blocks import Sweeps
from ...runtime.solvers.chains import Chain, forward_backward, smooth_chain
from ...runtime.solvers.gaussian import Moments, align_chain_blocks, gaussian_chain
from .recursions_discrete import exp_kernel, sweeps_kernel
from .recursions_gaussian import smoother_kernel

# Beyond these, a row's arithmetic outweighs a Python step, and its matrices are too large for a thread's stack.
_MOST_STATES, _MOST_DIMENSIONS = 128, 64


def native_forward_backward(node: Array, pair: Array, first: Array) -> Chain:
    """As `runtime.chains.forward_backward`."""
    if max(node.shape[-2], *pair.shape[-3:-1]) > _MOST_STATES:
        return forward_backward(node, pair, first)
    return smooth_chain(node, pair, first, _sweeps, _exp)


def native_gaussian_chain(precision: Array, coupling: Array, shift: Array) -> Moments:
    """As `runtime.gaussian.gaussian_chain`. A sequence has the same log_volume, spread otherwise over its rows."""
    precision, coupling, shift = align_chain_blocks(precision, coupling, shift)
    *lead, size, rows = shift.shape
    if size > _MOST_DIMENSIONS or shift.size == 0:
        return gaussian_chain(precision, coupling, shift)
    moments = np.empty(shift.shape), np.empty(precision.shape), np.empty(precision.shape), np.empty((*lead, rows))
    arrays = [
        np.require(array, requirements="A").reshape(-1, *array.shape[len(lead) :])
        for array in (precision, coupling, shift, *moments)
    ]
    strides = np.array([(*array.strides, 0, 0)[:4] for array in arrays], np.int64) // shift.itemsize
    smoother_kernel(size)(len(arrays[0]), rows, *_addresses(strides, *arrays))
    return moments


def _sweeps(node: Array, transition: Array, first: Array) -> Sweeps:
    n_slices, n_states, rows = node.shape
    inputs = [np.ascontiguousarray(array) for array in (first, node, transition)]
    result = np.empty((n_slices, rows)), np.empty(node.shape), np.empty(node.shape), np.empty(node.shape)
    sweeps_kernel(n_states, transition.shape[-1] > 1)(n_slices, rows, *_addresses(*inputs, *result))
    return result


def _exp(x: Array) -> Array:
    x, result = np.ascontiguousarray(x), np.empty(x.shape)
    exp_kernel()(x.size, *_addresses(x, result))
    return result


def _addresses(*arrays: Array) -> list[int]:
    return [array.ctypes.data for array in arrays]
